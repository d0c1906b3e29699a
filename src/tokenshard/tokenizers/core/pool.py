"""Workers outlive the threads that borrow them, so their caches stay warm."""

from collections.abc import Callable

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.core._worker import Worker


class WorkerPool:
    """Grows to the greatest number of threads that have encoded at once."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self._new_worker = new_worker
        self.idle: list[Worker] = []  # Its `pop` and `append` are atomic.

    def encode(self, batch: Batch, delimiter: int) -> Encoded:
        try:
            worker = self.idle.pop()
        except IndexError:
            worker = self._new_worker()
        encoded = Encoded(*worker.encode(batch.text, batch.offsets, max(delimiter, 0)))
        self.idle.append(worker)
        return encoded
