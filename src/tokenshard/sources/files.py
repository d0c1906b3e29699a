"""One file of a source: fetching it, scanning it, and the chunks in which it is encoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, documents, hub
from tokenshard.documents import READER_VERSION, Batch, locations
from tokenshard.documents.base import changed
from tokenshard.documents.formats import detect
from tokenshard.documents.locations import DocumentFile
from tokenshard.documents.spans import LISTED_LINES
from tokenshard.engine import receipts, storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import naming
from tokenshard.files import discard, fingerprint, partial, sha256_file
from tokenshard.parallel import ordered_map
from tokenshard.sources.chunks import FACTS, Chunk, ChunkFile, Reader, Summary, facts_of, hashes_of
from tokenshard.units import format_size, plural

DOWNLOADS_AT_ONCE = 8
_MOST_LISTED_LINES = 1000
_USUAL_COMPRESSION = {".gz": 2.7, ".gzip": 2.7, ".zst": 2.8, ".zstd": 2.8, ".parquet": 1.7}
_USUAL_COMPRESSION |= {".xz": 3.5, ".bz2": 3.5}
SLOW_SCAN = 20e6
"""The bytes that a slow node scans in a second."""


class TextUser(Protocol):
    """Does something more with a file's text while it is scanned."""

    def work(self, batch: Batch) -> Any:
        """Work on a batch. Many threads may call this at once."""

    def take(self, span: int, batch: Batch, result: Any) -> None:
        """Take each result of `work` in turn, with the number of its span."""

    def end(self, scanned: "ScannedFile") -> None:
        """Finish, now that the file has proved sound."""


@dataclass(frozen=True)
class _SavedScan:
    scan: documents.Scan
    seekable: bool
    summaries: list[Summary]


@dataclass(frozen=True)
class SourceFile:
    """A listed file, which may not be on this machine yet."""

    listed: DocumentFile
    reader: Reader
    cache: Path
    place: str = field(default="", compare=False)
    """The blend file and entry that name it, for messages."""

    @cached_property
    def path(self) -> Path:
        if self.listed.local:
            return Path(self.listed.location)
        return locations.cached_path(self.listed, self.cache / "downloads")

    @cached_property
    def key(self) -> str:
        listed = self.listed
        place = listed.location if listed.local else self.path.parent.name
        state = listed.name, listed.size, listed.version
        return fingerprint(READER_VERSION, place, *state, self.reader.key)

    @property
    def at_hand(self) -> bool:
        """Whether reading it needs no network."""
        return self.listed.local or (
            self.path.exists() and self.path.stat().st_size == self.listed.size
        )

    def fetch(self) -> None:
        if not self.at_hand:
            self.path.unlink(missing_ok=True)
            with naming(self.place):
                locations.fetch(self.listed, self.path)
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
        found = saved and ScannedFile(self, saved.scan, saved.seekable, saved.summaries)
        return found if found and found.facts_path.exists() else None

    def scan(
        self,
        span_bytes: int,
        threads: int,
        progress: console.Progress,
        user: TextUser | None = None,
    ) -> None:
        """Hash and parse the whole file, cut it into spans, and record its documents' facts."""
        reading, listed = self.reader.reading, self.listed

        def digest(batch: Batch) -> tuple[Any, Any]:
            return hashes_of(batch), user and user.work(batch)

        def record(digested: Any, batch: Batch, lines: NDArray[np.int64], span: int) -> None:
            file.write(facts_of(digested[0], batch, lines).data)
            if user:
                user.take(span, batch, digested[1])

        expected = None if listed.local else receipts.read(self.path) or self._write_receipt()
        with (
            naming(self.place),
            partial(self._skipped_path) as listing,
            partial(self._scan_path) as facts,
        ):
            with (
                listing.open("w", encoding="utf-8", errors="backslashreplace") as skipped,
                facts.open("w+b") as file,
            ):
                found = documents.scan_file(
                    self.path,
                    reading,
                    span_bytes,
                    threads,
                    progress.advance,
                    skipped,
                    digest,
                    record,
                )
                if found.docs and not file.tell():  # One document, which is too large to hold.
                    row = int(found.sha256[:16], 16), found.text_bytes, 1
                    file.write(np.array([row], FACTS).tobytes())
                file.seek(0)
                stored = (file.read(span.docs * FACTS.itemsize) for span in found.spans)
                summaries = [Summary.of(np.frombuffer(data, FACTS)) for data in stored]
            if expected not in (None, found.sha256):
                raise discard(self.path)
            if listed.local and DocumentFile.of_path(self.path, "").version != listed.version:
                raise changed(self.path)
            if found.skipped:
                listing.replace(self._skipped_path)
            scanned = ScannedFile(self, found, detect(self.path, reading).seekable, summaries)
            facts.replace(scanned.facts_path)
            if user:
                user.end(scanned)
        for message in found.messages(listed.location, found.docs, self._skipped_path):
            console.warn(message)
        storage.save(self._scan_path, _SavedScan(found, scanned.seekable, summaries))

    @property
    def _skipped_path(self) -> Path:
        """The list of all the lines that `on_bad_doc: skip` left out."""
        return self.cache / "scans" / f"{self.key}.skipped.txt"

    @property
    def _scan_path(self) -> Path:
        return self.cache / "scans" / f"{self.key}.json"


