"""A JSON array, or a series of indented objects. Each item is a document, and counts as a line.

Python's decoder finds where each item ends. The items are then parsed as JSON lines, so both forms
accept the same documents. Positions are byte offsets of items.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tokenshard.documents import jsonl
from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import BLOCK_BYTES, EMPTY, Block, Fault, Parsed, Reading, too_large
from tokenshard.documents.content import Content, Cutter, Sequential

_DECODER = json.JSONDecoder(parse_int=float)  # `int` refuses very long numbers.
_SPACE = "[ \t\r\n]*"
_OPENING = re.compile(rf"({codecs.BOM_UTF8.decode('latin-1')})?{_SPACE}(\[{_SPACE})?")
_CLOSING = re.compile(rf"{_SPACE}\]{_SPACE}\Z")
_AFTER_ITEM = {True: re.compile(f"{_SPACE},{_SPACE}"), False: re.compile(_SPACE)}
_LONGEST_WORD = len("-Infinity")


@dataclass
class _Items:
    """The whole items at the start of some data."""

    places: list[tuple[int, int]] = field(default_factory=list)
    end: int = 0
    """Where the next item starts."""
    is_closed: bool = False
    error: json.JSONDecodeError | None = None


def _find_items(data: bytearray, size: int, is_first: bool, in_array: bool) -> _Items:
    text = data[:size].decode("latin-1")  # One character for each byte, so positions agree.
    opening = _OPENING.match(text) if is_first else None
    found = _Items(end=opening.end() if opening else 0)
    found.is_closed = bool(opening and in_array and _CLOSING.match(text, found.end))
    try:
        while found.end < size and not found.is_closed:
            stop = _DECODER.raw_decode(text, found.end)[1]
            after = _AFTER_ITEM[in_array].match(text, stop)
            if not after and not _CLOSING.match(text, stop):
                at = size - len(text[stop:].lstrip())
                raise json.JSONDecodeError("Expecting ',', or ']' at the end of the file", text, at)
            found.places.append((found.end, stop))
            found.end, found.is_closed = after.end() if after else size, not after
    except json.JSONDecodeError as error:
        found.error = error
    except RecursionError:
        found.error = json.JSONDecodeError("Nested too deeply", text, found.end)
    return found


def _is_unfinished(error: json.JSONDecodeError) -> bool:
    """Say whether more data could mend the error."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _LONGEST_WORD


@dataclass
class _ItemCutter(Cutter):
    reading: Reading
    in_array: bool
    position: int
    stop: int | None
    found: _Items | None = None
    """The items that `last_end` found for the next block."""

    def last_end(self, data: bytearray, size: int) -> int:
        found = _find_items(data, size, self.position == 0, self.in_array)
        if found.error and not _is_unfinished(found.error):
            self.found = found
            return size
        if not found.error and found.places:  # Only what follows can show that it is the last.
            found.end = found.places.pop()[0]
        self.found = _Items(found.places) if found.places else None
        return found.end if found.places else 0

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        found, self.found, self.position = self.found, None, end
        if found is None:
            found = _find_items(data, end - start, start == 0, self.in_array)
            if self.in_array and end != self.stop and not (found.is_closed or found.error):
                found.error = json.JSONDecodeError("The array is never closed", "", end - start)
        return partial(self._parse, data, found, start, end)

    def pass_over(self, content: Content, longest: int) -> Parsed:
        fault = too_large(0, len(content.take(len(content.held))), longest)
        return Parsed(EMPTY, 0, faults=[fault._replace(skippable=False)])

    def _parse(self, data: bytearray, found: _Items, start: int, end: int) -> Parsed:
        data = data.replace(b"\n", b" ")  # Valid JSON has line breaks only as white space.
        items = [data[low:high] for low, high in found.places]
        key = json.dumps(str(self.reading.text_fields[0])).encode()
        lines = bytearray(b"\n").join(
            b"{" + key + b":" + item + b"}" if item.startswith(b'"') else item for item in items
        )
        parsed = jsonl.parse_lines(
            memoryview(lines + bytes(SPARE_BYTES)), len(lines), self.reading, end
        )
        faults = [f._replace(cause=f.cause.replace("the line", "the item")) for f in parsed.faults]
        if error := found.error:
            cause = (
                f"invalid JSON in or after this item, at byte {start + error.pos + 1:,} of the "
                f"file ({error.msg.removesuffix(' at').removesuffix(' starting')})"
            )
            remedy = "Correct it; if the file was cut short, fetch it again."
            faults.append(Fault(len(items), cause, remedy, skippable=False))
        return replace(parsed, source_bytes=end - start, faults=faults)


@dataclass(frozen=True)
class JsonItems(Sequential):
    in_array: bool = True

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        cutter = _ItemCutter(reading, self.in_array, start, stop)
        return self.cut_blocks(path, reading, start, stop, block_bytes, cutter)

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        content = Content(path, self.compression)
        places: list[tuple[int, int]] = []
        while not places and len(content.held) <= reading.longest:
            more = content.fill(2 * len(content.held) + BLOCK_BYTES)
            places = _find_items(content.held, len(content.held), True, self.in_array).places
            if not more:
                break
        return jsonl.keys_of(content.held[low:high] for low, high in places)
