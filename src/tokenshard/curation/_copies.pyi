import numpy as np
from numpy.typing import NDArray

def digests(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], out: NDArray[np.uint64]
) -> None: ...
def bands(
    text: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    letters: NDArray[np.uint32],
    out: NDArray[np.uint64],
    simd: bool = True,
) -> None: ...
def partition(
    entries: NDArray[np.uint64], out: NDArray[np.uint64], starts: NDArray[np.int64]
) -> None: ...
def match(
    entries: NDArray[np.uint64], table: NDArray[np.uint64], earliest: NDArray[np.uint64], flag: int
) -> None: ...
