"""One pass over a file, which checks it, hashes it and cuts it into spans for later jobs."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenshard.documents.base import BLOCK_BYTES, Block, Parsed, Reading, TooLargeError, changed
from tokenshard.documents.batch import Batch
from tokenshard.documents.formats import detect, is_one_document
from tokenshard.documents.text import Text
from tokenshard.errors import InputError
from tokenshard.parallel import ordered_map
from tokenshard.units import plural

READER_VERSION = 2
"""Increase this whenever a change could make a file give different documents or spans."""
SPAN_BYTES = 256 * 2**20
LISTED_LINES = 20
"""How many of a file's skipped lines are remembered."""

Digest = Callable[[Batch], Any]
Record = Callable[[Any, Batch, NDArray[np.int64], int], None]


class Checksum:
    """A running checksum of documents, which does not depend on how they are batched."""

    def __init__(self) -> None:
        self._text, self._sizes = xxhash.xxh3_64(), xxhash.xxh3_64(seed=1)

    def add(self, batch: Batch) -> None:
        offsets = batch.offsets
        self._text.update(batch.text.data[offsets[0] : offsets[-1]])
        self._sizes.update((offsets[1:] - offsets[:-1]).data)

    @property
    def value(self) -> int:
        return self._text.intdigest() ^ self._sizes.intdigest()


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
    skipped_count: int = 0
    separators: int | None = None
    """How often `text_separator` occurs in the file, or None if it does not apply."""
    has_text: bool = False
    has_chats: bool = False

    def add(
        self, parsed: Parsed, path: Path, line: int, reading: Reading, listing: TextIO | None = None
    ) -> None:
        """Record the findings of a block that starts at `line`. Raise at an unskippable fault."""
        self.has_text |= parsed.batch.text_bytes > 0
        self.has_chats |= parsed.chats is not None
        if parsed.separators is not None:
            self.separators = (self.separators or 0) + parsed.separators
        for fault in parsed.faults:
            if not (reading.skip_bad and fault.skippable):
                raise fault.error(f"{path}:{line + fault.line}: {fault.cause}.\n{fault.remedy}")
            if len(self.skipped) < LISTED_LINES:
                self.skipped.append((line + fault.line, fault.cause))
            self.skipped_count += 1
            if listing:
                listing.write(f"{path}:{line + fault.line}: {fault.cause}\n")
        self.surrogates += parsed.surrogates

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


def check_findings(location: str, reading: Reading, found: Sequence[Findings]) -> None:
    """Raise for the faults that show only in all of a location's files together."""
    if not any(each.has_text for each in found):
        bad = next((f" (line {n}: {cause})" for each in found for n, cause in each.skipped), "")
        raise InputError(
            f"{location}: no document holds any text{bad}.\n"
            "Check the path, and that `text_field` names the field that holds the text."
        )
    if {each.separators for each in found} - {None} == {0}:
        ends = " (a lone CR ends no line)" if "\n" in (reading.text_separator or "") else ""
        raise InputError(
            f"{location}: the separator {reading.text_separator!r} occurs in no file{ends}.\n"
            "Correct `text_separator`, or leave it out to read each file as one document."
        )


