from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Mixer:
    def __init__(self, weights: Sequence[int], taken: Sequence[int]) -> None: ...
    def supply(self, lane: int, lengths: NDArray[np.int64]) -> None: ...
    def take(self, tokens: int, most_docs: int) -> tuple[NDArray[np.int32], int, int]: ...

def gather(
    descriptor: int,
    sources: NDArray[np.int64],
    sizes: NDArray[np.int64],
    targets: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> None: ...
