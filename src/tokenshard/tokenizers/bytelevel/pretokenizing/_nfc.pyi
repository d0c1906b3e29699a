from collections.abc import Iterable, Mapping

from tokenshard.documents.batch import Batch

class Composer:
    def __init__(
        self,
        combining_classes: Mapping[int, int],
        decompositions: Mapping[int, str],
        compositions: Mapping[tuple[int, int], int],
        excluded: Iterable[int],
        simd: bool = True,
    ) -> None: ...
    def normalize(self, batch: Batch) -> Batch: ...
