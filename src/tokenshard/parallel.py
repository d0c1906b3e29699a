"""Threads for kernels that release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
LOCAL_CORES = "TOKENSHARD_LOCAL_CORES"
"""The variable in which a run tells its jobs how many cores they share. Empty on a cluster."""


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, but on threads, and holding only a few items and results at a time."""
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # Cancel the newest first. A running item may wait for an earlier one, which must still run.
        while running and running.pop().cancel():
            pass
        pool.shutdown()
