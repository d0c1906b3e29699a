"""JSON lines in gzip or zstd. Positions are offsets of line starts in the decompressed stream."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tokenshard.documents import base
from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import BLOCK_BYTES, EMPTY, Block, Fault, Format, Parsed, Reading
from tokenshard.documents.jsonl import HEAD_BYTES, check_head, parse_lines

Decompress = Callable[[BinaryIO], Iterator[bytes]]

_GROWTH = 4
"""Reading from a position means decompressing all before it. Spans therefore grow by this factor,
which keeps the work linear and still lets a build stop early."""
_GZIP_READ = 2**16
_CUT_SHORT = "the archive is cut short"


class ArchiveError(Exception):
    def fault(self) -> Fault:
        return Fault(0, str(self), "Fetch or compress the file again.", skippable=False)


def gunzip(file: BinaryIO) -> Iterator[bytes]:
    """The content of every member, in bounded pieces."""
    data = file.read(_GZIP_READ)
    while data:
        member = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        while not member.eof:
            data = data or file.read(_GZIP_READ)
            try:
                piece = member.decompress(data, BLOCK_BYTES)
            except zlib.error as error:
                raise ArchiveError(f"the gzip archive is damaged ({error})") from error
            if not (piece or data or member.eof):
                raise ArchiveError(_CUT_SHORT)
            yield piece
            data = member.unconsumed_tail
        data = member.unused_data.lstrip(b"\0")  # Tapes and some tools pad with zeros.
        while not data and (more := file.read(_GZIP_READ)):
            data = more.lstrip(b"\0")


class _ZstdFrames:
    """Passes a file on, piece by piece, following its frames' layout (RFC 8878).

    The library's bounded reader takes a frame that is cut short for a finished one.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pieces = self._walk()

    def read(self, size: int) -> bytes:
        return next(self._pieces, b"")

    def _take(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise ArchiveError(_CUT_SHORT)
        return data

    def _walk(self) -> Iterator[bytes]:
        import zstandard

        while first := self._file.read(1):
            magic = first + self._take(3)
            if int.from_bytes(magic, "little") >> 4 == 0x184D2A5:  # A skippable frame.
                size = int.from_bytes(self._take(4), "little")
                for done in range(0, size, BLOCK_BYTES):
                    self._take(min(BLOCK_BYTES, size - done))
                continue
            if magic != zstandard.FRAME_HEADER:
                raise ArchiveError("the zstd archive is damaged (no frame starts here)")
            header = magic + self._take(1)
            yield header + self._take(zstandard.frame_header_size(header) - len(header))
            last = False
            while not last:
                block = self._take(3)
                fields = int.from_bytes(block, "little")
                last, repeats_a_byte, size = bool(fields & 1), fields >> 1 & 3 == 1, fields >> 3
                yield block + self._take(1 if repeats_a_byte else size)
            if header[4] & 4:  # It has a checksum.
                yield self._take(4)


def unzstd(file: BinaryIO) -> Iterator[bytes]:
    """The content of every frame, in bounded pieces."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)  # As `zstd --long=31` writes.
    reader = decompressor.stream_reader(_ZstdFrames(file), read_across_frames=True)  # type: ignore[arg-type]
    try:
        while piece := reader.read1(2**17):
            yield piece
    except zstandard.ZstdError as error:
        raise ArchiveError(f"the zstd archive is damaged ({error})") from error


def window_bytes(path: Path, decompress: Decompress | None) -> int:
    """How much past text decompression holds. The first frame is taken to speak for the rest."""
    if decompress is not unzstd:
        return 0
    import zstandard

    with path.open("rb") as file:
        try:
            frame = zstandard.get_frame_parameters(_ZstdFrames(file).read(1))
        except (ArchiveError, zstandard.ZstdError):
            return 0  # Reading it will say what is wrong.
    return min(frame.window_size, frame.content_size)  # An unknown size is given as 2**64 - 1.


def _window(pieces: Iterator[bytes], start: int, stop: int | None, most: int) -> Iterator[bytes]:
    """Bytes `start:stop` of a stream, at `most` so many at a time."""
    position = 0
    for piece in pieces:
        high = len(piece) if stop is None else min(len(piece), stop - position)
        for low in range(max(start - position, 0), high, most):
            yield piece[low : min(low + most, high)]
        position += len(piece)
        if stop is not None and position >= stop:
            return


def _whole_lines(
    pieces: Iterator[bytes], block_bytes: int, longest: int
) -> Iterator[bytearray | int]:
    """Regroup a stream into blocks of whole lines. A line beyond the limit gives only its size."""
    held, whole, dropped = bytearray(), 0, 0  # `held[:whole]` ends in a newline.
    try:
        for piece in pieces:
            first = piece.find(b"\n") + 1
            line = dropped + len(held) - whole + (first or len(piece))
            if line > longest:
                if whole:
                    yield held[:whole]
                held, whole, dropped = bytearray(), 0, 0 if first else line
                if not first:
                    continue
                yield line
                piece = piece[first:]
            if last := piece.rfind(b"\n") + 1:
                whole = len(held) + last
            held += piece
            if whole >= block_bytes:
                block, held = held, held[whole:]
                del block[whole:]
                whole = 0
                yield block
    except ArchiveError:
        if whole:
            yield held[:whole]  # So that the error names the line at which it struck.
        raise
    if held or dropped:
        yield held or dropped


@dataclass(frozen=True)
class CompressedJsonl(Format):
    decompress: Decompress

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        return window_bytes(path, self.decompress)

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        with path.open("rb") as file:
            position, next_end, reported = start, 0, 0
            pieces = _window(self.decompress(file), start, stop, block_bytes)
            try:
                for lines in _whole_lines(pieces, block_bytes, reading.longest):
                    if isinstance(lines, int):
                        position += lines
                        fault = base.too_large(0, lines, reading.longest)
                        yield Block(partial(Parsed, EMPTY, 1, faults=[fault]), 0)
                        continue
                    if position == 0:
                        check_head(path, bytes(lines[:HEAD_BYTES]))
                    size, end = len(lines), None
                    position += size
                    if position >= next_end:
                        end, next_end = position, _GROWTH * position
                    lines += bytes(SPARE_BYTES)
                    parse = partial(parse_lines, memoryview(lines), size, reading.text_field, end)
                    yield Block(parse, file.tell() - reported)
                    reported = file.tell()
            except ArchiveError as error:
                yield Block(partial(Parsed, EMPTY, 1, faults=[error.fault()]), 0)
