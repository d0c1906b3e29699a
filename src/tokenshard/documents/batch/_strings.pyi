import numpy as np
from numpy.typing import NDArray

def pack(
    texts: list[str], padding: int, simd: bool = True
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]: ...
