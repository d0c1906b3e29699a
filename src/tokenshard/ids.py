"""The arrays in which token ids are held."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.unsignedinteger[Any]]


def id_dtype(vocab_size: int) -> np.dtype[np.unsignedinteger[Any]]:
    """Return the narrowest type that holds every id."""
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")
