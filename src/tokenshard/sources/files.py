"""One file of a source: fetching it, scanning it, and the chunks in which it is encoded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, documents, hub
from tokenshard.documents import READER_VERSION, DocumentFile
from tokenshard.documents.formats import detect
from tokenshard.documents.spans import LISTED_LINES
from tokenshard.engine import receipts, storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError, naming
from tokenshard.files import discard, fingerprint, partial, sha256_file
from tokenshard.parallel import ordered_map
from tokenshard.sources.chunks import Chunk, Excerpt, ReadOptions
from tokenshard.units import format_size, plural

_DOWNLOADS_AT_ONCE = 8
_MOST_LISTED_LINES = 1000
SLOW_SCAN = 20e6
"""The bytes that a slow node scans in a second."""


@dataclass(frozen=True)
class _SavedScan:
    survey: documents.Scan
    """The scan. This field's name and the folder name `surveys` are part of the stored format."""
    seekable: bool = True


@dataclass(frozen=True)
class SourceFile:
    """A listed file, which may not be on this machine yet."""

    listed: DocumentFile
    options: ReadOptions
    cache: Path
    where: str = field(default="", compare=False)
    """The blend file and entry that name it, for messages."""
    curator: str = field(default="", compare=False)
    """The name of a `Curator`, if this object stands for only the documents that it keeps."""

    @cached_property
    def path(self) -> Path:
        if self.listed.local:
            return Path(self.listed.location)
        return documents.cached_path(self.listed, self.cache / "downloads")

    @cached_property
    def key(self) -> str:
        listed = self.listed
        place = listed.location if listed.local else self.path.parent.name
        state = place, listed.name, listed.size, listed.version
        curator = [self.curator] if self.curator else []
        return fingerprint(READER_VERSION, state, *self.options.identity(), *curator)

    @property
    def at_hand(self) -> bool:
        """Whether reading it needs no network."""
        return self.listed.local or (
            self.path.exists() and self.path.stat().st_size == self.listed.size
        )

    def fetch(self) -> None:
        if not self.at_hand:
            self.path.unlink(missing_ok=True)
            with naming(self.where):
                documents.fetch(self.listed, self.path)
            self._write_receipt()

    def _write_receipt(self) -> str:
        """Record and return the download's expected SHA-256.

        A bucket provides no hash, so its files are hashed as they arrived.
        """
        if remote := self.listed.hub_file:
            sha256 = remote.sha256 or hub.sha256_if_same(remote, self.path)
        else:
            sha256 = sha256_file(self.path)
        if sha256 is None:
            raise discard(self.path)
        receipts.write(self.path, sha256)
        return sha256

    def scanned(self) -> "ScannedFile | None":
        """Return the saved scan, if there is one. It stays valid when `range_size` changes."""
        saved = storage.load(self._scan_path, _SavedScan)
        return ScannedFile(self, saved.survey, saved.seekable) if saved else None

    def scan(self, span_bytes: int, threads: int, progress: console.Progress) -> None:
        """Hash and parse the whole file, and cut it into spans."""
        reading = self.options.reading
        expected = None if self.listed.local else receipts.read(self.path) or self._write_receipt()
        with naming(self.where), partial(self._skipped_path) as listing:
            with listing.open("w", encoding="utf-8", errors="backslashreplace") as skipped:
                found = documents.scan_file(
                    self.path, reading, span_bytes, threads, progress.advance, skipped
                )
            if expected not in (None, found.sha256):
                raise discard(self.path)
            if found.skipped:
                listing.replace(self._skipped_path)
            seekable = detect(self.path, reading).seekable
        for message in found.messages(self.listed.location, found.docs, self._skipped_path):
            console.warn(message)
        storage.save(self._scan_path, _SavedScan(found, seekable))

    @property
    def _skipped_path(self) -> Path:
        """The list of all the lines that `on_bad_doc: skip` left out."""
        return self.cache / "surveys" / f"{self.key}.skipped.txt"

    @property
    def _scan_path(self) -> Path:
        return self.cache / "surveys" / f"{self.key}.json"


