"""The keys by which a group of documents is permuted."""

import numpy as np
from numpy.typing import NDArray

KEYS = 2**64
"""Every key is below this."""
GOLDEN = 0x9E3779B97F4A7C15


def sort_keys(salt: int | None, first: int, stop: int) -> NDArray[np.uint64]:
    """Hash the numbers `first` to `stop` with SplitMix64. It is one to one, so no keys tie.

    With no salt, the keys are the numbers themselves.
    """
    keys = np.arange(first, stop, dtype=np.uint64)
    if salt is None:
        return keys
    keys *= GOLDEN
    keys += salt
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> shift
        keys *= factor
    keys ^= keys >> 31
    return keys
