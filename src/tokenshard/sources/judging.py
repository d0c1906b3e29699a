"""The tasks of curation, and the files in which they leave what is kept."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.curation import arrays
from tokenshard.curation.condition import no_such_field
from tokenshard.curation.contamination import SHORTEST_WORDS, ItemIndex
from tokenshard.curation.marks import Criteria, Marks
from tokenshard.curation.verdicts import Candidate, Matches, judge
from tokenshard.documents import Span, field_names
from tokenshard.documents.names import listed
from tokenshard.engine import storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError, changed_meanwhile, naming
from tokenshard.files import discard, fingerprint, write_bytes
from tokenshard.sources.chunks import Chunk, Excerpt, documents_of
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.units import plural

MATCHING_BYTES = 2**30
_SLOW_BYTES_PER_SECOND = 20e6
_SLOW_DOCS_PER_SECOND = 100e3
_INDEX_BYTES_A_BYTE = 10
"""An upper bound on index bytes per byte of text: a run costs 20, and a word is at least 2 long."""


def marks_of(folder: Path, chunk: Chunk, criteria: Criteria) -> Marks:
    return Marks(folder / "marks" / chunk.name, chunk.part(), chunk.span.docs, criteria)


def masked(chunk: Chunk, mask: NDArray[np.bool_], marks: Marks) -> Chunk:
    """Return a chunk of only these documents."""
    if mask.all():
        return chunk
    text_bytes = int(marks.lines_and_sizes()[1][mask].sum())
    span = replace(chunk.span, docs=int(mask.sum()), text_bytes=text_bytes)
    return replace(chunk, span=span, keep=np.packbits(mask).tobytes())


class KeptSpan(NamedTuple):
    span: Span
    """The span, whose counts cover only the documents that are kept."""
    keep: bytes | None
    dropped: int


@dataclass(frozen=True)
class Kept:
    """What curation keeps of one file."""

    sha256: str
    """The file's SHA-256 if every document is kept, and otherwise a hash of that and the mask."""
    spans: list[KeptSpan]
    held: int
    """How many of the leading kept documents are held out."""


def verdict_folder(parent: Path, scanned: ScannedFile) -> Path:
    return parent / fingerprint(scanned.file.key, [chunk.name for chunk in scanned.chunks])


def load_kept(folder: Path) -> Kept | None:
    return storage.load(folder / "kept.json", Kept)


@dataclass(frozen=True)
class CuratedFile(ScannedFile):
    """A file as if it held only the documents that are kept. Its scan describes those."""

    whole: ScannedFile
    kept: Kept
    folder: Path

    @classmethod
    def of(cls, file: SourceFile, whole: ScannedFile, kept: Kept, folder: Path) -> "CuratedFile":
        spans = [each.span for each in kept.spans if each.span.docs]
        scan = replace(whole.scan, sha256=kept.sha256, spans=spans)
        return cls(file, scan, whole.seekable, whole, kept, folder)

    @property
    def original(self) -> ScannedFile:
        return self.whole

    @cached_property
    def chunks(self) -> list[Chunk]:
        pairs = zip(self.whole.chunks, self.kept.spans, strict=True)
        return [
            replace(chunk, span=span, keep=keep) for chunk, (span, keep, _) in pairs if span.docs
        ]

    @cached_property
    def content(self) -> str:
        if self.scan.sha256 == self.whole.scan.sha256:
            return self.whole.content
        return fingerprint(self.whole.content, self.scan.sha256)

    def held_docs(self, held: dict[str, int]) -> int:
        return self.kept.held

    def numbers(self, stop: int) -> NDArray[np.int64]:
        found, first = [np.zeros(0, np.int64)], 0
        for chunk, (span, keep, _) in zip(self.whole.chunks, self.kept.spans, strict=True):
            if stop <= 0:
                break
            bits = np.ones(span.docs) if keep is None else np.unpackbits(np.frombuffer(keep, "u1"))
            found.append(first + np.flatnonzero(bits)[:stop])
            first, stop = first + chunk.span.docs, stop - span.docs
        return np.concatenate(found)

    def dropped(self, docs: int) -> Iterator[tuple[Chunk, NDArray[np.void], int]]:
        """Yield the documents dropped before the last of the first `docs` kept documents.

        If `docs` covers every kept document, all dropped documents count. Each item is an uncurated
        chunk, all its `DROPPED` rows, and the number of those rows that come before that point.
        """
        left = (
            int(self.numbers(docs).max(initial=0))
            if docs < self.scan.docs
            else self.whole.scan.docs
        )
        for number, chunk in enumerate(self.whole.chunks):
            if left > 0 and self.kept.spans[number].dropped:
                if (found := arrays.load(self.folder / f"{number}.npz", "dropped")) is None:
                    raise discard(self.folder / "kept.json")
                yield (
                    chunk,
                    found[0],
                    int(np.searchsorted(found[0]["doc"], min(left, chunk.span.docs))),
                )
            left -= chunk.span.docs


