import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids

class Worker:
    units: int
    misses: int
    def __init__(self, vocab_size: int, simd: bool = True) -> None: ...
    def encode(
        self, text: NDArray[np.uint8], offsets: NDArray[np.int64], delimiter: int
    ) -> tuple[Ids, NDArray[np.int64], int]: ...
