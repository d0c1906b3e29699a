from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch

class AddedTokens:
    def __init__(self, ids: Mapping[bytes, int | None], simd: bool = True) -> None: ...
    def split(
        self, batch: Batch, leads: NDArray[np.uint32]
    ) -> tuple[Batch, NDArray[np.uint32], NDArray[np.int64]]: ...

def replace_metaspace(batch: Batch) -> Batch: ...
def prefix_space(batch: Batch, chosen: NDArray[np.bool_]) -> Batch: ...
