"""A pool of kernel workers, which outlive the threads that borrow them so caches stay warm."""

from collections.abc import Callable

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.core._worker import Worker


class WorkerPool:
    """Lends a worker to each encoding thread, and makes a new one whenever none is idle."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self._new_worker = new_worker
        self.idle: list[Worker] = []  # Its `pop` and `append` are atomic.

    def encode(self, batch: Batch, delimiter: int) -> Encoded:
        try:
            worker = self.idle.pop()
        except IndexError:
            worker = self._new_worker()
        encoded = Encoded(*worker.encode(batch.text, batch.offsets, delimiter))
        self.idle.append(worker)
        return encoded
