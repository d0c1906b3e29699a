from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenshard.training.counting._table import Table

class Merger:
    footprint: int
    saved: NDArray[np.int64]
    def __init__(
        self,
        table: Table,
        room: int,
        floors: Sequence[int],
        overlapping: bool,
        spellings: list[bytes] | None = None,
        order: bytes | None = None,
        widths: NDArray[np.uint32] | None = None,
        token_bits: int = 31,
        parts: int = 1,
    ) -> None: ...
    def pop(self, language: int = 0) -> tuple[int, int, int] | None: ...
    def merge(self, left: int, right: int, token: int) -> tuple[int, bool]: ...
    def split(self, token: int, left: int, right: int, left_width: int) -> None: ...
    def finish(self) -> NDArray[np.uint32]: ...
