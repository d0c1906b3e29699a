import random
from itertools import pairwise

import numpy as np
import pytest
import regex
import tiktoken
from support.bytelevel import EVERY_CHARACTER, awkward_texts, library_split
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns, unicode
from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Family, Grammar
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.pretokenizing.translation import translate

TEXTS = awkward_texts(1500)
EVERYTHING = "".join(EVERY_CHARACTER)
NAMED = ["GPT2", "LLAMA3", "QWEN", "O200K", "SUPERBPE_STAGE1", "SUPERBPE_STAGE2"]
NAMED += ["QWEN35", "KIMI", "SUPERBPE_STAGE2_MARKS", "DIGITS", "DEEPSEEK"]


def split(pattern, texts, **options):
    return Pretokenizer(pattern).split(Batch.from_texts(texts), **options).texts()


@pytest.mark.parametrize("name", NAMED)
def test_scanners_split_as_the_library_does(name):
    pattern = getattr(patterns, name)
    expected, batch = library_split(pattern, TEXTS), Batch.from_texts(TEXTS)
    for simd in (True, False):
        offsets = Scanner(patterns.recognise(pattern, "tokenizers"), simd).split(batch)
        assert Batch(batch.text, offsets).texts() == expected


@pytest.mark.parametrize("name", ["GPT2", "LLAMA3", "QWEN35", "O200K", "KIMI", "DEEPSEEK"])
def test_windows_split_as_the_matchers_do_outside_ascii(name):
    rng = random.Random(0)
    characters = "astlA  \n'./1\0éÉяЯſǅʰ«’ế\u0301\xa0\xad²٣ب中の・\u3040𐐀𐐨🙂"
    alphabets = (rng.sample(characters, rng.randint(2, 9)) for _ in range(20_000))
    batch = Batch.from_texts("".join(rng.choices(each, k=rng.randrange(90))) for each in alphabets)
    grammar = patterns.recognise(getattr(patterns, name), "tokenizers")
    assert np.array_equal(Scanner(grammar).split(batch), Scanner(grammar, False).split(batch))


def test_numbers_are_cut_from_the_right_in_linear_time():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0123١٢３𝟘½Ⅻ a", k=rng.randrange(40))) for _ in range(2000)]
    assert split(patterns.DIGITS, texts) == library_split(patterns.DIGITS, texts)
    offsets = Pretokenizer(patterns.DIGITS).split(Batch.from_texts(["7" * 9_000_001])).offsets
    assert np.array_equal(offsets[1:], np.arange(1, 9_000_002, 3))


def test_every_recognised_spelling_means_what_its_scanner_does():
    texts = TEXTS[:60]
    for pattern in patterns._spellings("tokenizers"):
        assert split(pattern, texts) == library_split(pattern, texts), pattern


@pytest.mark.parametrize("pattern", [patterns.R50K, patterns.CL100K])
def test_tiktokens_spellings(pattern):
    texts = [text.replace("\u088f", "").replace("\U00011de0", "") for text in TEXTS]
    twin = regex.compile(pattern.replace("$", r"\Z"))
    found = Pretokenizer(pattern, "tiktoken").split(Batch.from_texts(texts))
    assert found.texts() == [piece for text in texts for piece in twin.findall(text)]


@pytest.mark.parametrize("individual", [True, False])
def test_digits(individual):
    numbers = np.flatnonzero(unicode.members("N", "digit"))
    texts = [*TEXTS, "a".join(map(chr, numbers))]
    expected = library_split(pre_tokenizers.Digits(individual), texts)
    assert split(Grammar(Family.DIGITS, int(individual)), texts) == expected


@pytest.mark.parametrize("name", ["L", "Lu", "Lt", "Ll", "Lm", "Lo", "M", "N", "Han", "space"])
def test_classes_equal_both_references_on_every_code_point(name):
    written = r"\s" if name == "space" else rf"\p{{{name}}}"
    ours = "".join(map(chr, np.flatnonzero(unicode.members(name))))
    assert normalizers.Replace(Regex(f"[^{written}]+"), "").normalize_str(EVERYTHING) == ours
    ranks = {bytes([byte]): byte for byte in range(256)}
    keeper = tiktoken.Encoding(name, pat_str=written, mergeable_ranks=ranks, special_tokens={})
    assert keeper.decode(keeper.encode_ordinary(EVERYTHING)) == ours


@pytest.mark.parametrize("written", [r"\w", r"[\w]", r"\d", r"\p{P}", r"\p{Ll}", r"\p{Han}"])
def test_translated_classes_on_every_code_point(written):
    expected = normalizers.Replace(Regex(written), "").normalize_str(EVERYTHING)
    assert translate(written, "tokenizers").sub("", EVERYTHING) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w+|[^\w\s]+",
        r"\S+",
        r"(?=(\d{3})+(?!\d))",
        r"\p{L}*",
        r"|e",
        r"\b",
        r"^\s|.$",
        r"(?:\d|e){2}?\P{L}{1,2}+",
        r"[\p{L}&&[^\p{Han}]]+|[\x{4e00}-\x{9fa5}]",
        r"[!\"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[\r\n]*",
        patterns.CL100K,
        patterns.O200K + "|x",
    ],
)
def test_other_patterns(pattern):
    assert Pretokenizer(pattern).grammar is Pretokenizer(pattern).slow_reason is None
    assert split(pattern, TEXTS[:400]) == library_split(pattern, TEXTS[:400])


@pytest.mark.parametrize("pattern", ["(", "[a", r"\h", "(?m).", "[[:alpha:]]", "(?i:ß)", "a\\"])
def test_a_pattern_that_cannot_be_matched_exactly_is_refused(pattern):
    with pytest.raises(InputError, match="The pattern"):
        Pretokenizer(pattern)


@pytest.mark.parametrize("pattern", [patterns.SUPERBPE_STAGE1, patterns.SUPERBPE_STAGE2, r"\s+"])
def test_by_lines(pattern):
    lines = [line for text in TEXTS for line in regex.findall(r"[^\n]*\n|[^\n]+", text)]
    assert split(pattern, TEXTS, by_lines=True) == library_split(pattern, lines)


@pytest.mark.parametrize("pattern", [patterns.GPT2, r"\w"])
def test_slices_of_a_batch(pattern):
    batch = Batch.from_texts(["one two", "", "1é2é" * 999, "three"])
    for start, stop in pairwise([0, 0, 1, 2, 4]):
        part = batch.slice(start, stop)
        assert Pretokenizer(pattern).split(part).texts() == library_split(pattern, part.texts())