@dataclass(frozen=True)
class ScannedFile:
    file: SourceFile
    scan: documents.Scan
    seekable: bool
    summaries: list[Summary]

    @cached_property
    def content(self) -> str:
        """A hash that changes with the documents, but not with the file's name, times or spans."""
        scan, meaning = self.scan, self.file.reader.meaning
        return fingerprint(READER_VERSION, scan.sha256, scan.docs, scan.checksum, meaning)

    @property
    def facts_path(self) -> Path:
        return self.file.cache / "scans" / f"{self.content}.facts"

    @cached_property
    def chunks(self) -> list[Chunk]:
        file, listed, spans = self.file, self.file.listed, self.scan.spans
        path, version = (
            (file.path.absolute(), listed.version) if listed.local else (file.path, None)
        )
        own = ChunkFile(
            path,
            listed.name,
            self.content,
            file.reader,
            self.seekable,
            self.facts_path,
            version,
            self.scan.has_chats,
        )
        firsts = accumulate((span.docs for span in spans), initial=0)
        return [
            Chunk(own, span, first, summary, span.docs, span.text_bytes)
            for span, first, summary in zip(spans, firsts, self.summaries, strict=False)
        ]


def stored_bytes(files: Iterable[SourceFile]) -> int:
    return sum(file.listed.size for file in files)


def usual_text_bytes(files: Sequence[SourceFile]) -> float:
    """Estimate the size of the text in these files, from their names and sizes."""
    suffixes = (PurePosixPath(file.listed.name.lower()).suffix for file in files)
    pairs = zip(files, suffixes, strict=True)
    return sum(file.listed.size * _USUAL_COMPRESSION.get(suffix, 1) for file, suffix in pairs)


def describe_files(named: Sequence[tuple[str, ScannedFile]]) -> storage.Json:
    """Return what the manifest says of the files that were read, with a few skipped lines."""
    scans = [(name, scanned.scan) for name, scanned in named]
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
    rule = only_after = "fetch"

    files: list[SourceFile]
    space: int
    """The bytes of these files, and of those that will be fetched after them."""
    stage: int = 0

    def run(self, ledger: Ledger, threads: int) -> None:
        files = list({file.path: file for file in self.files if not file.at_hand}.values())
        size = stored_bytes(files)
        hub.require_space(ledger.private, self.space - stored_bytes(self.files) + size)
        console.log(f"Fetching {plural(len(files), 'file')}, {format_size(size)}.")
        progress = console.Progress("Fetching", size)
        fetched = ordered_map(SourceFile.fetch, files, DOWNLOADS_AT_ONCE)
        for file, _ in zip(files, fetched, strict=True):
            progress.advance(file.listed.size)


@dataclass(frozen=True)
class ScanFiles(Plan):
    rule, only_after = "scan", FetchFiles.rule

    files: list[SourceFile]
    span_bytes: int
    threads: int = 1
    stage: int = 1

    @property
    def size(self) -> int:
        return stored_bytes(self.files)

    def resources(self) -> Reservation:
        return Reservation(self.size / SLOW_SCAN, threads=self.threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        """Scan the files. Each is hashed on its own thread, in addition to the parsing threads."""
        progress = console.Progress("Checking", self.size)
        at_once = max(min(threads // 2, len(self.files)), 1)

        def scan(file: SourceFile) -> None:
            if not file.scanned():
                file.scan(self.span_bytes, max(threads // at_once - 1, 1), progress)

        list(ordered_map(scan, self.files, at_once))
