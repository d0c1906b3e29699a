"""Cutting a file's content into blocks of whole documents.

Positions are byte offsets in the decompressed content.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import (
    EMPTY,
    MAX_DOCUMENT_BYTES,
    Block,
    Format,
    Parsed,
    Reading,
    too_large,
)
from tokenshard.documents.compression import (
    WIDE_MARKS,
    Compression,
    ContentError,
    as_utf8,
    unpacked,
    window_bytes,
)


class Content:
    """A forward-only reader of a file. `held` buffers the bytes read ahead from `position`."""

    def __init__(self, path: Path, compression: Compression | None) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._may_seek = not (compression or self._file.peek(4).startswith(tuple(WIDE_MARKS)))
        pieces = unpacked(self._file, compression)
        self._pieces = pieces if self._may_seek else as_utf8(pieces)
        self._reported = self.position = 0
        self.held = bytearray()
        self.error: ContentError | None = None

    def fill(self, size: int) -> bool:
        """Read until `size` bytes are held. Return False if the file ends, or fails, first."""
        try:
            while len(self.held) < size:
                self.held += next(self._pieces)
        except StopIteration:
            return False
        except ContentError as error:
            self.error = error
            return False
        return True

    def take(self, size: int) -> bytearray:
        taken, self.held = self.held, self.held[size:]
        del taken[size:]
        self.position += len(taken)
        return taken

    def skip_to(self, position: int) -> None:
        if self._may_seek and position > self.position + len(self.held):
            self.position, self.held = self._file.seek(position), bytearray()
        while self.position < position and self.fill(1):
            self.take(position - self.position)
        if position:
            self.progress()

    def progress(self) -> int:
        """Return how many bytes of the file itself were read since the last call."""
        before, self._reported = self._reported, self._file.tell()
        return self._reported - before


class _Parked:
    """Archives that were left at the end of a span, so that a later span can resume from there."""

    _MOST_BYTES = 256 * 2**20
    _LEAST_BYTES = 4 * 2**20
    """Each archive counts as at least this size, which bounds the number of open files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._contents: dict[object, tuple[Content, int]] = {}

    def take(self, key: object, alone: bool) -> Content | None:
        """Remove and return an archive. If it must be `alone` in memory, close the others."""
        with self._lock:
            content, _ = self._contents.pop(key, (None, 0))
            if alone:
                self._contents.clear()
            return content

    def put(self, key: object, content: Content, decoder_bytes: int) -> None:
        """Keep an archive, first closing as many of the oldest as its decoder's memory requires."""
        size = max(min(decoder_bytes, content.position), self._LEAST_BYTES)
        with self._lock:
            kept = self._contents
            while kept and size + sum(n for _, n in kept.values()) > self._MOST_BYTES:
                del kept[next(iter(kept))]
            kept[key] = content, size


_parked = _Parked()


@dataclass(frozen=True)
class Sequential(Format):
    """A format whose documents lie one after another in a file, which may be compressed."""

    compression: Compression | None = None
    seekable: bool = False

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        return window_bytes(path, self.compression)

    def cut_blocks(
        self,
        path: Path,
        reading: Reading,
        start: int,
        stop: int | None,
        block_bytes: int,
        cutter: "Cutter",
    ) -> Iterator[Block]:
        """Yield the blocks between two positions, each ending where `cutter` allows."""
        state = path.stat()
        key = (path, state.st_ino, state.st_size, state.st_ctime_ns)
        content = _parked.take(key, alone=reading.longest < MAX_DOCUMENT_BYTES)
        if content is None or content.position > start:
            content = Content(path, self.compression)
        content.skip_to(start)
        while stop is None or content.position < stop:
            left = None if stop is None else stop - content.position
            if size := _block_size(content, left, block_bytes, reading.longest, cutter):
                position, data = content.position, content.take(size)
                data += bytes(SPARE_BYTES)
                yield Block(cutter.parser(data, position, position + size), content.progress())
            elif content.error:
                fault = content.error.fault._replace(skippable=False)
                yield Block(partial(Parsed, EMPTY, 0, faults=[fault]), 0)
                return
            elif content.held:
                parsed = cutter.pass_over(content, reading.longest)
                yield Block(lambda parsed=parsed: parsed, content.progress())  # type: ignore[misc]
            else:
                return
        if not self.seekable:
            _parked.put(key, content, window_bytes(path, self.compression))


def _block_size(
    content: Content, left: int | None, wanted: int, longest: int, cutter: "Cutter"
) -> int:
    """Return the size of the next block, or 0 if no document ends within `longest` bytes."""
    while True:
        if left is not None and left <= wanted and content.fill(left):
            return left
        if not content.fill(wanted + 1) and not (content.error and content.held):
            return len(content.held)
        size = cutter.last_end(content.held, min(wanted, len(content.held)))
        if size or wanted >= longest or len(content.held) <= wanted:
            return size
        wanted = min(2 * wanted, longest)


class Cutter(ABC):
    """Knows where a format's documents end, and how to parse a run of whole ones."""

    @abstractmethod
    def last_end(self, data: bytearray, size: int) -> int:
        """Return where the last whole document in `data[:size]` ends, or 0 if none does."""

    @abstractmethod
    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        """Return a function that parses `data`, the content from position `start` to `end`.

        `data` ends with `SPARE_BYTES` extra bytes.
        """

    def pass_over(self, content: Content, longest: int) -> Parsed:
        """Skip a line that is over the limit, without buffering it, and return its fault."""
        start, size = content.position, 0
        while content.fill(1) and not (size := content.held.find(b"\n") + 1):
            content.take(len(content.held))
        content.take(size)
        return Parsed(EMPTY, 1, faults=[too_large(0, content.position - start, longest)])
