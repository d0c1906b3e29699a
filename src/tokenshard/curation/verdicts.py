"""Why documents are dropped, and which of a source's documents copy earlier ones."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.arrays import scratch_array
from tokenshard.curation.marks import Marks
from tokenshard.curation.matching import find_copies
from tokenshard.curation.signatures import Hashes


class Reason(IntEnum):
    """Why a document is dropped. If several reasons apply, the first one listed here is used."""

    WHERE = 0
    HELD_OUT = 1
    CONTAMINATED = 2
    EXACT_COPY = 3
    NEAR_COPY = 4
    LENGTH = 5


DROPPED = np.dtype([("doc", "<i4"), ("reason", "u1"), ("file", "<i4"), ("line", "<i8")])
"""A dropped document, by its number in its span, and the file and line of what it matched."""
Dropped = NDArray[np.void]


def dropped(docs: NDArray[np.intp], reason: object, file: object = 0, line: object = 0) -> Dropped:
    rows = np.empty(len(docs), DROPPED)
    rows["doc"], rows["reason"], rows["file"], rows["line"] = docs, reason, file, line
    return rows


class Candidates(NamedTuple):
    """The documents of a span that take part in matching."""

    file: int
    marks: Marks
    bits: NDArray[np.uint8]
    docs: int

    @classmethod
    def of(cls, file: int, marks: Marks, mask: NDArray[np.bool_]) -> "Candidates":
        return cls(file, marks, np.packbits(mask), int(mask.sum()))

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.bits, count=self.marks.docs).view(np.bool_)


def copies(
    spans: Sequence[Candidates], near: bool, memory: int, scratch: Path
) -> Iterator[Dropped]:
    """Yield, for each span, the documents that copy any candidate before them."""

    def keys(band: int | None) -> Iterator[Hashes]:
        return (span.marks.keys(band)[..., span.mask] for span in spans if span.docs)

    starts = np.cumsum([0, *(span.docs for span in spans)])
    files = np.array([span.file for span in spans])
    found = find_copies(keys, int(starts[-1]), near, memory * 3 // 4, scratch)
    lines = scratch_array(int(starts[-1]), memory // 4, scratch)
    for span, start in zip(spans, starts, strict=False):
        lines[start : start + span.docs] = span.marks.lines()[span.mask]
        docs, originals, is_near = found.among(start, start + span.docs)
        yield dropped(
            np.flatnonzero(span.mask)[docs],
            Reason.EXACT_COPY + is_near,
            files[np.searchsorted(starts, originals, "right") - 1],
            lines[originals],
        )
