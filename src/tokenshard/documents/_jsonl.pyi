from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

MAX_DEPTH: int
SPARE_BYTES: int

class Problem(IntEnum):
    NONE = 0
    BAD_UTF8 = 1
    BAD_JSON = 2
    BAD_ESCAPE = 3
    CONTROL = 4
    UNFINISHED = 5
    EXTRA = 6
    TOO_DEEP = 7
    NOT_OBJECT = 8
    NO_FIELD = 9
    NOT_STRING = 10

def scan(
    buffer: memoryview, size: int, field: bytes, simd: bool = True, names: Sequence[bytes] = ()
) -> tuple[
    NDArray[np.uint8],
    NDArray[np.int64],
    int,
    int,
    NDArray[np.int64],
    NDArray[np.int64],
    NDArray[np.int64],
]: ...
