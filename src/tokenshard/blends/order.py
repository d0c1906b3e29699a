"""The order of a source's documents, and which are held out.

It depends on the seed and the files alone. Shuffles are sorts by a hash, since NumPy's generators
may change between versions.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.blends.recipe import Entry
from tokenshard.blends.stock import Stock, Stocked
from tokenshard.documents import DocumentFile
from tokenshard.errors import InputError
from tokenshard.files import fingerprint

WINDOW_DOCS = 4096
"""A window stays within one file: across files, it could force a small budget to fetch many."""

Held = dict[str, int]
"""How many leading documents are held out, by a file's SHA-256: so in all sources with it."""


class Window(NamedTuple):
    """Documents `first` to `stop` of a file, shuffled; and of those, `begin` to `end`."""

    file: str
    first: int
    stop: int
    shuffle: int | None
    begin: int
    end: int

    @classmethod
    def whole(cls, file: str, first: int, stop: int, shuffle: int | None = None) -> "Window":
        return cls(file, first, stop, shuffle, 0, stop - first)

    def positions(self) -> NDArray[np.int64]:
        """Of its documents, counted from `first`."""
        if self.shuffle is None:
            return np.arange(self.begin, self.end)
        # SplitMix64, which is one to one: there are no ties for a sort to settle.
        keys = np.arange(self.stop - self.first, dtype=np.uint64) * 0x9E3779B97F4A7C15
        keys += self.shuffle
        keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
        keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
        return np.argsort(keys ^ keys >> 31)[self.begin : self.end]


def shuffled_files(files: Sequence[DocumentFile], seed: int, epoch: int) -> list[DocumentFile]:
    return sorted(files, key=lambda file: fingerprint(seed, epoch, file.name))


def training_windows(stocked: Stocked, held: Held, seed: int, epoch: int) -> list[Window]:
    docs = stocked.survey.docs
    return [
        Window.whole(
            stocked.key,
            first,
            min(first + WINDOW_DOCS, docs),
            shuffle=int(fingerprint(seed, epoch, stocked.file.name, first), 16),
        )
        for first in range(held.get(stocked.survey.sha256, 0), docs, WINDOW_DOCS)
    ]


def leading_windows(stock: Stock, entry: Entry, docs: int | None) -> Iterator[Window]:
    """The first `docs` documents of a source, or all, in the order of its files' names."""
    for file in stock.files(entry):
        if docs == 0:
            return
        stocked = stock.get(entry, file)
        count = stocked.survey.docs if docs is None else min(stocked.survey.docs, docs)
        for first in range(0, count, WINDOW_DOCS):
            yield Window.whole(stocked.key, first, min(first + WINDOW_DOCS, count))
        docs = None if docs is None else docs - count


def held_out(stock: Stock, windows: Iterable[Window]) -> Held:
    held: Held = {}
    for window in windows:
        sha256 = stock.load(window.file).survey.sha256
        held[sha256] = max(held.get(sha256, 0), window.stop)
    return held


def nothing_left(entry: Entry) -> InputError:
    return InputError(
        f"{entry.where}: no document is left to train on, once validation is held out.\n"
        "Lower `val_docs`, or give the source more documents."
    )
