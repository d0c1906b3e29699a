"""JSON lines. Positions are byte offsets of line starts."""

import codecs
import json
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import _jsonl, base, columns, records
from tokenshard.documents._jsonl import SPARE_BYTES, Problem
from tokenshard.documents.base import BLOCK_BYTES, EMPTY, Block, Fault, Parsed, Reading
from tokenshard.documents.batch import Batch
from tokenshard.documents.content import Content, Cutter, Sequential
from tokenshard.errors import InputError

HEAD_BYTES = 4096
_NAMING_LINES = 1000
_OVERRUN = 2**14  # The bytes read past a block, which usually reach the end of its last line.
_ONE_A_LINE = "Write one JSON object a line; if the file was cut short, fetch it again."
_AT_A_BYTE = {
    Problem.BAD_UTF8: ("invalid UTF-8", "Save the file as UTF-8."),
    Problem.BAD_JSON: ("invalid JSON", _ONE_A_LINE),
    Problem.BAD_ESCAPE: ("invalid JSON: a bad escape", "Write a backslash in a string as two."),
    Problem.CONTROL: ("invalid JSON: a raw control character", "Escape it, as \\t or \\u0000."),
    Problem.UNFINISHED: ("invalid JSON: the line ends too soon", _ONE_A_LINE),
    Problem.EXTRA: ("invalid JSON: more follows the first value", _ONE_A_LINE),
    Problem.TOO_DEEP: (f"nested beyond the limit of {_jsonl.MAX_DEPTH} levels", "Flatten it."),
}
# A first line that is a complete array, followed by an object, counts as just one bad line.
ARRAY = re.compile(rb"\s*\[(?![^\n]*\]\s*\n\s*\{)")
INDENTED = re.compile(rb'\s*\{([^\n]*[{\[,])?[ \t\r]*\n(?!\{)\s*["{]')
_CR_ALONE = re.compile(rb"[^\n]*\}\r\{[^\n]*\Z")
_buffers = threading.local()


def check_head(path: Path, head: bytes) -> None:
    """Refuse a file whose first bytes show that it is something other than JSON lines."""
    if head.startswith((b'{\0"\0', b'\0{\0"')):
        raise InputError(
            f"{path}:1: the file is UTF-16 with no byte-order mark.\nSave it as UTF-8."
        )
    head = head.removeprefix(codecs.BOM_UTF8)
    if ARRAY.match(head) or INDENTED.match(head):
        raise InputError(
            f"{path}:1: the file is a JSON array or indented JSON, not one object a line.\n"
            "Set `read_as` to json."
        )
    if _CR_ALONE.match(head):
        raise InputError(f"{path}:1: its lines end with CR alone.\nSave it with LF or CRLF.")


def keys_of(objects: Iterable[bytearray]) -> list[str]:
    """Return the keys that the first of these JSON objects have."""
    names: dict[str, None] = {}
    for each in islice(objects, _NAMING_LINES):
        with suppress(ValueError, AttributeError, RecursionError):
            names |= dict.fromkeys(json.loads(each, parse_int=float).keys())
    return list(names)


def parse_lines(buffer: memoryview, size: int, reading: Reading, end: int | None) -> Parsed:
    """Parse `buffer[:size]`, which `SPARE_BYTES` must follow."""
    text_field, *others = map(str, reading.text_fields)
    if others:
        return _assemble_lines(buffer, size, reading, end)
    wanted = list(dict.fromkeys(reading.fields))
    text, offsets, lines, surrogates, problems, numbers, places = _scan(
        buffer, size, text_field, wanted
    )
    faults: Sequence[Fault] = ()
    if len(problems):
        data, odd = bytes(buffer[:size]), problems[problems[:, 1] == Problem.NOT_STRING]
        if any(_holds_list(data[start:stop], text_field) for _, _, start, _, stop in odd.tolist()):
            return _assemble_lines(buffer, size, reading, end)
        faults = _Faults(problems, data, text_field)
    fields = columns.json_table(wanted, buffer, places) if wanted else None
    return Parsed(Batch(text, offsets), lines, end, size, faults, surrogates, numbers, fields)


def _scan(buffer: memoryview, size: int, text_field: str, wanted: list[str]) -> Any:
    field, *names = (name.encode(errors="surrogatepass") for name in [text_field, *wanted])
    return _jsonl.scan(buffer, size, field, names=names)


def _decoded(line: bytes) -> Any:
    """Decode a line that the scanner has accepted."""
    try:
        return msgspec.json.decode(line)
    except ValueError:  # It has NaN, a lone surrogate, a byte-order mark or a very long number.
        return json.loads(line, parse_int=lambda text: int(text) if len(text) < 4000 else math.inf)


def _holds_list(line: bytes, text_field: str) -> bool:
    return b"[" in line and isinstance(records.value_at(_decoded(line), text_field), list)


def _assemble_lines(buffer: memoryview, size: int, reading: Reading, end: int | None) -> Parsed:
    """Parse lines whose documents are chats, or are joined from several fields."""
    wanted, data = list(dict.fromkeys(reading.fields)), bytes(buffer[:size])
    _, _, count, _, problems, numbers, places = _scan(buffer, size, "", wanted)
    lines = data.split(b"\n")
    parsed = records.assemble(((n, _decoded(lines[n])) for n in numbers.tolist()), reading)
    faults = [*_Faults(problems, data, str(reading.text_fields[0])), *parsed.faults]
    faults.sort(key=lambda fault: fault.line)
    places = places[numbers.searchsorted(parsed.line_numbers())] if wanted else None
    fields = columns.json_table(wanted, buffer, places) if wanted else None
    return replace(parsed, lines=count, end=end, source_bytes=size, faults=faults, fields=fields)


