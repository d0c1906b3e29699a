"""One pass over a file, which checks it, hashes it and cuts it into spans for later jobs."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, TextIO

from tokenshard.documents import _checksum
from tokenshard.documents.base import BLOCK_BYTES, Block, Parsed, Reading, TooLargeError, changed
from tokenshard.documents.formats import detect, is_one_document
from tokenshard.parallel import ordered_map
from tokenshard.units import format_size, plural

READER_VERSION = 1
"""Increase this whenever a change could make a file give different documents or spans."""
SPAN_BYTES = 256 * 2**20
LISTED_LINES = 20
"""How many of a file's skipped lines are remembered."""


@dataclass(frozen=True)
class Span:
    """A run of whole documents in one file. It holds no path, so the file can be moved."""

    start: int
    stop: int | None
    """`start` and `stop` are positions in the format's own unit. None means the end of the file."""
    line: int
    """The number of the line at `start`, from 1."""
    checksum: int
    """The checksum of all the documents from `start` to `stop`, even in a slice."""
    docs: int
    text_bytes: int
    """The size of the text. For a slice, it is estimated from its share of the documents."""
    first: int = 0
    """How many documents after `start` are left out."""

    def slice(self, first_doc: int, stop_doc: int | None = None) -> "Span":
        kept = range(self.docs)[first_doc:stop_doc]
        text_bytes = self.text_bytes * len(kept) // max(self.docs, 1)
        return replace(self, first=self.first + kept.start, docs=len(kept), text_bytes=text_bytes)


@dataclass
class Findings:
    """What reading a file had to leave out or replace."""

    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The first lines that were left out, each with its cause."""
    surrogates: int = 0
    more_skipped: int = 0
    warning: str | None = None

    @property
    def skipped_count(self) -> int:
        return len(self.skipped) + self.more_skipped

    def add(
        self, parsed: Parsed, path: Path, line: int, reading: Reading, listing: TextIO | None = None
    ) -> None:
        """Record the findings of a block that starts at `line`. Raise at an unskippable fault."""
        for fault in parsed.faults:
            if not (reading.skip_bad and fault.skippable):
                raise fault.error(f"{path}:{line + fault.line}: {fault.cause}.\n{fault.remedy}")
            if len(self.skipped) < LISTED_LINES:
                self.skipped.append((line + fault.line, fault.cause))
            else:
                self.more_skipped += 1
            if listing:
                listing.write(f"{path}:{line + fault.line}: {fault.cause}\n")
        self.surrogates += parsed.surrogates
        self.warning = self.warning or parsed.warning

    def messages(self, path: Path | str, docs: int, listing: Path | None = None) -> Iterator[str]:
        """Yield the warnings about a file that gave `docs` documents."""
        if count := self.skipped_count:
            (line, cause), total = self.skipped[0], count + docs
            share = f"{count / total:.1%}" if 1000 * count >= total else "under 0.1%"
            rest = f" All are listed in {listing}." if listing and count > 1 else ""
            yield (
                f"{path}:{line}: skipped: {cause}. "
                f"This file loses {count:,} of {plural(total, 'document')} ({share}).{rest}"
            )
            if count > docs:
                yield f"{path}: over half of it is bad. Check `text_field` and the file's format."
        if self.surrogates:
            yield f"{path}: lone surrogate escapes replaced with U+FFFD: {self.surrogates:,}."
        if self.warning:
            yield f"{path}: {self.warning}."
        if not docs:
            yield f"{path}: the file holds no documents."


@dataclass(kw_only=True)
class Scan(Findings):
    sha256: str
    size: int
    spans: list[Span]
    """The file's spans, each of which has at least one document."""

    @property
    def docs(self) -> int:
        return sum(span.docs for span in self.spans)

    @property
    def text_bytes(self) -> int:
        return sum(span.text_bytes for span in self.spans)

    @property
    def checksum(self) -> int:
        """The checksum of all the file's documents, however they are cut into spans."""
        total = 0
        for span in self.spans:
            total = _checksum.extend(total, span.checksum, span.docs)
        return total