@dataclass(frozen=True)
class IndexItems(Plan):
    """Indexes the runs of words in the items of `decontaminate`."""

    rule, stage = "index_items", 2

    index: Path
    excerpts: list[Excerpt]

    @property
    def text_bytes(self) -> int:
        return documents_of(self.excerpts).text_bytes

    def resources(self) -> Reservation:
        return Reservation(self.text_bytes / 2e6, 2**30 + _INDEX_BYTES_A_BYTE * self.text_bytes)

    def run(self, ledger: Ledger, threads: int) -> None:
        index, ignored = ItemIndex.build(documents_of(self.excerpts).batches)
        lines = np.concatenate([[], *(rows.lines for rows in documents_of(self.excerpts).rows())])
        if ignored and ignored == len(lines):
            raise InputError(
                f"decontaminate: no item has {SHORTEST_WORDS} words, so nothing could be dropped.\n"
                "Name the field that holds the questions: {path: ..., text_field: question}."
            )
        if ignored:
            console.warn(
                f"decontaminate: {ignored:,} of {plural(len(lines), 'item')} have fewer than "
                f"{SHORTEST_WORDS} words, and are ignored."
            )
        arrays.save(
            places_path(self.index), {"lines": lines.astype(np.int64), "ignored": np.array(ignored)}
        )
        index.save(self.index)


def places_path(index: Path) -> Path:
    return index.with_suffix(".places.npz")


