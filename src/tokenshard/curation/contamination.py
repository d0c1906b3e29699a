"""Finds the documents that share a run of words with an item, such as a benchmark's question."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation import _runs, arrays
from tokenshard.curation.words import composed, letters
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.files import discard

RUN_WORDS = 13
SHORTEST_WORDS = 8
"""An item with fewer words is ignored. One with fewer than `RUN_WORDS` must occur whole."""
MAX_RUNS = 2**31
_TABLES = ("bloom", "runs", "items")


def count_words(batch: Batch) -> NDArray[np.int64]:
    batch, counts = composed(batch), np.zeros(len(batch), np.int64)
    _runs.count_words(batch.text, batch.offsets, letters(), counts)
    return counts


@dataclass(frozen=True)
class ItemIndex:
    """The 64-bit hashes of the items' runs of words. Items are numbered from 0, in order."""

    tables: tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint32]]

    @classmethod
    def build(cls, items: Callable[[], Iterable[Batch]]) -> tuple["ItemIndex", int]:
        """Read the items twice. Return their index, and how many were too short to be in it."""
        runs = ignored = 0
        for counts in map(count_words, items()):
            long_enough = counts[counts >= SHORTEST_WORDS]
            runs += int(np.maximum(long_enough - RUN_WORDS + 1, 1).sum())
            ignored += len(counts) - len(long_enough)
        if runs > MAX_RUNS:
            raise InputError(
                f"decontaminate: the items have {runs:,} runs of words, and the limit is "
                f"{MAX_RUNS:,}.\nName the benchmarks' test splits, not a training corpus."
            )
        slots = runs * 3 // 2 + 1
        tables = (
            np.zeros(runs // 4 + 1, np.uint64),
            np.zeros(slots, np.uint64),
            np.zeros(slots, np.uint32),
        )
        before = 0
        for batch in map(composed, items()):
            _runs.add_items(batch.text, batch.offsets, letters(), tables, before)
            before += len(batch)
        return cls(tables), ignored

    def find(self, batch: Batch) -> NDArray[np.int64]:
        """Return the item that each document matches first, or -1."""
        batch, found = composed(batch), np.empty(len(batch), np.int64)
        _runs.find_items(batch.text, batch.offsets, letters(), self.tables, found)
        return found

    def save(self, path: Path) -> None:
        arrays.save(path, dict(zip(_TABLES, self.tables, strict=True)))

    @classmethod
    def load(cls, path: Path) -> "ItemIndex":
        if (found := arrays.load(path, *_TABLES)) is None:
            raise discard(path)
        bloom, runs, items = found
        return cls((bloom, runs, items))
