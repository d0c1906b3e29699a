from collections.abc import Sequence

class Replay:
    def __init__(
        self,
        operations: Sequence[tuple[int, int, int]],
        parts: Sequence[Sequence[int]],
        lengths: Sequence[int],
        rewind: bool,
    ) -> None: ...
