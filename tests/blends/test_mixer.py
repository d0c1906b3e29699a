"""The kernel against the rule as it is stated."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tokenshard.sources.order import Window

from tokenshard.layout._mix import Mixer

lanes = st.tuples(
    st.integers(1, 3) | st.integers(1, 2**77),
    st.lists(st.integers(1, 3) | st.integers(1, 2**31), min_size=1, max_size=4),
)


@given(st.lists(lanes, min_size=1, max_size=6), st.integers(0, 40))
def test_the_next_document_is_from_the_source_owed_most(lanes, restart):
    weights, lengths = zip(*lanes, strict=True)
    taken, docs, mixer = [0] * len(lanes), [0] * len(lanes), None
    for step in range(40):
        if step in (0, restart):
            mixer = Mixer(weights, taken)
        owed = [
            Fraction(w, sum(weights)) * sum(taken) - t for w, t in zip(weights, taken, strict=True)
        ]
        lane = owed.index(max(owed))
        length = lengths[lane][docs[lane] % len(lengths[lane])]
        assert mixer.take(1, 10)[1:] == (0, lane)
        mixer.supply(lane, np.array([length]))
        picks, tokens, dry = mixer.take(1, 10)
        assert (picks.tolist(), tokens, dry) == ([lane], length, -1)
        taken[lane] += length
        docs[lane] += 1


def test_a_shuffle_is_the_same_with_any_numpy():
    def splitmix64(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    seed = 2**64 - 5
    order = sorted(range(100), key=lambda i: splitmix64((seed + i * 0x9E3779B97F4A7C15) % 2**64))
    assert Window("", 7, 107, seed, 10, 90).positions().tolist() == order[10:90]
