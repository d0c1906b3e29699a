from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.core._merges import Merges

NO_ID: int

class Live(NamedTuple):
    rows: NDArray[np.uint32]
    table: Merges

def byte_ids(
    tokens: Sequence[bytes], fallback: Mapping[int, int] | None = None
) -> NDArray[np.uint32]: ...
def character_ids(tokens: Sequence[bytes]) -> NDArray[np.uint32]: ...
def live_merges(
    tokens: Sequence[bytes],
    listed: Sequence[tuple[int, int]] | None,
    of_bytes: NDArray[np.uint32] | None = None,
    characters: NDArray[np.uint32] | None = None,
) -> Live: ...
def table_of(rows: NDArray[np.uint32], symbols: int) -> Merges: ...
def late_rows(tokens: Sequence[bytes], rows: NDArray[np.uint32]) -> NDArray[np.bool_]: ...
