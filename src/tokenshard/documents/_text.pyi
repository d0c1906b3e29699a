import numpy as np
from numpy.typing import NDArray

UNCLOSED_QUOTE: int
STRAY_QUOTE: int

def separator_ends(buffer: bytearray, size: int, separator: bytes) -> tuple[int, int]: ...
def is_utf8(buffer: bytearray, size: int, simd: bool = True) -> bool: ...
def split(
    buffer: bytearray, size: int, separator: bytes
) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64], int, int, list[int]]: ...
def csv_rows(
    buffer: bytes | bytearray, size: int, delimiter: int, quoted: bool, padded: bool
) -> NDArray[np.int64]: ...
def gather(
    source: NDArray[np.uint8] | memoryview,
    starts: NDArray[np.int64],
    offsets: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> None: ...
