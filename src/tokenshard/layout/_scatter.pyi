import numpy as np
from numpy.typing import NDArray

def scatter(
    block: NDArray[np.uint8],
    at: int,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    places: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> None: ...
