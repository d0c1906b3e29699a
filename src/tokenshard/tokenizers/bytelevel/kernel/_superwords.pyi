import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids
from tokenshard.tokenizers.bytelevel.kernel._replay import Replay
from tokenshard.tokenizers.core._merges import Merges

class Superwords:
    def __init__(
        self,
        merges: Merges | Replay,
        rows: NDArray[np.uint32],
        final: NDArray[np.uint32] | None = None,
    ) -> None: ...
    def apply(self, ids: Ids, offsets: NDArray[np.int64]) -> None: ...

def regroup(
    ids: Ids, offsets: NDArray[np.int64], firsts: NDArray[np.int64], delimiter: int
) -> tuple[Ids, NDArray[np.int64]]: ...
