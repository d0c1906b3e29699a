"""Documents from many files, parsed and worked on by a pool of threads."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, startup
from tokenshard.documents import columns
from tokenshard.documents.base import (
    BLOCK_BYTES,
    EMPTY,
    MAX_DOCUMENT_BYTES,
    Block,
    Parsed,
    Reading,
    changed,
)
from tokenshard.documents.batch import Batch
from tokenshard.documents.formats import detect, is_one_document
from tokenshard.documents.spans import Checksum, Findings, Span, file_state
from tokenshard.parallel import ordered_map

T = TypeVar("T")
_ALL = 2**62


class Part(NamedTuple):
    path: Path
    span: Span | None
    """The span to read, or None to read the whole of a file that was not scanned."""
    reading: Reading
    keep: bytes | None = None
    """A packed bit mask over all the documents between the span's positions.

    Only documents whose bit is set are read, and the span's counts cover only those.
    """


class Rows(NamedTuple):
    """Consecutive documents of one file, with what else is known of each."""

    batch: Batch
    part: Part
    lines: NDArray[np.int64]
    """The line or row where each document starts, from 1, counting blank and skipped lines."""
    fields: Any
    """See `Parsed.fields`."""
    chats: NDArray[np.object_] | None = None
    """See `Parsed.chats`."""

    @property
    def is_chat(self) -> NDArray[np.bool_]:
        return (
            np.zeros(len(self.batch), np.bool_) if self.chats is None else self.chats.astype(bool)
        )

    @classmethod
    def of(cls, parsed: Parsed, part: Part, line: int) -> "Rows":
        """Return the documents of a block that starts at `line`."""
        return cls(parsed.batch, part, line + parsed.line_numbers(), parsed.fields, parsed.chats)

    def slice(self, start: int, stop: int) -> "Rows":
        fields = None if self.fields is None else self.fields.slice(start, stop - start)
        chats = None if self.chats is None else self.chats[start:stop]
        return Rows(self.batch.slice(start, stop), self.part, self.lines[start:stop], fields, chats)

    def select(self, mask: NDArray[np.bool_]) -> "Rows":
        fields = None if self.fields is None else columns.select(self.fields, mask)
        chats = None if self.chats is None else self.chats[mask]
        return Rows(self.batch.select(mask), self.part, self.lines[mask], fields, chats)


@dataclass
class _Window:
    """Skips `skip` documents, and then passes `docs` of them."""

    skip: int = 0
    docs: int = _ALL

    def cut(self, rows: Rows) -> Rows:
        first = min(self.skip, len(rows.batch))
        rows = rows.slice(first, min(len(rows.batch), first + self.docs))
        self.skip -= first
        self.docs -= len(rows.batch)
        return rows


class Documents:
    """A sequence of documents that can be read any number of times."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self.findings: dict[Path, Findings] = {}
        """The findings of each unscanned file, recorded and warned about when it is first read."""
        self.limit = _ALL
        """The most documents that are read."""

    @classmethod
    def whole(cls, paths: Iterable[Path], reading: Reading | None = None) -> "Documents":
        return cls([Part(path, None, reading or Reading()) for path in paths])

    @property
    def docs(self) -> int:
        """The number of documents in the parts that were scanned."""
        return min(sum(part.span.docs for part in self.parts if part.span), self.limit)

    @property
    def size(self) -> int:
        """About the bytes that `map` reports as progress: text if scanned, else file sizes."""
        return sum(p.span.text_bytes if p.span else p.path.stat().st_size for p in self.parts)

    def head(self, docs: int | None) -> "Documents":
        """Return the first `docs` documents, or all of them for None."""
        result = copy(self)
        result.limit = self.limit if docs is None else min(self.limit, docs)
        return result

    def refusing(self, longest: int) -> "Documents":
        """Return the same documents, with a limit of `longest` bytes on a line or row.

        A longer line raises `TooLargeError` before it is held in memory. A thread then holds at
        most twice `longest`, or 8 MiB, plus one `decoder_bytes`. Parquet is an exception: it must
        decode a long row before it can refuse it.
        """
        longest = min(max(longest, 2 * BLOCK_BYTES), MAX_DOCUMENT_BYTES)
        result = copy(self)
        result.parts = [p._replace(reading=replace(p.reading, longest=longest)) for p in self.parts]
        return result

    def decoder_bytes(self) -> int:
        """Return the most memory that any one file's decoder needs. This imports the decoders."""
        files = {part.path: part.reading for part in self.parts}
        return max(
            (detect(path, r).decoder_bytes(path, r) for path, r in files.items()),
            default=0,
        )

    def map(
        self,
        work: Callable[[Batch], T],
        threads: int = 1,
        progress: Callable[[int], None] | None = None,
    ) -> Iterator[T]:
        """Yield `work(batch)` for each batch, in order.

        No batch is empty, and `work` may keep its batch. A span is checked against its scan only
        after all of it is read, so do not install any output before this iterator ends.
        """
        return self.map_rows(lambda rows: work(rows.batch), threads, progress)

    def map_rows(
        self,
        work: Callable[[Rows], T],
        threads: int = 1,
        progress: Callable[[int], None] | None = None,
    ) -> Iterator[T]:
        """Like `map`, but `work` also gets the documents' file, lines and fields."""
        startup.keep_freed_memory()
        reader = _Pass(self.limit, self.findings)

        def run(turn: _Turn) -> tuple[list[T], int]:
            pieces = _pieces(rows) if (rows := reader.read(turn)) else []
            text_bytes = sum(piece.batch.text_bytes for piece in pieces)
            done = text_bytes if turn.cursor.part.span else turn.block.file_bytes
            return [work(piece) for piece in pieces], done

        for results, done in ordered_map(run, reader.turns(self.parts), threads):
            yield from results
            if progress:
                progress(done)

    def batches(self) -> Iterator[Batch]:
        return self.map(lambda batch: batch)

    def rows(self) -> Iterator[Rows]:
        return self.map_rows(lambda rows: rows)

    def texts(self) -> Iterator[str]:
        for batch in self.batches():
            yield from batch.texts()


