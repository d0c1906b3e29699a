"""The permutation is uniform, and the kernel that applies it copies the right bytes."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.shuffle import splitmix64

from tokenshard.files import fingerprint
from tokenshard.layout._scatter import scatter
from tokenshard.sources.sort_keys import sort_keys


def permutation(docs, seed, epoch=0):
    return np.argsort(sort_keys(int(fingerprint(seed, epoch, ["a.jsonl"]), 16), 0, docs))


def assert_even(counts):
    """Pearson's statistic is within four standard deviations: neither lumpy, nor too regular."""
    counts = np.asarray(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), counts.size - 1
    assert abs(statistic - freedom) < 4 * math.sqrt(2 * freedom)


def table(first, second, size, cells=32):
    return np.bincount(first * cells // size * cells + second * cells // size, minlength=cells**2)


def test_keys_are_those_of_splitmix64():
    """These are the generator's published first outputs, from the seed 1234567."""
    assert sort_keys(1234567, 1, 3).tolist() == [6457827717110365317, 3203168211198807973]
    salt, first = 2**64 - 5, 10**12
    expected = [splitmix64(salt + n * 0x9E3779B97F4A7C15) for n in range(first, first + 50)]
    assert sort_keys(salt, first, first + 50).tolist() == expected


@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_every_permutation_of_five_is_as_likely(varied):
    counts = Counter(tuple(permutation(5, **{"seed": 0, varied: n}).tolist()) for n in range(6000))
    assert len(counts) == 120
    assert_even(list(counts.values()))


def test_a_place_says_nothing_of_the_document_its_neighbours_or_the_next_epoch():
    docs = 300_000
    order, later = permutation(docs, 0), permutation(docs, 0, epoch=1)
    places = np.argsort(order)
    assert_even(table(np.arange(docs), order, docs))
    assert_even(table(order[::2], order[1::2], docs))
    assert_even(table(places[::2], places[1::2], docs))
    assert_even(table(places, np.argsort(later), docs))


@given(st.binary(max_size=40), st.data())
def test_scatter_puts_a_file_in_order_whatever_its_blocks(content, data):
    def cuts():
        return [0, *sorted(data.draw(st.lists(st.integers(0, len(content))))), len(content)]

    documents, blocks = np.array(cuts()), cuts()
    starts, stops = documents[:-1], documents[1:]
    order = data.draw(st.permutations(range(len(starts))))
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum((stops - starts)[order]) - (stops - starts)[order]
    out = np.zeros(len(content), np.uint8)
    for low, high in pairwise(blocks):
        scatter(np.frombuffer(content[low:high], np.uint8), low, starts, stops, places, out)
    assert out.tobytes() == b"".join(content[starts[n] : stops[n]] for n in order)


@pytest.mark.parametrize("place", [-1, 1])
def test_scatter_stays_within_its_buffer(place):
    block, (starts, stops, places) = np.zeros(4, np.uint8), np.array([[0], [4], [place]])
    with pytest.raises(ValueError, match="outside the buffer"):
        scatter(block, 0, starts, stops, places, block.copy())