@dataclass(frozen=True)
class ScannedFile:
    file: SourceFile
    scan: documents.Scan
    seekable: bool

    @cached_property
    def chunks(self) -> list[Chunk]:
        path = self.file.path.absolute() if self.file.listed.local else self.file.path
        sha256, options = self.scan.sha256, self.file.options
        return [Chunk(path, sha256, options, span, self.seekable) for span in self.scan.spans]

    @cached_property
    def content(self) -> str:
        """A hash that changes with the documents, but not with the file's name, mtime or spans."""
        return fingerprint(self.scan.sha256, self.scan.docs, self.scan.checksum)

    @property
    def original(self) -> "ScannedFile":
        """The file with all its documents, before any curation."""
        return self

    def numbers(self, stop: int) -> NDArray[np.int64]:
        """Return the index in the uncurated file of each of the first `stop` documents."""
        return np.arange(stop)

    def held_docs(self, held: dict[str, int]) -> int:
        """Return how many of its leading documents are held out, given an `order.Held`."""
        return held.get(self.scan.sha256, 0)

    def excerpts(self, first: int = 0, stop: int | None = None) -> Iterator[Excerpt]:
        """Yield the parts of its chunks that hold documents `first` to `stop`."""
        stop = self.scan.docs if stop is None else stop
        for chunk in self.chunks:
            if stop <= 0:
                return
            if first < chunk.span.docs:
                yield Excerpt(chunk, max(first, 0), min(stop, chunk.span.docs))
            first, stop = first - chunk.span.docs, stop - chunk.span.docs


def require_one_separator(files: Iterable[SourceFile]) -> None:
    """Raise if two entries split the same file with different separators.

    Documents are held out by their index in a file, so every entry must split it the same way.
    """
    first: dict[Path, SourceFile] = {}
    for file in files:
        other = first.setdefault(file.path.absolute(), file)
        if other.options.text_separator != file.options.text_separator:
            raise InputError(
                f"{file.listed.location}: {other.where or 'docs'} and {file.where or 'docs'} part "
                "this file differently.\nGive both the same `text_separator`."
            )


def describe_files(named: Sequence[tuple[str, ScannedFile]]) -> storage.Json:
    """Return what the manifest says of the files that were read, with a few skipped lines."""
    scans = [(name, scanned.original.scan) for name, scanned in named]
    files, room = [], _MOST_LISTED_LINES
    for name, scan in scans:
        lines = scan.skipped[: min(room, LISTED_LINES)]
        room -= len(lines)
        count = {"docs_skipped": scan.skipped_count} if scan.skipped else {}
        files.append(
            {"name": name, "sha256": scan.sha256, "docs": scan.docs, "skipped": lines, **count}
        )
    return {
        "files": files,
        "docs_skipped": sum(scan.skipped_count for _, scan in scans),
        "surrogates_replaced": sum(scan.surrogates for _, scan in scans),
    }


@dataclass(frozen=True)
class FetchFiles(Plan):
    rule = "fetch"

    files: list[SourceFile]

    def run(self, ledger: Ledger, threads: int) -> None:
        files = list({file.path: file for file in self.files if not file.at_hand}.values())
        size = sum(file.listed.size for file in files)
        hub.require_space(ledger.private, size)
        console.log(f"Fetching {plural(len(files), 'file')}, {format_size(size)}.")
        progress = console.Progress("Fetching", size)
        fetched = ordered_map(SourceFile.fetch, files, _DOWNLOADS_AT_ONCE)
        for file, _ in zip(files, fetched, strict=True):
            progress.advance(file.listed.size)


@dataclass(frozen=True)
class ScanFiles(Plan):
    rule, stage = "scan", 1

    files: list[SourceFile]
    span_bytes: int

    @property
    def size(self) -> int:
        return sum(file.listed.size for file in self.files)

    def resources(self) -> Reservation:
        return Reservation(self.size / SLOW_SCAN, threads=4 if self.size > 2**30 else 2)

    def run(self, ledger: Ledger, threads: int) -> None:
        """Scan the files. Each is hashed on its own thread, in addition to the parsing threads."""
        progress = console.Progress("Checking", self.size)
        at_once = max(min(threads // 2, len(self.files)), 1)

        def scan(file: SourceFile) -> None:
            if not file.scanned():
                file.scan(self.span_bytes, max(threads // at_once - 1, 1), progress)

        list(ordered_map(scan, self.files, at_once))