@dataclass(frozen=True)
class ExamineRange(Plan):
    """Reads each chunk once, to compute all the marks that it still lacks."""

    rule, stage = "examine", 3

    folder: Path
    criteria: Criteria
    chunks: list[Chunk]
    where: str
    """The blend file and entry, for messages."""

    @property
    def text_bytes(self) -> int:
        return sum(chunk.span.text_bytes for chunk in self.chunks)

    def resources(self) -> Reservation:
        index = self.criteria.items.stat().st_size if self.criteria.items else 0
        threads = 2 if {"bands", "items"} & self.criteria.kinds.keys() else 1
        return Reservation(self.text_bytes / _SLOW_BYTES_PER_SECOND, 2**31 + index, threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        progress = console.Progress(f"Examining {self.chunks[0].path.name}", self.text_bytes)
        with naming(self.where):
            for chunk in self.chunks:
                marks = marks_of(self.folder, chunk, self.criteria)
                if kinds := marks.missing():
                    marks.examine(kinds, threads, progress.advance)


class JudgedFile(NamedTuple):
    number: int
    """Its place in the order of the source's files."""
    file: SourceFile
    held: bytes


@dataclass(frozen=True)
class JudgeFiles(Plan):
    """Matches the files' marks, and saves what is kept of each file that has no verdict yet."""

    rule, stage = "judge", 4

    folder: Path
    verdicts: Path
    scratch: Path
    criteria: Criteria
    held_files: list[JudgedFile]
    """The source's files with held-out documents, which count as the earliest of any duplicates."""
    files: list[JudgedFile]
    docs: int
    fields_found: Path
    """A marker file that exists once every field of the condition has been seen in the source."""
    others: list[SourceFile]
    """Other files of the source, which are searched for a field before it is reported missing."""

    def resources(self) -> Reservation:
        return Reservation(
            self.docs / _SLOW_DOCS_PER_SECOND, 2**30 + MATCHING_BYTES + 2 * self.docs
        )

    def run(self, ledger: Ledger, threads: int) -> None:
        criteria, scans = self.criteria, dict[int, ScannedFile]()

        def candidate(judged: JudgedFile) -> Candidate:
            if (scanned := judged.file.scanned()) is None:
                raise changed_meanwhile()
            scans[judged.number] = scanned
            spans = [marks_of(self.folder, chunk, criteria) for chunk in scanned.chunks]
            return Candidate(judged.number, spans, judged.held)

        held, files = list(map(candidate, self.held_files)), list(map(candidate, self.files))
        with naming(self.files[0].file.where):
            if criteria.where and not self.fields_found.exists():
                self._check_fields([marks for file in files for marks in file.spans])
            matches = None
            if criteria.dedup != "none":
                near = criteria.dedup == "near"
                matches = Matches(held, files, near, MATCHING_BYTES, self.scratch)
            emptied = []
            for file in files:
                folder = verdict_folder(self.verdicts, scans[file.number])
                if load_kept(folder) is None:
                    kept = _save(folder, scans[file.number], file, matches)
                    if kept.spans and not any(each.span.docs for each in kept.spans):
                        emptied.append((scans[file.number].file, file.spans))
            if criteria.where:
                self._warn_of_absent_fields(emptied)

    def _warn_of_absent_fields(self, emptied: list[tuple[SourceFile, Sequence[Marks]]]) -> None:
        """Warn of files that were dropped entirely and lack a field, perhaps named differently."""
        lacking = defaultdict(list)
        for file, spans in emptied:
            found = {name for marks in spans for name in marks.fields()}
            if absent := set(self.criteria.condition.fields) - found:
                lacking[min(absent)].append(file.listed.name)
        for name, files in lacking.items():
            console.warn(
                f"where: nothing is kept of {listed(files, 3)}, where no document has the field "
                f"{name!r}. If it has another name there, write coalesce({name}, OTHER)."
            )

    def _check_fields(self, spans: list[Marks]) -> None:
        found: set[str] = set()
        absent = set(self.criteria.condition.fields)
        for marks in spans:
            if absent - found:
                found |= marks.fields()
        for file in [*(each.file for each in self.files), *self.others] if spans else ():
            if absent - found:
                found |= set(field_names(file.path, file.options.reading))
        if spans and absent - found:
            raise no_such_field(str(self.criteria.where), min(absent - found), found)
        if spans:
            write_bytes(self.fields_found, b"")


def _save(folder: Path, scanned: ScannedFile, file: Candidate, matches: Matches | None) -> Kept:
    digest, spans, held = hashlib.sha256(scanned.scan.sha256.encode()), [], 0
    for number, verdict in enumerate(judge(file, matches)):
        chunk = masked(scanned.chunks[number], verdict.keep, file.spans[number])
        spans.append(KeptSpan(chunk.span, chunk.keep, len(verdict.dropped)))
        digest.update(verdict.keep.tobytes())
        held += verdict.held
        if len(verdict.dropped):
            arrays.save(folder / f"{number}.npz", {"dropped": verdict.dropped})
    whole = all(each.keep is None for each in spans)
    sha256 = scanned.scan.sha256 if whole else digest.hexdigest()
    storage.save(folder / "kept.json", kept := Kept(sha256, spans, held))
    return kept
