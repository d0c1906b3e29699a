from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

FOOTPRINT: int

_Words = tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64], NDArray[np.uint64]]

class RecentWords:
    def add(
        self, text: NDArray[np.uint8], bounds: NDArray[np.int64]
    ) -> Iterator[tuple[NDArray[np.int64], _Words]]: ...
    def drain(self) -> Iterator[_Words]: ...
