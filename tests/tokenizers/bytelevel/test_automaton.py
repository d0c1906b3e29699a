"""Patterns that are compiled to a table, against both references' regex engines."""

import random

import pytest
import tiktoken
from support.bytelevel import EVERY_CHARACTER, awkward_texts, library_split
from tokenizers import Regex, pre_tokenizers

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing._automaton import TableScanner
from tokenshard.tokenizers.bytelevel.pretokenizing.automaton import compile_pattern
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.pretokenizing.syntax import NoTableError

TEXTS = [*awkward_texts(300), "a" * 3000, "1 " * 2000, "中" * 999 + "é," * 999]
NAMED = ["GPT2", "LLAMA3", "QWEN35", "O200K", "TEKKEN", "KIMI", "SUPERBPE_STAGE2_MARKS"]
ATOMS = [
    *["a", "b", " ", "é", r"\n", ".", r"\s", r"\S", r"\d", r"\w", r"\p{L}", r"\P{Ll}", r"\x{4e2d}"],
    *["[ab]", "[^a ]", "[a-c1]", r"[\p{L}&&[^b]]", r"[^\s\d]", "[-a]", "(?i:k|ab)", r"\."],
]
QUANTIFIERS = ["*", "+", "?", "{2}", "{1,3}", "{2,}"]


def by_table(pattern, texts, dialect="tokenizers"):
    batch = Batch.from_texts(texts)
    return Batch(batch.text, TableScanner(compile_pattern(pattern, dialect)).split(batch)).texts()


def random_pattern(rng, depth=0):
    def part():
        kind = rng.random()
        if kind < 0.06:
            return rng.choice(["^", "$", r"\b", r"\A", r"\z"])
        if kind < 0.12:
            behind = "|".join(
                "".join(rng.choices(ATOMS[:-2], k=n)) for n in rng.choice([[1], [2, 1]])
            )
            return f"(?<{rng.choice('=!')}{behind})"
        if kind < 0.22 and depth < 2:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth + 1)})"
        atom = rng.choice(ATOMS)
        if kind < 0.35 and depth < 2:
            atom = f"({rng.choice(['', '?:'])}{random_pattern(rng, depth + 1)})"
        if rng.random() < 0.5:
            return atom
        return atom + rng.choice(QUANTIFIERS) + rng.choice(["", "", "", "?", "+"])

    lengths = rng.choices([1, 2, 3], k=rng.randint(1, 3))
    return "|".join("".join(part() for _ in range(length)) for length in lengths)


def random_cases(dialect, seeds, ending=""):
    """Yield the patterns that have a table, each with texts to try."""
    for seed in seeds:
        rng = random.Random(seed)
        pattern = random_pattern(rng) + ending
        try:
            automaton = compile_pattern(pattern, dialect)
        except NoTableError:
            continue
        texts = ["".join(rng.choices("aaabb  \n1éA中.\N{KELVIN SIGN}", k=n)) for n in range(25)]
        yield pattern, automaton, texts


def tiktoken_split(pattern, texts):
    """Every substring is a token, so each of tiktoken's pieces gets one id."""
    spans = {text[i:j] for text in texts for i in range(25) for j in range(i + 1, 26)} - {""}
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *map(str.encode, spans)])
    ranks = {token: rank for rank, token in enumerate(tokens)}
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return [encoding.decode([n]) for text in texts for n in encoding.encode_ordinary(text)]


@pytest.mark.parametrize(
    "pattern", [*(getattr(patterns, name) for name in NAMED), *patterns.DEEPSEEK_SPLITS]
)
def test_real_patterns(pattern):
    assert by_table(pattern, TEXTS) == library_split(pattern, TEXTS)


def test_deepseeks_splits_as_one_pattern():
    steps = [pre_tokenizers.Split(Regex(each), "isolated") for each in patterns.DEEPSEEK_SPLITS]
    texts = [*TEXTS, *(f"  {each}a.{each}." for each in EVERY_CHARACTER[0x2F00:0x3200])]
    edges = "\u3040\u3097\u3099\u309b・あ中\u9fa6\0 \n1a."
    texts += ["".join(random.Random(seed).choices(edges, k=30)) for seed in range(300)]
    expected = library_split(pre_tokenizers.Sequence(steps), texts)
    assert by_table(patterns.DEEPSEEK, texts) == expected
    assert Pretokenizer(patterns.DEEPSEEK).split(Batch.from_texts(texts)).texts() == expected


def test_random_patterns_split_as_tokenizers_does():
    cases = list(random_cases("tokenizers", range(120)))
    assert len(cases) > 60
    for pattern, _, texts in cases:
        assert by_table(pattern, texts) == library_split(pattern, texts), pattern


def test_random_patterns_without_gaps_split_as_tiktoken_does():
    cases = [*random_cases("tiktoken", range(120), r"|\s|\S"), *random_cases("tiktoken", range(40))]
    gapless = [(pattern, texts) for pattern, automaton, texts in cases if not automaton.leaves_gaps]
    assert len(gapless) > 30
    for pattern, texts in gapless:
        assert by_table(pattern, texts, "tiktoken") == tiktoken_split(pattern, texts), pattern


@pytest.mark.parametrize("written", [r"\w", r"[\W]", r"\p{Thai}", r"\p{^S}", "(?i:[ik]|s)"])
def test_classes_on_every_code_point(written):
    texts = ["".join(EVERY_CHARACTER[:0x34000] + EVERY_CHARACTER[0x34000::64])]
    assert by_table(f"{written}+", texts) == library_split(f"{written}+", texts)


@pytest.mark.parametrize(
    ("pattern", "gaps"),
    [
        (patterns.KIMI, False),
        (r"\S+|\s", False),
        (r".+", True),
        (r"ab|[^a]", True),
        (r"a*|\S", True),
    ],
)
def test_gaps_are_foreseen(pattern, gaps):
    assert compile_pattern(pattern, "tiktoken").leaves_gaps == gaps


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [("(?>a|ab)c|e", "uses (?>a|ab)"), ("(?:e?)+", "uses (?:e?)+"), (".*e.{20}", "too large")],
)
def test_a_pattern_with_no_table_says_why_and_is_still_exact(pattern, reason):
    pretokenizer = Pretokenizer(pattern)
    assert reason in pretokenizer.slow_reason
    found = pretokenizer.split(Batch.from_texts(TEXTS[:50]))
    assert found.texts() == library_split(pattern, TEXTS[:50])
