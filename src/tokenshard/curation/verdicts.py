"""Decides, from their marks, which documents of a source are kept, and why the others are not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.arrays import scratch_array
from tokenshard.curation.marks import Marks
from tokenshard.curation.matching import find_copies
from tokenshard.curation.signatures import Hashes

Mask = NDArray[np.bool_]


class Reason(IntEnum):
    """Why a document is dropped. If several reasons apply, the first one listed here is used."""

    WHERE = 0
    CONTAMINATED = 1
    EXACT_COPY = 2
    NEAR_COPY = 3


DROPPED = np.dtype(
    [("doc", "<i4"), ("reason", "u1"), ("line", "<i8"), ("file", "<i4"), ("match", "<i8")]
)
"""A dropped document, by its number in its span. For a copy, `file` and `match` are the file and
line that it matched. For a contaminated one, `match` is the item."""


@dataclass(frozen=True)
class Candidate:
    """A file whose documents are to be judged, or compared with."""

    number: int
    spans: Sequence[Marks]
    held: bytes = b""
    """Packed bits that say which of its documents are held out. The rest are not."""

    def masks(self) -> Iterator[tuple[Marks, Mask, Mask]]:
        """Yield each span, with the documents that `where` chose and those that are held out."""
        bits, first = np.unpackbits(np.frombuffer(self.held, np.uint8)).view(np.bool_), 0
        for marks in self.spans:
            held = np.zeros(marks.docs, np.bool_)
            known = bits[first : first + marks.docs]
            held[: len(known)] = known
            yield marks, marks.chosen(), held
            first += marks.docs


class Verdict(NamedTuple):
    """Which documents of one span are kept, and which are dropped."""

    keep: Mask
    held: int
    """How many of those kept are held out. They come first in their file."""
    dropped: NDArray[np.void]


class _Run(NamedTuple):
    """The documents of a span that take part in matching."""

    file: int
    marks: Marks
    bits: NDArray[np.uint8]
    docs: int

    @property
    def mask(self) -> Mask:
        return np.unpackbits(self.bits, count=self.marks.docs).view(np.bool_)


class Matches:
    """The copies among a source's documents: first its held-out ones, then each file in turn."""

    def __init__(
        self,
        held: Iterable[Candidate],
        files: Iterable[Candidate],
        near: bool,
        memory: int,
        scratch: Path,
    ) -> None:
        runs: list[_Run] = []
        self._places: dict[tuple[int, int], int] = {}
        for candidates, is_held in ((held, True), (files, False)):
            for file in candidates:
                for span, (marks, chosen, held_out) in enumerate(file.masks()):
                    mask = chosen & (held_out == is_held)
                    self._places[file.number, span] = len(runs)
                    runs.append(_Run(file.number, marks, np.packbits(mask), int(mask.sum())))
        self._runs, self._starts = runs, np.cumsum([0, *(run.docs for run in runs)])
        self._files = np.array([run.file for run in runs])

        def keys(band: int | None) -> Iterator[Hashes]:
            return (run.marks.keys(band)[..., run.mask] for run in runs if run.docs)

        docs = int(self._starts[-1])
        self._copies = find_copies(keys, docs, near, memory * 3 // 4, scratch)
        self._lines = scratch_array(docs, memory // 4, scratch)
        for run, start in zip(runs, self._starts, strict=False):
            if run.docs:
                self._lines[start : start + run.docs] = run.marks.lines_and_sizes()[0][run.mask]

    def note(self, file: int, span: int, rows: NDArray[np.void], dropped: Mask) -> None:
        """Mark a span's copies in `dropped`, and in `rows`, which has a row for each document."""
        place = self._places[file, span]
        copies, originals, near = self._copies.among(*self._starts[place : place + 2])
        docs = np.flatnonzero(self._runs[place].mask)[copies]
        dropped[docs] = True
        rows["reason"][docs] = Reason.EXACT_COPY + near
        rows["file"][docs] = self._files[np.searchsorted(self._starts, originals, "right") - 1]
        rows["match"][docs] = self._lines[originals]


def judge(file: Candidate, matches: Matches | None) -> Iterator[Verdict]:
    """Judge each span of a file.

    A held-out document that `where` chose is never dropped. It is kept if only such documents come
    before it, as a source's own validation does, and otherwise passed over.
    """
    leading = True
    for span, (marks, chosen, held) in enumerate(file.masks()):
        rows, dropped = np.zeros(marks.docs, DROPPED), np.zeros(marks.docs, np.bool_)
        if matches:
            matches.note(file.number, span, rows, dropped)
        items, training = marks.items(), chosen & ~held
        contaminated = training & (items >= 0)
        rows["reason"][contaminated] = Reason.CONTAMINATED
        rows["match"][contaminated] = items[contaminated]
        dropped |= contaminated | ~chosen
        first = chosen & held & ~np.logical_or.accumulate(training) & leading
        leading &= not training.any()
        if dropped.any():
            rows["doc"], rows["line"] = np.arange(marks.docs), marks.lines_and_sizes()[0]
        yield Verdict(first | (training & ~dropped), int(first.sum()), rows[dropped])
