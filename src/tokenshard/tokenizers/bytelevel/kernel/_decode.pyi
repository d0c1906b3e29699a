import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids

def spell(
    ids: Ids, offsets: NDArray[np.int64], tokens: bytes, token_offsets: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]: ...
