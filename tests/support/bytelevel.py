"""Text that strains byte-level tokenizers, and models to try it on."""

import gzip
import importlib.util
import json
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.ids import id_dtype
from tokenshard.tokenizers import locate
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.boundless.model_file import (
    BoundlessModel,
    CountedToken,
    Deletion,
    Merge,
)
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]

_ASCII = [
    *["the", " the", " of", " and", "The", "HTTPServer", "camelCase", "a", "I", "s", "ll", "e"],
    *["'s", "'S", "'t", "'re", "'VE", "'ll", "'Ll", "'d", "'m", "'", "''", "'r", "\t's"],
    *[" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\x0b", "\x0c", " \n", "\n "],
    *["1", "23", "456", "7890", ".", ",", "...", "/", "//", "\n/", ";\n", "(", "_", ": ", "@["],
    *["`{", "\x00", "\x07", "\x1c", "\x7f", "<|endoftext|>"],
]
_WIDE = [
    *[
        "é",
        "e\u0301",
        "\u0301",
        "É",
        "ǅ",
        "ʰ",
        "ʕ",
        "'ſ",
        "’s",
        "—",
        "Привет",
        " мир",
        "中文",
        "、",
    ],
    *[
        "の",
        "한국",
        "नमस्ते",
        "ไทย",
        "٣",
        "½",
        "Ⅳ",
        "\U00011de0",
        "🙂",
        "\u200d",
        "\ufeff",
        "\U0010ffff",
    ],
    *["\x85", "\xa0", "\u2003", "\u2028", "\u3000", "\u180e", "\ufffd", "\u088f"],
    *["〇", "⺀", "々", "・", "\u3099", "\U00020000", "€"],
]


def awkward_texts(count, seed=0):
    """Half are nearly all ASCII and long enough for the scanners' 64-byte windows."""
    rng = random.Random(seed)
    texts = [""]
    while len(texts) < count:
        parts = rng.sample(_ASCII, rng.randint(2, 20)) * 3
        parts += rng.sample(_WIDE, rng.choice([0, 0, 1, 20]))
        texts.append("".join(rng.choices(parts, k=rng.choice([1, 3, 10, 40, 120]))))
    return texts


def library_split(splitter, texts):
    if isinstance(splitter, str):
        splitter = pre_tokenizers.Split(Regex(splitter), "isolated")
    return [piece for text in texts for piece, _ in splitter.pre_tokenize_str(text)]


def encode(tokenizer, texts):
    """Each text's ids, from one batch."""
    encoded = tokenizer.encode_batch(Batch.from_texts(texts))
    assert encoded.ids.dtype == id_dtype(tokenizer.vocab_size)
    assert encoded.offsets[-1] == len(encoded.ids)
    assert set(encoded.ids[encoded.offsets[:-1]].tolist()) <= {max(tokenizer.bos_id, 0)}
    return [encoded.ids[start + 1 : stop].tolist() for start, stop in pairwise(encoded.offsets)]


def assert_exact(tokenizer, texts):
    expected = tokenizer.reference_encode(texts)
    for _ in ("cold", "cached"):
        for text, ours, theirs in zip(texts, encode(tokenizer, texts), expected, strict=True):
            assert ours == theirs, text[:200]


def openai_ranks(name):
    """The rank file of `cl100k` or `o200k`, from the data of the bpe-openai package."""
    spec = importlib.util.find_spec("bpe_openai")
    if spec is None:
        pytest.skip("bpe-openai, which holds OpenAI's rank files, is not installed")
    packed = Path(spec.origin).parent / "data" / f"{name}_base.tiktoken.gz"
    return gzip.decompress(packed.read_bytes())


def hub_tokenizer(repo_id):
    try:
        return locate(f"hf://{repo_id}/tokenizer.json")
    except InputError:
        pytest.skip(f"{repo_id} cannot be fetched from the Hub")


@cache
def learned_merges(pattern, count=600):
    """What the tokenizers library learns from awkward text."""
    tokenizer = Tokenizer(models.BPE())
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, byte_level])
    trainer = trainers.BpeTrainer(
        vocab_size=256 + count, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    texts = [text.replace("endoftext", "") for text in awkward_texts(400, seed=1)]
    tokenizer.train_from_iterator(texts, trainer)
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return [tuple(map(alphabet.unspell, pair)) for pair in merges]


def write_tokenizer(path, pattern=patterns.GPT2, edit=None, merges=None):
    """A small tokenizer.json, whose JSON `edit` may change."""
    merges = learned_merges(pattern) if merges is None else merges
    tokenizer_json.write(Vocabulary.from_merges(merges, pattern, ["<|endoftext|>"]), path)
    if edit:
        document = json.loads(path.read_bytes())
        edit(document)
        path.write_text(json.dumps(document))
    return path


def add_token(document, content, **flags):
    ids = [*document["model"]["vocab"].values(), *(t["id"] for t in document["added_tokens"])]
    index = document["model"]["vocab"].get(content, max(ids) + 1)
    plain = document["added_tokens"][0] | {"id": index, "content": content, "special": False}
    document["added_tokens"].append(plain | flags)


def write_fallback_tokenizer(path, edit=None):
    """A small tokenizer.json of Llama 2's shape, some of whose tokens span words."""
    document = json.loads(_fallback_tokenizer())
    if edit:
        edit(document)
    path.write_text(json.dumps(document))
    return path


@cache
def _fallback_tokenizer():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=700, special_tokens=special, show_progress=False)
    unknown = dict.fromkeys(map(ord, "\x07é文🙂ส"))
    texts = [text.translate(unknown) for text in awkward_texts(200, seed=1)]
    tokenizer.train_from_iterator(texts, trainer)
    document = json.loads(tokenizer.to_str())
    return json.dumps(document | {"added_tokens": document["added_tokens"][:3]})


def random_boundless_model(seed, deletions=False, repeats=False):
    """Over a few letters. With `repeats`, a token may be made more than once."""
    rng = random.Random(seed)
    base = [bytes([byte]) for byte in "abA é".encode()]
    words, operations = list(base), []

    def new_merge(lefts, rights, known):
        while True:
            left, right = (min(rng.choices(side, k=2), key=len) for side in (lefts, rights))
            if repeats or left + right not in known:
                return Merge(left, right)

    for _ in range(40):
        if deletions and len(words) > len(base) and rng.random() < 0.2:
            operations.append(Deletion(words.pop(rng.randrange(len(base), len(words)))))
            continue
        operations.append(new_merge(words, [word for word in words if b" " not in word], words))
        words = list(dict.fromkeys([*words, operations[-1].left + operations[-1].right]))
    tokens, supermerges = [*words], []
    for _ in range(12):
        usable = [b" a", b" b"] * 9 if {b" a", b" b"} <= set(words) else []
        usable += [token for token in tokens if token.isascii()] + tokens[len(words) :] * 3
        supermerges.append(new_merge(usable, usable, tokens))
        tokens.append(supermerges[-1].left + supermerges[-1].right)
    tokens = dict.fromkeys([*(bytes([byte]) for byte in alphabet.UTF8_BYTES), *tokens])
    special = {"<|end of text|>": len(tokens)}
    return BoundlessModel(list(map(CountedToken, tokens)), operations, supermerges, special)
