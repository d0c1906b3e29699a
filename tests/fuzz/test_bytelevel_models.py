"""A damaged model file gives an error or a tokenizer that works: never a crash."""

import json
import os
import random

import pytest
from support.bytelevel import (
    add_token,
    awkward_texts,
    encode,
    learned_merges,
    library_split,
    random_boundless_model,
    write_fallback_tokenizer,
    write_tokenizer,
)
from support.model_files import write_pair, write_tekken

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import load_tokenizer
from tokenshard.tokenizers.bytelevel.boundless import model_file
from tokenshard.tokenizers.bytelevel.model_files import rank_file, ranked
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

CASES = int(os.environ.get("FUZZ_CASES", "1000")) // 5
TEXTS = [*awkward_texts(12), "ab a b aab é" * 9]
MERGES = learned_merges(patterns.SUPERBPE_STAGE2, 60)
VALUES = [None, True, 0, -1, 7, 1.5, 2**40, "", "a", "a b", "\ud800", "(", [], [0], {}, {"type": 1}]


def damage_bytes(data, rng):
    at = rng.randrange(len(data))
    source = rng.randrange(len(data))
    inserted = rng.choice([b"", rng.randbytes(1), b"9", b"-", b"\n", data[source : source + 9]])
    return data[:at] + inserted + data[at + rng.choice([0, 1, 1, 1, 9, len(data)]) :]


def damage_json(data, rng):
    parent = document = json.loads(data)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.1:
            break
        parent = parent[key]
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = rng.choice(VALUES)
    return json.dumps(document).encode()


def tokenizer_json(path):
    return write_tokenizer(path, patterns.SUPERBPE_STAGE2, merges=MERGES).read_bytes()


def byte_fallback(path):
    def edit(document):
        document["normalizer"]["normalizers"].insert(0, {"type": "NFC"})
        del document["model"]["merges"][60:]
        add_token(document, "\n\n")
        add_token(document, "ab", normalized=True)

    return write_fallback_tokenizer(path, edit).read_bytes()


def bundle(path):
    rank_file.write(Vocabulary.from_merges(MERGES), path)
    return ranked.export(path, path.parent, "o200k")[0].read_bytes()


def tekken(path):
    return write_tekken(path, merges=MERGES, listed=["<unk>", "<s>", "</s>"]).read_bytes()


def boundless(path):
    model_file.write(random_boundless_model(3, deletions=True), path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("make", "damage"),
    [
        (tokenizer_json, damage_bytes),
        (tokenizer_json, damage_json),
        (byte_fallback, damage_bytes),
        (byte_fallback, damage_json),
        (bundle, damage_bytes),
        (bundle, damage_json),
        (tekken, damage_bytes),
        (tekken, damage_json),
        (boundless, damage_bytes),
    ],
)
def test_damaged_models(make, damage, tmp_path):
    path = tmp_path / "model"
    intact, refused = make(path), 0
    for seed in range(CASES):
        path.write_bytes(damage(intact, random.Random(seed)))
        try:
            tokenizer = load_tokenizer(path)
            ids = encode(tokenizer, TEXTS)
            tokenizer.decode_batch(tokenizer.encode_batch(Batch.from_texts(TEXTS))).texts()
            assert ids == tokenizer.reference_encode(TEXTS), seed
        except InputError as error:
            assert str(path) in str(error), seed
            refused += 1
    assert 0 < refused < CASES


@pytest.mark.parametrize("name", ["vocab.json", "merges.txt", "tokenizer_config.json"])
def test_damaged_pairs(name, tmp_path):
    added = {"317": {"content": "ab a", "special": False, "normalized": True}}
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    path = write_pair(tmp_path, MERGES, config) / name
    intact, refused = path.read_bytes(), 0
    for seed in range(CASES // 2):
        damage = damage_json if seed % 2 and path.suffix == ".json" else damage_bytes
        path.write_bytes(damage(intact, random.Random(seed)))
        try:
            encode(load_tokenizer(tmp_path), TEXTS)
        except InputError as error:
            assert str(tmp_path) in str(error), seed
            refused += 1
    assert refused
    path.write_bytes(intact)
    assert load_tokenizer(tmp_path).vocab_size == 318


def test_damaged_patterns():
    intact = [patterns.KIMI, patterns.DEEPSEEK, patterns.DIGIT_GROUPS + r"|(?<=[^é])\b.+?$"]
    compared = 0
    for seed in range(CASES // 4):
        rng = random.Random(seed)
        pattern = rng.choice(intact)
        at = rng.randrange(len(pattern))
        pattern = pattern[:at] + rng.choice(["", *"()[]{}|?*+^&-\\"]) + pattern[at + seed % 2 :]
        try:
            found = Pretokenizer(pattern).split(Batch.from_texts(TEXTS))
        except InputError:
            continue
        assert found.texts() == library_split(pattern, TEXTS), pattern
        compared += 1
    assert compared > CASES // 20
