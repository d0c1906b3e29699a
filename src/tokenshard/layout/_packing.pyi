import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids

def pack(ids: Ids, block: int, bits: int, out: NDArray[np.uint8]) -> None: ...
def unpack(data: NDArray[np.uint8], block: int, bits: int, out: Ids) -> None: ...