def _pieces(rows: Rows) -> list[Rows]:
    """Cut a batch that is much larger than a block, as a Parquet row group may be."""
    batch = rows.batch
    if batch.text_bytes <= 2 * BLOCK_BYTES:
        return [rows] if len(batch) else []
    marks = np.arange(batch.offsets[0], batch.offsets[-1], BLOCK_BYTES)
    cuts = sorted({*np.searchsorted(batch.offsets, marks).tolist(), len(batch)})
    return [rows.slice(start, stop) for start, stop in pairwise(cuts)]


@dataclass
class _Cursor:
    """How far one part has been read."""

    part: Part
    state: tuple[int, ...]
    window: _Window
    line: int
    docs: int = 0
    checksum: Checksum = field(default_factory=Checksum)
    findings: Findings = field(default_factory=Findings)


class _Turn(NamedTuple):
    cursor: _Cursor
    block: Block
    previous: threading.Event
    done: threading.Event


_END = Block(lambda: Parsed(EMPTY, 0), 0)
"""The sentinel block that follows each part's last block."""


class _Pass:
    """One pass over the documents.

    Blocks are parsed in parallel. Which documents a block gives, and their line numbers, depend on
    the blocks before it, so each thread then waits its turn to do that brief book-keeping.
    """

    def __init__(self, limit: int, findings: dict[Path, Findings]) -> None:
        self._window, self._findings = _Window(docs=limit), findings
        self._last: _Cursor | None = None  # The part in which the limit was reached.
        self._failed = False

    def turns(self, parts: Iterable[Part]) -> Iterator[_Turn]:
        previous = threading.Event()
        previous.set()
        for cursor, block in self._blocks(parts):
            done = threading.Event()
            yield _Turn(cursor, block, previous, done)
            previous = done

    def _blocks(self, parts: Iterable[Part]) -> Iterator[tuple[_Cursor, Block]]:
        for part in parts:
            if self._last:
                return
            path, span, reading, _ = part
            window = _Window(span.first, span.docs) if span else _Window()
            cursor = _Cursor(part, (), window, span.line if span else 1)
            start, stop = (span.start, span.stop) if span else (0, None)
            try:
                cursor.state = file_state(path)
                format_ = detect(path, reading)
                for block in format_.blocks(path, reading, start, stop, BLOCK_BYTES):
                    if self._last and not (span and cursor is self._last):
                        break  # A span is still read to its end, to verify its checksum.
                    yield cursor, block
            # Raise it in block order, so that the error reported does not depend on thread timing.
            except Exception as error:
                yield cursor, Block(partial(_raise, error), 0)
            yield cursor, _END

    def read(self, turn: _Turn) -> Rows | None:
        outcome: Parsed | Exception
        try:
            try:
                outcome = turn.block.parse()
            except Exception as error:
                outcome = error
            turn.previous.wait()
            if self._failed or not self._wanted(turn):
                return None
            self._failed = True  # Until this block proves sound.
            if isinstance(outcome, Exception):
                raise outcome
            rows = None
            if turn.block is _END:
                self._finish(turn.cursor)
            else:
                rows = self._take(turn.cursor, outcome)
            self._failed = False
            return rows
        finally:
            turn.done.set()

    def _wanted(self, turn: _Turn) -> bool:
        if self._last is None:
            return True
        return turn.cursor is self._last and (turn.block is _END or bool(turn.cursor.part.span))

    def _take(self, cursor: _Cursor, parsed: Parsed) -> Rows:
        path, span, reading, keep = cursor.part
        if parsed.faults and file_state(path) != cursor.state:
            raise changed(path)
        unexpected = span and not reading.skip_bad and any(f.skippable for f in parsed.faults)
        if unexpected and not is_one_document(path, reading):
            # The scan would have failed on any fault but an oversized text file.
            raise changed(path)
        cursor.findings.add(parsed, path, cursor.line, reading)
        rows = Rows.of(parsed, cursor.part, cursor.line)
        if keep is not None:
            byte, bit = divmod(cursor.docs, 8)
            bits = np.frombuffer(keep[byte : byte + len(rows.batch) // 8 + 2], np.uint8)
            rows = rows.select(np.unpackbits(bits, count=bit + len(rows.batch))[bit:].view(bool))
        cursor.line += parsed.lines
        cursor.docs += len(parsed.batch)
        if span:
            cursor.checksum.add(parsed.batch)
        rows = self._window.cut(cursor.window.cut(rows))
        if not self._window.docs:
            self._last = cursor
        return rows

    def _finish(self, cursor: _Cursor) -> None:
        path, span, *_ = cursor.part
        if span:
            if cursor.checksum.value != span.checksum:
                raise changed(path)
        elif file_state(path) != cursor.state:
            raise changed(path)
        # If they are equal, an earlier pass has already warned.
        elif self._findings.get(path) != cursor.findings:
            for message in cursor.findings.messages(path, cursor.docs):
                console.warn(message)
                self._findings[path] = cursor.findings


def _raise(error: Exception) -> Parsed:
    raise error
