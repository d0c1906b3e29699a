import numpy as np
from numpy.typing import NDArray

_Index = tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint32]]

def count_words(
    text: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    letters: NDArray[np.uint32],
    out: NDArray[np.int64],
) -> None: ...
def add_items(
    text: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    letters: NDArray[np.uint32],
    arrays: _Index,
    before: int,
) -> None: ...
def find_items(
    text: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    letters: NDArray[np.uint32],
    arrays: _Index,
    out: NDArray[np.int64],
) -> None: ...
