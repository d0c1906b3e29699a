import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.bytelevel.kernel._cuts import Cuts
from tokenshard.tokenizers.bytelevel.kernel._replay import Replay
from tokenshard.tokenizers.bytelevel.kernel._whole import Whole
from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.core._merges import Merges
from tokenshard.tokenizers.core._worker import Worker

class ByteWorker(Worker):
    def __init__(
        self,
        symbols: int,
        scanner: Scanner,
        byte_ids: NDArray[np.uint32],
        merges: Merges | Replay,
        cuts: Cuts,
        whole: Whole | None = None,
        characters: NDArray[np.uint32] | None = None,
    ) -> None: ...