@dataclass
class _Faults(Sequence[Fault]):
    """A block's faults. There may be many, so each message is built only when it is accessed."""

    problems: NDArray[np.int64]
    data: bytes
    text_field: str

    def __len__(self) -> int:
        return len(self.problems)

    def __getitem__(self, index: Any) -> Any:
        line, problem, start, at, stop = self.problems[index].tolist()
        words = _explain(Problem(problem), self.data[start:stop], at - start, self.text_field)
        return Fault(line, *words)


def _explain(problem: Problem, line: bytes, at: int, text_field: str) -> tuple[str, str]:
    if problem in _AT_A_BYTE:
        cause, remedy = _AT_A_BYTE[problem]
        return f"{cause} (byte {at + 1} of the line)", remedy
    if problem is Problem.NOT_OBJECT:
        return "the line is not a JSON object", f'Write it as {{"{text_field}": "..."}}.'
    value = json.loads(line, parse_int=float) if len(line) <= BLOCK_BYTES else {}
    reached: list[str] = []
    for key in [text_field] if text_field in value else text_field.split("."):
        if not isinstance(value, dict) or key not in value:
            break
        value = value[key]
        reached.append(key)
    if isinstance(value, list):
        return f"the field {'.'.join(reached)!r} is a list, not an object", columns.NAME_IT
    cause = f"no field {text_field!r}"
    if problem is Problem.NOT_STRING:
        cause = f"the field {text_field!r} is not a string"
        if not (isinstance(value, dict) and value):
            return cause, "Correct or remove the line."
    if isinstance(value, dict) and value:
        keys = (repr(".".join([*reached, key[:40]])) for key in islice(value, 20))
        cause += f" (it has {', '.join(keys)})"
    return cause, records.NAME_FIELD


def _buffer(size: int) -> bytearray:
    """Return a buffer for `size` bytes. Each thread reuses one for blocks, to avoid page faults."""
    if size > 2 * BLOCK_BYTES:
        return bytearray(size + SPARE_BYTES)
    if not hasattr(_buffers, "kept"):
        _buffers.kept = bytearray(2 * BLOCK_BYTES + SPARE_BYTES)
    kept: bytearray = _buffers.kept
    return kept


class _File:
    """An open file that many threads read at once. It closes when its last block is done."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading, self._longest = path, reading, reading.longest
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def head(self) -> bytes:
        return os.pread(self._descriptor, HEAD_BYTES, 0)

    def parse(self, start: int, stop: int) -> Parsed:
        """Parse the lines that begin at a byte offset in `start:stop`."""
        origin = max(start - 1, 0)
        reach = min(stop + _OVERRUN, self.size)
        buffer = _buffer(reach - origin)
        self._read(memoryview(buffer)[: reach - origin], origin)
        first = buffer.find(b"\n", 0, stop - 1 - origin) + 1 if start else 0
        if start and not first:
            return Parsed(EMPTY, 0)
        end = origin + buffer.find(b"\n", stop - 1 - origin, reach - origin) + 1
        if end == origin:
            end = self._line_end(reach)
            last = max(first, buffer.rfind(b"\n", 0, reach - origin) + 1)
            if (size := end - (origin + last)) > self._longest:
                rest = parse_lines(memoryview(buffer)[first:], last - first, self._reading, end)
                faults = [*rest.faults, base.too_large(rest.lines, size, self._longest)]
                return replace(rest, lines=rest.lines + 1, source_bytes=last, faults=faults)
            held, buffer = buffer, _buffer(end - origin)
            if buffer is not held:
                buffer[: reach - origin] = memoryview(held)[: reach - origin]
            self._read(memoryview(buffer)[reach - origin : end - origin], reach)
        return parse_lines(memoryview(buffer)[first:], end - origin - first, self._reading, end)

    def _read(self, into: memoryview, position: int) -> None:
        while into:
            count = os.preadv(self._descriptor, [into], position)
            if not count:
                raise base.changed(self._path)
            into, position = into[count:], position + count

    def _line_end(self, position: int) -> int:
        while position < self.size:
            piece = os.pread(self._descriptor, 4 * _OVERRUN, position)
            if not piece:
                raise base.changed(self._path)
            if length := piece.find(b"\n") + 1:
                return position + length
            position += len(piece)
        return self.size


@dataclass
class _Lines(Cutter):
    path: Path
    reading: Reading

    def last_end(self, data: bytearray, size: int) -> int:
        return data.rfind(b"\n", 0, size) + 1

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        if start == 0:
            check_head(self.path, bytes(data[: min(HEAD_BYTES, end)]))
        return partial(parse_lines, memoryview(data), end - start, self.reading, end)


class Jsonl(Sequential):
    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        if not self.seekable:
            yield from self.cut_blocks(
                path, reading, start, stop, block_bytes, _Lines(path, reading)
            )
            return
        file = _File(path, reading)
        if start == 0:
            check_head(path, file.head())
        stop = file.size if stop is None else min(stop, file.size)
        for low in range(start, stop, block_bytes):
            high = min(low + block_bytes, stop)
            yield Block(partial(file.parse, low, high), high - low)

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        content = Content(path, self.compression)
        while content.fill(len(content.held) + BLOCK_BYTES):
            if b"\n" in content.held or len(content.held) > reading.longest:
                break
        return keys_of(content.held.split(b"\n", _NAMING_LINES))
