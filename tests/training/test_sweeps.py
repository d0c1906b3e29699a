"""The kernels that pass over a block, and the table of its segments, against plain Python."""

from collections import Counter
from itertools import groupby, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenshard.training import _sweeps, spill
from tokenshard.training.counting._table import Table
from tokenshard.training.spill import END, Block

# Enough of them to cross the kernels' batches of 64 tokens at every offset.
sequences = st.lists(st.lists(st.integers(1, 4), max_size=4), min_size=20, max_size=90)


def block_of(text):
    tokens = np.array([token for each in text for token in (*each, END)], np.uint32)
    return Block(tokens, np.arange(1, len(text) + 1, dtype=np.uint64))


def counts_of(block):
    _sweeps.tally_pairs(*block, counts := np.zeros(2**12, np.uint64))
    return counts


@given(text=sequences, shortest=st.integers(1, 2))
def test_pruning_drops_short_sequences_with_their_weights(text, shortest):
    kept = {n: each for n, each in enumerate(text, 1) if len(each) >= shortest}
    tokens, weights = block_of(text).pruned(shortest)
    assert tokens.tolist() == block_of(kept.values()).tokens.tolist()
    assert weights.tolist() == list(kept)


@given(text=sequences, floor=st.integers(1, 300))
def test_segments_are_the_longest_runs_of_hot_pairs(text, floor):
    block, pairs, expected = block_of(text), Counter(), []
    for weight, each in enumerate(text, 1):
        for pair in pairwise(each):
            pairs[pair] += weight
    for weight, each in enumerate(text, 1):
        for is_hot, run in groupby(pairwise(each), lambda pair: pairs[pair] >= floor):
            lefts, rights = zip(*run, strict=True)
            if is_hot:
                is_whole = len(rights) + 1 == len(each)
                expected.append(([lefts[0], *rights, *[END] * is_whole], weight))
    hot = np.packbits(counts_of(block) >= floor, bitorder="little")
    starts, stops = _sweeps.cut(block.tokens, hot, 31)
    segments = [block.tokens[a // 4 : b // 4].tolist() for a, b in zip(starts, stops, strict=True)]
    assert list(zip(segments, _sweeps.weights_at(*block, starts), strict=True)) == expected


@given(size=st.integers(1, 200), bits=st.integers(1, 32))
def test_tokens_of_any_width_unpack_as_they_were(size, bits):
    tokens = np.random.default_rng(size).integers(0, 2**bits, size, np.uint32)
    _sweeps.unpack(*_sweeps.pack(tokens), unpacked := np.empty_like(tokens))
    assert unpacked.tolist() == tokens.tolist()


def test_a_table_tells_apart_keys_that_differ_in_one_byte_or_in_size():
    keys = [bytes(size) for size in range(1, 100)]
    keys += [key[:at] + b"\1" + key[at + 1 :] for key in keys for at in range(len(key))]
    text = np.frombuffer(b"".join(keys) + b"\xff" * 32, np.uint8)
    bounds = np.cumsum([0, *map(len, keys)])
    table, values = Table(2**22), np.arange(len(keys), dtype=np.uint64)
    table.add_words(text, bounds[:-1], bounds[1:], values)
    assert table.look_up(text, bounds[:-1], bounds[1:]).tolist() == values.tolist()
    exported = np.concatenate([tokens for tokens, _ in table.export(50)])
    assert exported.tolist() == block_of([[byte + 1 for byte in k] for k in keys]).tokens.tolist()


def test_small_blocks_are_joined_on_disk(tmp_path):
    with spill.writing(tmp_path / "text") as writer:
        for token in (1, 2, 3):
            writer.write(block_of([[token, token]]))
    [(tokens, weights)] = spill.read(tmp_path / "text")
    assert (tokens.tolist(), weights.tolist()) == ([1, 1, END, 2, 2, END, 3, 3, END], [1, 1, 1])
