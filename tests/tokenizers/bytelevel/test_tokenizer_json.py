import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from support.bytelevel import (
    EVERY_CHARACTER,
    add_token,
    assert_exact,
    awkward_texts,
    encode,
    hub_tokenizer,
    learned_merges,
    write_tokenizer,
)
from support.training import read_merges

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import export, load_tokenizer
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

TEXTS = awkward_texts(500)


@pytest.fixture
def load(tmp_path):
    def load(*args, delimiter=None, **options):
        path = write_tokenizer(tmp_path / "tokenizer.json", *args, **options)
        return load_tokenizer(path, delimiter)

    return load


def without(*missing):
    """An edit that takes some bytes out of the vocabulary."""

    def edit(document):
        model, gone = document["model"], set(alphabet.spell(bytes(missing)))
        model["vocab"] = {t: n for t, n in model["vocab"].items() if gone.isdisjoint(t)}
        model["merges"] = [pair for pair in model["merges"] if gone.isdisjoint("".join(pair))]

    return edit


@pytest.mark.parametrize(
    "pattern",
    [
        *[patterns.GPT2, patterns.LLAMA3, patterns.QWEN, patterns.O200K],
        *[patterns.QWEN35, patterns.KIMI, patterns.SUPERBPE_STAGE2_MARKS],
        *[patterns.SUPERBPE_STAGE2, r"\p{N}{1,3}", r"\w+|\s", None],
    ],
)
def test_kernel_equals_the_library_and_decodes_again(load, pattern):
    tokenizer = load(pattern)
    assert tokenizer.library_reason is None
    texts = [*TEXTS, "".join(TEXTS), *(unit * 2000 for unit in ["a", " ", " the", "中文", "1."])]
    assert_exact(tokenizer, texts)
    assert tokenizer.decode_batch(tokenizer.encode_batch(Batch.from_texts(texts))).texts() == texts


