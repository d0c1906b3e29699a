"""Plain text. Each file is one document, unless `text_separator` splits it."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tokenshard.documents import _text, names
from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import BLOCK_BYTES, EMPTY, Block, Fault, Parsed, Reading, too_large
from tokenshard.documents.batch import Batch
from tokenshard.documents.content import Content, Cutter, Sequential

_PART_IT = 'Part the file into documents with `text_separator`, such as "\\n" or "\\n\\n".'
_USUAL_SEPARATOR = re.compile(rb"<\|endoftext\|>(?:\r?\n|(?<=\n<\|endoftext\|>))")
_BLANKS = 1024
"""The most spaces that a separator may hold while an oversized document is being skipped."""


def _invalid(line: int) -> Fault:
    return Fault(line, "invalid UTF-8", "Save the file as UTF-8.")


def _drop_mark(data: bytearray) -> None:
    if data.startswith(codecs.BOM_UTF8):
        del data[:3]


def _parse_piece(data: bytearray, end: int | None) -> Parsed:
    """Make one document of `data`, without its spare bytes and any lines that are not UTF-8."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    size, faults = len(data) - SPARE_BYTES, []
    newlines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    if not _text.is_utf8(data, size):
        lines, data = data[:size].split(b"\n"), bytearray()
        for number, line in enumerate(lines):
            if _text.is_utf8(line + bytes(SPARE_BYTES), len(line)):
                data += line + b"\n" * (number < newlines)
            else:
                faults.append(_invalid(number))
        size, data = len(data), data + bytes(SPARE_BYTES)
    batch = Batch(np.frombuffer(data, np.uint8), np.array([0, size], np.int64))
    return Parsed(batch, newlines, end, faults=faults)


def _parse_whole(content: Content, longest: int, may_be_many: bool) -> Parsed:
    if content.fill(longest + 1):
        while content.fill(1):  # Read to the end, so that the error can give the full size.
            content.take(len(content.held))
        return Parsed(EMPTY, 1, faults=[too_large(0, content.position, longest, _PART_IT)])
    data = content.held
    if content.error:
        return Parsed(EMPTY, 1, faults=[content.error.fault._replace(line=data.count(b"\n"))])
    _drop_mark(data)
    data += bytes(SPARE_BYTES)
    if not _text.is_utf8(data, len(data) - SPARE_BYTES):
        try:
            data.decode()
        except UnicodeDecodeError as error:
            return Parsed(EMPTY, 1, faults=[_invalid(data.count(b"\n", 0, error.start))])
    if may_be_many and (found := _USUAL_SEPARATOR.search(data)):
        cause = "the file would be one document, although <|endoftext|> seems to part it"
        remedy = "Set `text_separator` to that or, to keep the file whole, `read_as` to text."
        line = data.count(b"\n", 0, found.start())
        return Parsed(EMPTY, 1, faults=[Fault(line, cause, remedy, skippable=False)])
    return replace(_parse_piece(data, None), lines=1)


class _Pieces(Cutter):
    """Cuts one document into pieces, for `Reading.stream`."""

    def last_end(self, data: bytearray, size: int) -> int:
        if end := data.rfind(b"\n", 0, size) + 1:
            return end
        size = min(size, len(data) - 1)
        starts = (at for at in range(size, max(size - 4, 0), -1) if data[at] & 0xC0 != 0x80)
        end = next(starts, size)
        return end - (data[end - 1 : end + 1] == b"\r\n")

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        if start == 0:
            _drop_mark(data)
        return partial(_parse_piece, data, end)


@dataclass
class _Separated(Cutter):
    separator: bytes

    def last_end(self, data: bytearray, size: int) -> int:
        return _text.separator_ends(data, size, self.separator)[1]

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        if start == 0:
            _drop_mark(data)
        return partial(self._parse, data, end)

    def _parse(self, data: bytearray, end: int) -> Parsed:
        size = len(data) - SPARE_BYTES
        text, offsets, numbers, lines, separators, bad = _text.split(data, size, self.separator)
        batch, faults = Batch(text, offsets), [*map(_invalid, bad)]
        return Parsed(batch, lines, end, size, faults, numbers=numbers, separators=separators)

    def pass_over(self, content: Content, longest: int) -> Parsed:
        start, lines, overlap, size = content.position, 0, 2 * len(self.separator) + _BLANKS, 0
        while content.held and not size:
            more = content.fill(BLOCK_BYTES + overlap)
            size = _text.separator_ends(content.held, len(content.held), self.separator)[0]
            lines += content.take(size or len(content.held) - more * overlap).count(b"\n")
        remedy = "Check that `text_separator` is what parts this file's documents."
        fault = too_large(0, content.position - start, longest, remedy)
        return Parsed(EMPTY, lines, faults=[fault], separators=int(size > 0))


class Text(Sequential):
    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        if reading.text_separator:
            cutter = _Separated(reading.text_separator.encode())
            yield from self.cut_blocks(path, reading, start, stop, block_bytes, cutter)
        elif reading.stream:  # The pieces are documents, so their size must not vary.
            yield from self.cut_blocks(path, reading, start, stop, BLOCK_BYTES, _Pieces())
        else:
            yield Block(partial(self._parse, path, reading), path.stat().st_size)

    def _parse(self, path: Path, reading: Reading) -> Parsed:
        may_be_many = not reading.read_as and names.format_name(path.name) == "text"
        return _parse_whole(Content(path, self.compression), reading.longest, may_be_many)
