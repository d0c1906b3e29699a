"""The order of a source's documents, and which are held out.

It depends on the seed and the files alone. Shuffles are sorts by a hash, since NumPy's generators
may change between versions.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.sources.chunks import Excerpt
from tokenshard.sources.files import ScannedFile, SourceFile

if TYPE_CHECKING:  # A shard's job needs only `Window`, and must start quickly.
    from tokenshard.sources.blend_file import Entry
    from tokenshard.sources.cache import SourceCache

WINDOW_DOCS = 4096
"""The most documents in a window.

A window stays within one file, because otherwise a small budget could force many downloads.
"""

Held = dict[str, int]
"""The number of leading documents held out, by file SHA-256, so it applies in every source."""
Hold = tuple[ScannedFile, int]
"""A file, and how many of its leading documents are held out."""


class Window(NamedTuple):
    """Documents `first` to `stop` of a file, shuffled, and then sliced from `begin` to `end`.

    In a window of a pool, `file` is the pool's key, and `first` and `stop` are sort keys.
    """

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
        """Return the indexes of the window's documents in reading order, counted from `first`."""
        if self.shuffle is None:
            return np.arange(self.begin, self.end)
        return np.argsort(sort_keys(self.shuffle, 0, self.stop - self.first))[self.begin : self.end]


def sort_keys(salt: int, first: int, stop: int) -> NDArray[np.uint64]:
    """Hash the numbers `first` to `stop` with SplitMix64. It is one to one, so no keys tie."""
    keys = np.arange(first, stop, dtype=np.uint64)
    keys *= 0x9E3779B97F4A7C15
    keys += salt
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> shift
        keys *= factor
    keys ^= keys >> 31
    return keys


def shuffled_files(files: Sequence[SourceFile], seed: int | None, epoch: int) -> list[SourceFile]:
    """Return the files in their shuffled order for an epoch, or unshuffled if `seed` is None."""
    if seed is None:
        return list(files)
    return sorted(files, key=lambda file: fingerprint(seed, epoch, file.listed.name))


def training_windows(
    scanned: ScannedFile, held: Held, seed: int | None, epoch: int
) -> list[Window]:
    """Cut a file's training documents into windows, which are shuffled unless `seed` is None."""
    docs, name = scanned.scan.docs, scanned.file.listed.name
    return [
        Window.whole(
            scanned.file.key,
            first,
            min(first + WINDOW_DOCS, docs),
            shuffle=None if seed is None else int(fingerprint(seed, epoch, name, first), 16),
        )
        for first in range(scanned.held_docs(held), docs, WINDOW_DOCS)
    ]


def leading(cache: "SourceCache", files: Sequence[SourceFile], docs: int | None) -> Iterator[Hold]:
    """Yield the files that hold the first `docs` documents, or all, and how many each gives."""
    left = math.inf if docs is None else docs
    scans = cache.in_order(files, left, lambda scanned: scanned.scan.docs)
    while left and (scanned := next(scans, None)):
        yield scanned, (count := int(min(scanned.scan.docs, left)))
        left -= count


def leading_excerpts(
    cache: "SourceCache", files: Sequence[SourceFile], docs: int | None
) -> list[Excerpt]:
    return [e for scanned, count in leading(cache, files, docs) for e in scanned.excerpts(0, count)]


def leading_windows(
    cache: "SourceCache", files: Sequence[SourceFile], docs: int | None
) -> Iterator[Window]:
    for scanned, count in leading(cache, files, docs):
        for first in range(0, count, WINDOW_DOCS):
            yield Window.whole(scanned.file.key, first, min(first + WINDOW_DOCS, count))


def held_out(cache: "SourceCache", windows: Iterable[Window]) -> Held:
    held: Held = {}
    for window in windows:
        sha256 = cache.scanned[window.file].scan.sha256
        held[sha256] = max(held.get(sha256, 0), window.stop)
    return held


def nothing_left(entry: "Entry", *, decontaminated: bool = False) -> InputError:
    source = entry.source
    used = {"where": source.where, "dedup": source.dedup, "decontaminate": decontaminated}
    if keys := [f"`{key}`" for key, value in used.items() if value and value != "none"]:
        return InputError(
            f"{entry.where}: no document is left to train on, after curation and validation.\n"
            f"Check {' and '.join(keys)}, or lower `val_docs`."
        )
    return InputError(
        f"{entry.where}: no document is left to train on, once validation is held out.\n"
        "Lower `val_docs`, or give the source more documents."
    )
