from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.core._merges import Merges

NO_ID: int

class Live(NamedTuple):
    rows: NDArray[np.uint32]
    table: Merges

def byte_ids(tokens: Sequence[bytes]) -> NDArray[np.uint32]: ...
def live_merges(tokens: Sequence[bytes], listed: Sequence[tuple[int, int]] | None) -> Live: ...
def table_of(rows: NDArray[np.uint32], symbols: int) -> Merges: ...
def late_rows(tokens: Sequence[bytes], rows: NDArray[np.uint32]) -> NDArray[np.bool_]: ...
