"""A damaged model is refused, or else encodes as the library does. It never crashes."""

import os
import random
import struct

import pytest
from support.sentencepiece import awkward_texts, encode_all, train

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import export, load_tokenizer
from tokenshard.tokenizers.sentencepiece import SentencePiece
from tokenshard.tokenizers.sentencepiece._encoder import Encoder, Model
from tokenshard.tokenizers.sentencepiece.vocabulary import read_vocabulary

CASES = max(int(os.environ.get("FUZZ_CASES", "1000")) // 10, 20)  # Each loads a model.
TEXTS = awkward_texts(0, 60)


def small_model(rng, tmp_path_factory):
    """Its table is small, so that random damage falls where the texts lead."""
    rules = tmp_path_factory.getbasetemp() / "rules.tsv"
    rules.write_text("65 301\tE9\n9\t20\nA0\t20\n1\t\nFB01\t66 69\n304B 3099\t304C\n74 68\t20 54\n")
    return train(
        normalization_rule_tsv=str(rules),
        user_defined_symbols=("<b>", "<br>", "▁▁▁"),
        byte_fallback=rng.random() < 0.7,
        vocab_size=500,
    )


def damage_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data))
        kind = rng.random()
        if kind < 0.8:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.95:
            data[at : at + 4] = rng.randbytes(4)
        else:
            del data[at + 1 : at + rng.choice([2, 9, len(data)])]
    return bytes(data)


def damage_table(rng, model):
    """Flip bits of the trie's nodes, or of its replacements, and keep the framing."""
    table = bytearray(model.normalizer_spec.precompiled_charsmap)
    for _ in range(rng.choice([1, 5, 40, 200])):
        table[rng.randrange(4, len(table) - 1)] ^= 1 << rng.randrange(8)
    model.normalizer_spec.precompiled_charsmap = bytes(table)


def damage_pieces(rng, model):
    for piece in rng.sample(list(model.pieces)[-200:], rng.choice([1, 3, 20])):
        kind = rng.random()
        if kind < 0.4:
            piece.score = struct.unpack("f", rng.choice([rng.randbytes(4), b"\0\0\xc0\xff"]))[0]
        elif kind < 0.6:
            piece.type = rng.choice(["USER_DEFINED"] * 9 + ["CONTROL", "UNUSED", "UNKNOWN"])
        else:
            piece.piece += rng.choice(model.pieces[-200:]).piece * rng.choice([1, 1, 2, 70])


def loads_and_agrees(path, simd):
    try:
        load_tokenizer(path)
        tokenizer = SentencePiece(path, simd=simd)
        assert encode_all(tokenizer, TEXTS) == tokenizer.reference_encode(TEXTS)
        tokenizer.decode(range(tokenizer.vocab_size))
        assert len(tokenizer.token_bytes()) == tokenizer.vocab_size
        export(path, path.parent / "exported")
    except InputError as error:
        assert str(path) in str(error)
        return False
    return True


@pytest.mark.parametrize("damage", [None, damage_table, damage_pieces])
def test_a_damaged_model_is_refused_or_encodes_as_the_library_does(
    tmp_path, tmp_path_factory, damage
):
    path, loaded = tmp_path / "damaged.model", 0
    for seed in range(CASES):
        rng = random.Random(seed)
        model = small_model(rng, tmp_path_factory)
        if damage:
            damage(rng, model)
        data = model.SerializeToString()
        path.write_bytes(data if damage else damage_bytes(rng, data))
        print("seed", seed)
        loaded += loads_and_agrees(path, simd=seed % 3 > 0)
    assert 0 < loaded < CASES


def test_the_kernel_stays_inside_a_table_that_the_library_has_not_vetted(tmp_path_factory):
    for seed in range(CASES):
        rng = random.Random(seed)
        model = small_model(rng, tmp_path_factory)
        damage_table(rng, model)
        if seed % 2:
            spec = model.normalizer_spec
            spec.precompiled_charsmap = damage_bytes(rng, spec.precompiled_charsmap)
        try:
            encoder = Encoder(Model(read_vocabulary(model, 0)), seed % 3 > 0)
        except ValueError as error:
            assert "normalizer's table" in str(error)
            continue
        batch = Batch.from_texts(TEXTS)
        ids, _, _ = encoder.encode(batch.text, batch.offsets, 1)
        assert ids.max() < len(model.pieces), f"seed {seed}"