def file_state(path: Path) -> tuple[int, int, int]:
    """Return the inode, size and mtime, which change when a file is written to or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Hasher:
    """Hashes a file on its own thread, so close behind the parser that the disk is read once."""

    _LAG = 64

    def __init__(self, file: BinaryIO, pool: ThreadPoolExecutor) -> None:
        self._file, self._pool = file, pool
        self._digest = hashlib.sha256()
        self._buffer = memoryview(bytearray(BLOCK_BYTES))
        self._pending: deque[Future[None]] = deque()

    def advance(self, size: int) -> None:
        self._pending.append(self._pool.submit(self._hash, size))
        if len(self._pending) > self._LAG:
            self._pending.popleft().result()

    def finish(self, file_size: int) -> str:
        for future in self._pending:
            future.result()
        self._hash(file_size)
        return self._digest.hexdigest()

    def _hash(self, size: int) -> None:
        while size and (count := self._file.readinto(self._buffer[:size])):  # type: ignore[attr-defined]
            self._digest.update(self._buffer[:count])
            size -= count


def _parse(block: Block) -> tuple[Parsed, int, int]:
    parsed = block.parse()
    return parsed, _checksum.checksum(parsed.batch.text, parsed.batch.offsets), block.file_bytes


def scan_file(
    path: Path,
    reading: Reading,
    span_bytes: int = SPAN_BYTES,
    threads: int = 1,
    progress: Callable[[int], None] | None = None,
    listing: TextIO | None = None,
) -> Scan:
    """Parse and hash all of `path`, and cut it into spans.

    `progress` is called with the bytes read for each block, and skipped lines are written to
    `listing`.

    A text file that is a single document over the size limit still gets a span, because training
    can stream it. The error comes only when that span is read as one document.
    """
    may_stream = not (reading.stream or reading.skip_bad) and is_one_document(path, reading)
    is_plain = may_stream and detect(path, reading).seekable
    if not (is_plain and path.stat().st_size > reading.longest):
        try:
            return _scan_file(path, reading, span_bytes, threads, progress, listing)
        except TooLargeError:
            if not may_stream:
                raise
    found = _scan_file(path, replace(reading, stream=True), span_bytes, threads, progress, None)
    warning = (
        f"at {format_size(found.text_bytes)}, this one document can be trained on but not encoded. "
        'To encode it, part it with `text_separator`, such as "\\n" or "\\n\\n"'
    )
    whole = Span(0, None, 1, found.checksum, 1, found.text_bytes)
    return replace(found, spans=[whole], warning=warning)


def _scan_file(
    path: Path,
    reading: Reading,
    span_bytes: int,
    threads: int,
    progress: Callable[[int], None] | None,
    listing: TextIO | None,
) -> Scan:
    before = file_state(path)
    size = path.stat().st_size
    block_bytes = min(BLOCK_BYTES, span_bytes // 4 + 1)
    blocks = detect(path, reading).blocks(path, reading, 0, None, block_bytes)
    found = Scan(sha256="", size=size, spans=[])
    span, line, filled = Span(0, None, 1, 0, 0, 0), 1, 0
    with path.open("rb", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        hasher = _Hasher(file, pool)
        for parsed, checksum, file_bytes in ordered_map(_parse, blocks, threads):
            found.add(parsed, path, line, reading, listing)
            hasher.advance(file_bytes)
            if progress:
                progress(file_bytes)
            batch = parsed.batch
            line += parsed.lines
            filled += max(parsed.source_bytes, batch.text_bytes)
            span = replace(
                span,
                checksum=_checksum.extend(span.checksum, checksum, len(batch)),
                docs=span.docs + len(batch),
                text_bytes=span.text_bytes + batch.text_bytes,
            )
            if filled >= span_bytes and span.docs and parsed.end is not None:
                found.spans.append(replace(span, stop=parsed.end))
                span, filled = Span(parsed.end, None, line, 0, 0, 0), 0
        found.sha256 = hasher.finish(size)
    if span.docs:
        found.spans.append(span)
    elif found.spans:
        found.spans[-1] = replace(found.spans[-1], stop=None)
    if file_state(path) != before:
        raise changed(path)
    return found
