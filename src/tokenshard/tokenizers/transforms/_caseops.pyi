import numpy as np
from numpy.typing import NDArray

def apply(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], simd: bool = True
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]: ...