def check_files(location: str, reading: Reading, paths: Sequence[Path]) -> None:
    """Apply `check_findings` to unscanned files, reading only until they are seen to pass."""
    reading = replace(reading, stream=True, longest=2 * BLOCK_BYTES, fields=())
    found = Findings()
    for path in paths:
        format_, line = detect(path, reading), 1
        if found.has_text and not isinstance(format_, Text):
            continue
        for block in format_.blocks(path, reading, 0, None, BLOCK_BYTES // 16):
            parsed = block.parse()
            try:
                found.add(parsed, path, line, reading)
            except TooLargeError:
                found.has_text = True
            line += parsed.lines
            if found.has_text and (found.separators or not reading.text_separator):
                return
            if found.has_text and parsed.separators is None:
                break
    check_findings(location, reading, [found])


@dataclass(kw_only=True)
class Scan(Findings):
    sha256: str
    size: int
    spans: list[Span]
    """The file's spans, each of which has at least one document."""
    checksum: int = 0
    """The checksum of all the file's documents, however they are cut into spans."""

    @property
    def docs(self) -> int:
        return sum(span.docs for span in self.spans)

    @property
    def text_bytes(self) -> int:
        return sum(span.text_bytes for span in self.spans)


def file_state(path: Path) -> tuple[int, int, int]:
    """Return the inode, size and mtime, which change when a file is written to or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Hasher:
    """Hashes a file on its own thread, a little ahead of the parser.

    So the disk is read once, and the parser does not wait for it.
    """

    _LEAD, _MOST_PENDING = 32 * BLOCK_BYTES, 64

    def __init__(self, file: BinaryIO, pool: ThreadPoolExecutor) -> None:
        self._file, self._pool = file, pool
        self._digest = hashlib.sha256()
        self._buffer = memoryview(bytearray(BLOCK_BYTES))
        self._pending: deque[Future[None]] = deque()
        self.advance(self._LEAD)

    def advance(self, size: int) -> None:
        self._pending.append(self._pool.submit(self._hash, size))
        if len(self._pending) > self._MOST_PENDING:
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


def _parse(digest: Digest | None, block: Block) -> tuple[Parsed, int, Any]:
    parsed = block.parse()
    return parsed, block.file_bytes, digest(parsed.batch) if digest and len(parsed.batch) else None


def scan_file(
    path: Path,
    reading: Reading,
    span_bytes: int = SPAN_BYTES,
    threads: int = 1,
    progress: Callable[[int], None] | None = None,
    listing: TextIO | None = None,
    digest: Digest | None = None,
    record: Record | None = None,
) -> Scan:
    """Parse and hash all of `path`, and cut it into spans.

    `progress` is called with the bytes read for each block, and skipped lines are written to
    `listing`. `digest` is called on the parsing threads with each batch that has documents.
    `record` is then called, in file order, with that result, the batch, each document's line, and
    the number of their span.

    A text file that is a single document over the size limit still gets a span, because training
    can stream it. The error comes only when that span is read as one document. It is never
    held whole, so it is neither digested nor recorded.
    """
    may_stream = not (reading.stream or reading.skip_bad) and is_one_document(path, reading)
    is_plain = may_stream and detect(path, reading).seekable
    if not (is_plain and path.stat().st_size > reading.longest):
        try:
            return _scan_file(path, reading, span_bytes, threads, progress, listing, digest, record)
        except TooLargeError:
            if not may_stream:
                raise
    found = _scan_file(path, replace(reading, stream=True), span_bytes, threads, progress, None)
    whole = Span(0, None, 1, found.checksum, 1, found.text_bytes)
    return replace(found, spans=[whole])


def _scan_file(
    path: Path,
    reading: Reading,
    span_bytes: int,
    threads: int,
    progress: Callable[[int], None] | None,
    listing: TextIO | None,
    digest: Digest | None = None,
    record: Record | None = None,
) -> Scan:
    before = file_state(path)
    size = path.stat().st_size
    block_bytes = min(BLOCK_BYTES, span_bytes // 4 + 1)
    blocks = detect(path, reading).blocks(path, reading, 0, None, block_bytes)
    found = Scan(sha256="", size=size, spans=[])
    span, line, filled = Span(0, None, 1, 0, 0, 0), 1, 0
    of_file = of_span = Checksum()
    with path.open("rb", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        hasher = _Hasher(file, pool)
        results = ordered_map(partial(_parse, digest), blocks, threads)
        for parsed, file_bytes, digested in results:
            found.add(parsed, path, line, reading, listing)
            hasher.advance(file_bytes)
            if progress:
                progress(file_bytes)
            batch = parsed.batch
            if record and digested is not None:
                record(digested, batch, line + parsed.line_numbers(), len(found.spans))
            line += parsed.lines
            filled += max(parsed.source_bytes, batch.text_bytes)
            for checksum in {of_file, of_span}:
                checksum.add(batch)
            span = replace(
                span,
                checksum=of_span.value,
                docs=span.docs + len(batch),
                text_bytes=span.text_bytes + batch.text_bytes,
            )
            if filled >= span_bytes and span.docs and parsed.end is not None:
                found.spans.append(replace(span, stop=parsed.end))
                span, filled, of_span = Span(parsed.end, None, line, 0, 0, 0), 0, Checksum()
        found.sha256, found.checksum = hasher.finish(size), of_file.value
    if span.docs:
        found.spans.append(span)
    elif found.spans:
        found.spans[-1] = replace(found.spans[-1], stop=None)
    if file_state(path) != before:
        raise changed(path)
    return found