def isolating(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
UNSPLIT, GROUPS = BYTE_LEVEL | {"use_regex": False}, isolating(patterns.DIGIT_GROUPS)


@pytest.mark.parametrize(
    "steps",
    [
        [*map(isolating, patterns.DEEPSEEK_SPLITS), UNSPLIT],
        [{"type": "Digits", "individual_digits": False}, GROUPS, UNSPLIT],
        [UNSPLIT, GROUPS],
        [BYTE_LEVEL | {"add_prefix_space": True}, GROUPS],
    ],
)
def test_several_splits_in_turn(load, steps):
    tokenizer = load(None, lambda json: json["pre_tokenizer"].update(pretokenizers=steps))
    assert tokenizer.library_reason is None
    assert_exact(tokenizer, [*TEXTS, "٣" * 7, "1٣23456²789 1234"])


def test_the_regex_module_is_reported_as_a_slow_path(load):
    tokenizer = load(r"(?>th|the)\w*|\s", merges=learned_merges(None))
    assert "the regex module" in tokenizer.library_reason
    assert_exact(tokenizer, TEXTS[:100])


@pytest.mark.parametrize(
    "save",
    [
        lambda json_: json.dumps(json_, sort_keys=True).encode(),
        lambda json_: json.dumps(json_, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda json_: json.dumps(json_, ensure_ascii=False).encode("utf-16"),
        lambda json_: json.dumps({"x": {"model": ["]", "\\"]}, "y": "model"} | json_).encode(),
        lambda json_: json.dumps(json_).replace('"vocab": {', '"vocab": {"a": 99999, ').encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, save):
    path = write_tokenizer(tmp_path / "tokenizer.json")
    expected, document = tokenizer_json.read(path), json.loads(path.read_bytes())
    document["model"]["merges"][::2] = map(" ".join, document["model"]["merges"][::2])
    path.write_bytes(save(document))
    found = tokenizer_json.read(path)
    assert (found.tokens, list(found.merges)) == (expected.tokens, list(expected.merges))
    assert found.merged_bytes() == learned_merges(patterns.GPT2)


@pytest.mark.parametrize("seed", range(40))
def test_any_list_of_merges(load, seed):
    """Out of order, repeated, spelling a token twice, and across words and parts of characters."""
    rng = random.Random(seed)
    texts = ["".join(rng.choices("ab é中🙂", [6, 6, 4, 1, 1, 1], k=n)) for n in range(150)]
    sample, merges, made = texts[-1].encode(), [], {bytes([byte]) for byte in range(256)}
    while len(merges) < 60:
        at = rng.randrange(5, len(sample) - 5)
        left, right = sample[at - rng.randint(1, 4) : at], sample[at : at + rng.randint(1, 4)]
        if left in made and right in made:
            merges.insert(len(merges) if seed % 2 else rng.randint(0, len(merges)), (left, right))
            made.add(left + right)

    def edit(document):
        document["model"]["ignore_merges"] = seed % 5 == 0

    pattern = [None, patterns.SUPERBPE_STAGE2, patterns.GPT2][seed % 3]
    assert_exact(load(pattern, edit, merges), texts)


def test_the_authors_superwords_on_real_text(load, fixtures):
    merges = read_merges(fixtures / "expected" / "superbpe" / "merges.txt")
    lines = (fixtures / "corpus" / "docs_selected.jsonl").read_bytes().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    assert_exact(load(patterns.SUPERBPE_STAGE2, merges=merges), texts)


@pytest.mark.parametrize(
    "repo_id", ["HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base"]
)
def test_published_tokenizers(repo_id):
    tokenizer = load_tokenizer(hub_tokenizer(repo_id))
    assert tokenizer.library_reason is None
    assert tokenizer.bos_id == 0
    characters = EVERY_CHARACTER[:0x20000] + EVERY_CHARACTER[0x20000::50]
    assert_exact(tokenizer, [*TEXTS, "".join(characters), "<s><mask> <|im_start|>"])


@pytest.mark.parametrize("pattern", [patterns.GPT2, patterns.SUPERBPE_STAGE2])
def test_missing_bytes_are_dropped_and_counted(load, pattern):
    missing = [0x07, 0x1C, 0xAD, 0xF4]
    tokenizer, batch = load(pattern, without(*missing)), Batch.from_texts(TEXTS)
    assert_exact(tokenizer, TEXTS)
    expected = np.isin(batch.text[: batch.text_bytes], missing).sum()
    assert tokenizer.encode_batch(batch).dropped_bytes == expected > 0


@pytest.mark.parametrize("missing", [(), (0x07,)])
def test_bytes_that_the_library_drops_are_warned_of(load, capsys, missing):
    def edit(document):
        without(*missing)(document)
        document["normalizer"] = {"type": "NFKC"}

    tokenizer = load(edit=edit)
    assert tokenizer.library_reason
    assert len(tokenizer.encode("\a")) == 1 - len(missing)
    assert ("drops the characters" in capsys.readouterr().err) == bool(missing)


@pytest.mark.parametrize("prefix_space", [False, True])
def test_added_tokens_nfc_and_prefix_space(load, prefix_space):
    def edit(document):
        document["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "NFC"}]}
        byte_level = {"add_prefix_space": prefix_space, "use_regex": True}
        document["pre_tokenizer"] = document["decoder"] | byte_level
        for content in ("  ", "    ", "endoftext", "'s"):
            add_token(document, content)
        for content in ("e\u0301", "\n\n", "the"):
            add_token(document, content, normalized=True)

    tokenizer = load(edit=edit)
    assert tokenizer.library_reason is None
    assert_exact(tokenizer, TEXTS)
    assert tokenizer.decode(tokenizer.encode(" a    ")) == " a    "


def test_special_tokens_stay_text_and_nothing_is_cut_off(load):
    def edit(document):
        document["truncation"] = {"max_length": 2, "stride": 0, "strategy": "LongestFirst"}

    tokenizer, text = load(edit=edit), "the<|endoftext|>the"
    assert tokenizer.bos_id not in tokenizer.encode(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert_exact(tokenizer, [text])


def test_ids_above_16_bits(load):
    def edit(document):
        vocab = document["model"]["vocab"]
        vocab |= {token: index + 2**16 for token, index in vocab.items() if len(token) > 1}
        document["added_tokens"][0]["id"] += 2**16

    tokenizer = load(patterns.SUPERBPE_STAGE2, edit)
    assert tokenizer.encode(" the").dtype == np.uint32
    assert_exact(tokenizer, TEXTS)


def test_delimiters(load):
    def unnamed(document):
        for content in ("<a>", "<b>"):
            add_token(document, content, special=True)
        del document["added_tokens"][0]

    size = load().vocab_size
    assert (load().bos_id, load().eos_id) == (size - 1, size - 1)
    assert load(edit=unnamed).bos_id == -1
    named = load(edit=unnamed, delimiter="<b>")
    assert (named.bos_id, named.eos_id) == (size + 1, size + 1)
    assert load(delimiter="7").bos_id == 7
    for wrong in ("<|endoftxt|>", str(size)):
        with pytest.raises(InputError, match=r"(?s)not in this vocabulary.*<\|endoftext\|>"):
            load(delimiter=wrong)


def test_decoding_repairs_characters_cut_short(load):
    tokenizer = load(merges=[])
    first, second = tokenizer.encode("é").tolist()
    encoded = Encoded.join([[first], [second, tokenizer.bos_id], []], 0, tokenizer.vocab_size)
    assert tokenizer.decode_batch(encoded).texts() == ["\ufffd", "\ufffd<|endoftext|>", ""]
    assert tokenizer.decode([]) == ""
    with pytest.raises(InputError, match="Id 999 is outside"):
        tokenizer.decode_batch(Encoded.join([[999]], 0, 1000))


def test_threads_share_a_tokenizer(load):
    tokenizer = load(patterns.SUPERBPE_STAGE2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: encode(tokenizer, TEXTS), range(8)))
    assert results == [tokenizer.reference_encode(TEXTS)] * 8


def test_the_kernel_needs_no_library(load, tmp_path, monkeypatch):
    learned_merges(patterns.GPT2)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert load().encode(" the").size == 1
    [copy] = export(tmp_path / "tokenizer.json", tmp_path / "kept")
    assert copy.read_bytes() == (tmp_path / "tokenizer.json").read_bytes()


def test_vocab_and_merges_files(tmp_path):
    merges = learned_merges(patterns.GPT2)
    vocabulary = Vocabulary.from_merges(merges, patterns.GPT2, ["<|end of text|>"])
    paths = tmp_path / "vocab.json", tmp_path / "merges.txt"
    tokenizer_json.write(vocabulary, tmp_path / "tokenizer.json", (paths[1], paths[0]))
    ids, pairs = tokenizers.models.BPE.read_file(*map(str, paths))
    assert (len(ids), ids["<|end of text|>"], len(pairs)) == (857, 856, 600)
    assert read_merges(paths[1]) == merges
    paths[1].write_text("a b\nab cd\n")
    with pytest.raises(InputError, match=r"merges\.txt:2: "):
        read_merges(paths[1])


def test_a_special_token_cannot_be_an_ordinary_one():
    with pytest.raises(InputError, match="also an ordinary token"):
        Vocabulary.from_merges([(b"a", b"b")], None, ["ab"])
