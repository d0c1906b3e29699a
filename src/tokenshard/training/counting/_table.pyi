from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

class Table:
    entries: int
    footprint: int
    entry_bytes: int
    def __init__(self, room: int) -> None: ...
    def drop_slots(self) -> None: ...
    def fill_slots(self) -> None: ...
    def clear(self) -> None: ...
    def add_words(
        self,
        text: NDArray[np.uint8],
        starts: NDArray[np.int64],
        stops: NDArray[np.int64],
        amounts: NDArray[np.uint64] | None = None,
    ) -> int: ...
    def look_up(
        self, text: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> NDArray[np.uint64]: ...
    def absorb(self, other: Table, first: int = 0) -> int: ...
    def export(
        self, part_tokens: int
    ) -> Iterator[tuple[NDArray[np.uint32], NDArray[np.uint64]]]: ...
