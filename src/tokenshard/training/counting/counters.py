"""Counting words, or runs of tokens, on many threads and in bounded memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import PADDING, Batch
from tokenshard.training import spill
from tokenshard.training.budget import MIB, FullError
from tokenshard.training.counting import _recent
from tokenshard.training.counting._table import Table
from tokenshard.training.spill import END, Block, Weights

T = TypeVar("T")

THREAD_TABLE = 6 * MIB
THREAD_COUNTS = THREAD_TABLE + _recent.FOOTPRINT
"""What each thread holds in `counting_words`."""


class PerThread(Generic[T]):
    """A value for each thread that asks for one."""

    def __init__(self, new: Callable[[], T]) -> None:
        self._new, self._local = new, threading.local()
        self.all: list[T] = []

    def get(self) -> T:
        if not hasattr(self._local, "value"):
            self._local.value = self._new()
            self.all.append(self._local.value)
        value: T = self._local.value
        return value


class SharedTable:
    """A table that many threads add to, each through a small one that absorbs most repeats.

    When the table is full it is handed to `overflow` and emptied; without one, FullError is raised.
    """

    def __init__(self, room: int, overflow: Callable[[Table], None] | None = None) -> None:
        self._table, self._overflow = Table(room), overflow
        self._small = PerThread(lambda: Table(min(THREAD_TABLE, room)))
        self._lock = threading.Lock()

    def add(
        self,
        text: NDArray[np.uint8],
        starts: NDArray[np.int64],
        stops: NDArray[np.int64],
        amounts: Weights | None = None,
    ) -> None:
        def add_to(table: Table, first: int, stop: int | None = None) -> int:
            some = slice(first, stop)
            weights = None if amounts is None else amounts[some]
            return table.add_words(text, starts[some], stops[some], weights)

        small, done = self._small.get(), 0
        while (done := done + add_to(small, done)) < len(starts):
            if small.entries:
                self._drain(small)
                continue
            with self._lock:  # This one word is larger than a small table.
                while not add_to(self._table, done, done + 1):
                    self._make_room()
            done += 1

    def add_rare(
        self,
        text: NDArray[np.uint8],
        starts: NDArray[np.int64],
        stops: NDArray[np.int64],
        amounts: Weights,
    ) -> None:
        """Add words that seldom repeat, and so would gain nothing from a small table."""

        def add_from(done: int) -> int:
            return done + self._table.add_words(text, starts[done:], stops[done:], amounts[done:])

        self._add_all(add_from, len(starts))

    def finish(self) -> Table:
        """Return the complete table. Call this only after every thread has finished adding."""
        while self._small.all:
            self._drain(self._small.all.pop())
        del self._small
        return self._table

    def _drain(self, small: Table) -> None:
        self._add_all(partial(self._table.absorb, small), small.entries)
        small.clear()

    def _add_all(self, add_from: Callable[[int], int], total: int) -> None:
        """Add `total` words. `add_from` starts at the given one, and returns where it stopped."""
        with self._lock:
            done = 0
            while (done := add_from(done)) < total:
                self._make_room()

    def _make_room(self) -> None:
        if self._overflow is None or not self._table.entries:
            raise FullError
        self._overflow(self._table)
        self._table.clear()


@contextmanager
def counting_words(path: Path, room: int) -> Iterator[Callable[..., None]]:
    """Yield a thread-safe function that counts each document of a batch as one word.

    It may be given the words' counts too.

    `path` becomes a spill of the words, with byte b as token b + 1, weighted by their counts.
    Whenever `room` fills, the counts so far are written out, so a word may be listed many times.
    """
    with spill.writing(path) as writer:

        def write(table: Table) -> None:
            for tokens, counts in table.export(spill.BLOCK_TOKENS):
                writer.write(Block(tokens, counts))

        def count(words: Batch, counts: Weights | None = None) -> None:
            text, bounds = words.text, words.offsets
            if counts is not None:
                shared.add(text, bounds[:-1], bounds[1:], counts)
                return
            for long, evicted in recent.get().add(text, bounds):
                shared.add_rare(*evicted)
                shared.add(text, bounds[long], bounds[long + 1])

        shared, recent = SharedTable(room, write), PerThread(_recent.RecentWords)
        yield count
        while recent.all:
            for evicted in recent.all.pop().drain():
                shared.add_rare(*evicted)
        write(shared.finish())


def word_batches(path: Path) -> Iterator[tuple[Batch, Weights]]:
    """Yield the words that `counting_words` wrote as batches of documents, with their counts."""
    for tokens, counts in spill.Spill(path).blocks():
        assert counts is not None
        ends = np.flatnonzero(tokens == END)
        text = np.zeros(len(tokens) - len(ends) + PADDING, np.uint8)
        np.subtract(tokens[tokens != END], 1, out=text[:-PADDING], casting="unsafe")
        yield Batch(text, np.append(0, ends - np.arange(len(ends)))), counts


def read_words(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield each word that `counting_words` wrote, with its count."""
    for words, counts in word_batches(path):
        text, bounds = words.text.tobytes(), pairwise(words.offsets.tolist())
        for (start, stop), count in zip(bounds, counts.tolist(), strict=True):
            yield text[start:stop], count


def numbered_table(words: dict[bytes, int]) -> Table:
    """Return a table that maps each of `words` to its number."""
    text = np.frombuffer(b"".join(words) + bytes(PADDING), np.uint8)
    bounds = np.cumsum([0, *map(len, words)], dtype=np.int64)
    table = Table(len(text) + 128 * len(words))
    table.add_words(text, bounds[:-1], bounds[1:], np.fromiter(words.values(), np.uint64))
    return table
