"""The tasks of curation."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.curation import arrays
from tokenshard.curation.contamination import SHORTEST_WORDS, ItemIndex
from tokenshard.curation.marks import Criteria, Marks
from tokenshard.curation.verdicts import Candidates, Dropped, copies
from tokenshard.documents.base import changed
from tokenshard.documents.locations import DocumentFile
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError, changed_meanwhile, naming
from tokenshard.ops import Op
from tokenshard.sources.chunks import Chunk, Mask, documents_of
from tokenshard.sources.files import SourceFile
from tokenshard.units import plural

MATCHING_BYTES = 2**30
_SLOW_BYTES_PER_SECOND = 20e6
_SLOW_DOCS_PER_SECOND = 100e3
_INDEX_BYTES_A_BYTE = 10
"""An upper bound on index bytes per byte of text: a run costs 20, and a word is at least 2 long."""


@dataclass(frozen=True)
class _WatchedMarks(Marks):
    """Marks that are saved only if the file is as it was scanned.

    A span's checksum covers its text, but not the other fields that a condition reads.
    """

    version: str | None

    def examine(
        self, kinds: list[str], threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> None:
        def watch(size: int) -> None:
            if self.version not in (None, DocumentFile.of_path(self.part.path, "").version):
                raise changed(self.part.path)
            if progress:
                progress(size)

        super().examine(kinds, threads, watch)


def marks_of(folder: Path, chunk: Chunk, criteria: Criteria) -> Marks:
    """Return the marks of all the documents of a chunk's span."""
    whole = chunk.whole
    stem = folder / "marks" / whole.name
    return _WatchedMarks(stem, whole.part(), whole.docs, criteria, chunk.file.version)


def copies_path(folder: Path, chunk: Chunk) -> Path:
    return folder / f"{chunk.first}-{chunk.span.docs}.npz"


@dataclass(frozen=True)
class IndexItems(Plan):
    """Indexes the runs of words in the items of `decontaminate`."""

    rule, stage = "index_items", 2

    index: Path
    chunks: list[Chunk]

    def resources(self) -> Reservation:
        size = sum(chunk.text_bytes for chunk in self.chunks)
        return Reservation(size / 2e6, 2**30 + _INDEX_BYTES_A_BYTE * size)

    def run(self, ledger: Ledger, threads: int) -> None:
        index, ignored = ItemIndex.build(documents_of(self.chunks).batches)
        if ignored == (items := sum(chunk.docs for chunk in self.chunks)):
            raise InputError(
                f"decontaminate: no item has {SHORTEST_WORDS} words, so nothing could be dropped.\n"
                "Name the field that holds the questions: {path: ..., text_field: question}."
            )
        if ignored:
            console.warn(
                f"decontaminate: {ignored:,} of {plural(items, 'item')} have fewer than "
                f"{SHORTEST_WORDS} words, and are ignored."
            )
        arrays.save(ignored_path(self.index), {"ignored": np.array(ignored)})
        index.save(self.index)


def ignored_path(index: Path) -> Path:
    return index.with_suffix(".ignored.npz")


@dataclass(frozen=True)
class ExamineRange(Plan):
    """Reads each chunk once, to compute all the marks that it still lacks."""

    rule, stage = "examine", 3

    folder: Path
    criteria: Criteria
    chunks: list[Chunk]
    place: str
    """The blend file and entry, for messages."""
    others: tuple[Criteria, ...] = ()
    """The conditions of the other views that `dedup` holds across."""

    @property
    def text_bytes(self) -> int:
        return sum(chunk.text_bytes for chunk in self.chunks) * (1 + len(self.others))

    def resources(self) -> Reservation:
        index = self.criteria.items.stat().st_size if self.criteria.items else 0
        threads = 2 if {"bands", "items"} & self.criteria.kinds.keys() else 1
        return Reservation(self.text_bytes / _SLOW_BYTES_PER_SECOND, 2**31 + index, threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        progress = console.Progress(f"Examining {self.chunks[0].file.path.name}", self.text_bytes)
        with naming(self.place):
            for criteria, chunk in product([self.criteria, *self.others], self.chunks):
                marks = marks_of(self.folder, chunk, criteria)
                if kinds := marks.missing():
                    marks.examine(kinds, threads, progress.advance)


class Stage(NamedTuple):
    """What some views choose of some leading files. It comes before what later stages add."""

    views: tuple[tuple[Op, ...], ...]
    """The operations of each view."""
    files: int | None = None
    """How many files, or None for all."""


@dataclass(frozen=True)
class JudgeFiles(Plan):
    """Matches the marks of a source's leading files, and saves which documents are copies."""

    rule, stage = "judge", 4

    folder: Path
    scratch: Path
    criteria: Criteria
    earliest: list[tuple[int, Chunk]]
    """The documents of `dedup_against` and of the hold-out, with their files' numbers."""
    stages: list[Stage]
    least_file: int
    """A copy counts only if the number of its original's file is at least this."""
    files: list[tuple[SourceFile, Path]]
    """Each file in turn, with the folder for its verdicts."""
    docs: int

    def resources(self) -> Reservation:
        return Reservation(
            self.docs / _SLOW_DOCS_PER_SECOND, 2**30 + MATCHING_BYTES + 2 * self.docs
        )

    def run(self, ledger: Ledger, threads: int) -> None:
        def candidates(number: int, chunk: Chunk, mask: Mask) -> Candidates:
            return Candidates.of(number, marks_of(self.folder, chunk, self.criteria), mask)

        spans = [candidates(number, chunk, chunk.mask) for number, chunk in self.earliest]
        paths, before = list[Path](), Stage((), 0)
        for stage in self.stages:
            for number, (file, verdicts) in enumerate(self.files[: stage.files]):
                if (scanned := file.scanned()) is None:
                    raise changed_meanwhile()
                for chunk in scanned.chunks:
                    mask = self._chosen(stage, chunk)
                    if number < (before.files or 0):
                        mask &= ~self._chosen(before, chunk)
                    spans.append(candidates(number, chunk, mask))
                    paths.append(copies_path(verdicts, chunk))
            before = stage
        found = copies(spans, self.criteria.dedup == "near", MATCHING_BYTES, self.scratch)
        lasts, waiting = {path: n for n, path in enumerate(paths)}, dict[Path, list[Dropped]]()
        for n, rows in enumerate(islice(found, len(self.earliest), None)):
            waiting.setdefault(path := paths[n], []).append(rows[rows["file"] >= self.least_file])
            if n == lasts[path] and (own := waiting.pop(path)) and not path.exists():
                arrays.save(path, {"copies": np.concatenate(own)})

    def _chosen(self, stage: Stage, chunk: Chunk) -> Mask:
        masks = [marks_of(self.folder, chunk, Criteria(ops)).chosen() for ops in stage.views]
        chosen: Mask = np.logical_or.reduce(masks)
        return chosen
