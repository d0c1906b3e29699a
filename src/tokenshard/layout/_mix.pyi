from collections.abc import Sequence
from mmap import mmap

import numpy as np
from numpy.typing import NDArray

class Mixer:
    def __init__(self, weights: Sequence[int], taken: Sequence[int]) -> None: ...
    def supply(self, lane: int, lengths: NDArray[np.int64]) -> None: ...
    def take(self, tokens: int, most_docs: int) -> tuple[NDArray[np.int32], int, int]: ...

class Copier:
    def __init__(self, lanes: int, width: int) -> None: ...
    def supply(
        self,
        lane: int,
        buffers: Sequence[mmap],
        owners: NDArray[np.int64],
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
    ) -> None: ...
    def copy(self, picks: NDArray[np.int32], out: NDArray[np.uint8]) -> NDArray[np.int64]: ...
