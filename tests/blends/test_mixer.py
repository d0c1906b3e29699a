"""The kernel against the rule as it is stated."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenshard.layout._mix import Mixer

sources = st.tuples(
    st.integers(1, 3) | st.integers(1, 2**77),
    st.lists(st.integers(1, 3) | st.integers(1, 2**31), min_size=1, max_size=4),
)


@given(st.lists(sources, min_size=1, max_size=6), st.integers(0, 40))
def test_the_next_document_is_from_the_source_owed_most(sources, restart):
    weights, lengths = zip(*sources, strict=True)
    taken, docs, mixer = [0] * len(sources), [0] * len(sources), None
    for step in range(40):
        if step in (0, restart):
            mixer = Mixer(weights, taken)
        owed = [
            Fraction(w, sum(weights)) * sum(taken) - t for w, t in zip(weights, taken, strict=True)
        ]
        source = owed.index(max(owed))
        length = lengths[source][docs[source] % len(lengths[source])]
        assert mixer.take(1, 10)[1:] == (0, source)
        mixer.supply(source, np.array([length]))
        picks, tokens, dry = mixer.take(1, 10)
        assert (picks.tolist(), tokens, dry) == ([source], length, -1)
        taken[source] += length
        docs[source] += 1
