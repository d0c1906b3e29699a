"""CSV and TSV: each row after the header is a document.

This module finds the row boundaries itself, so that reading can start in the middle of a file and
each fault has a line number. pyarrow then parses the rows.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import _text, columns
from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import EMPTY, Block, Fault, Parsed, Reading, too_large
from tokenshard.documents.content import Content, Cutter, Sequential
from tokenshard.documents.dialect import Dialect, find_dialect, lacks_quoting
from tokenshard.errors import InputError

_HEADER_BYTES = 2**16
_NAME_IT = (
    "Name the column that holds the text with `text_field`; "
    "if the table has no header, give the column's number, from 1."
)
_QUOTE_IT = "Put the cell in quotes, and double each quote within it."
_CHOOSE_QUOTING = "Set `read_as` to plain_tsv if quotes are part of the text, or else to tsv."
_NEEDLESS_QUOTES = re.compile(rb'"(?<![^\t\r\n]")[^"\t\r\n]+"(?![^\t\r\n])')


@dataclass
class _Rows(Cutter):
    path: Path
    reading: Reading
    dialect: Dialect
    is_first: bool

    @property
    def _may_be_plain(self) -> bool:
        """Whether quotes might be plain text here, since TSV is written both ways."""
        dialect = self.dialect
        return dialect.delimiter == "\t" and dialect.quoted and not self.reading.read_as

    def last_end(self, data: bytearray, size: int) -> int:
        mark = len(codecs.BOM_UTF8) * (self.is_first and data.startswith(codecs.BOM_UTF8))
        ends = self.dialect.rows(data[mark:size], size - mark)[0] if size > mark else []
        return mark + int(ends[-2]) if len(ends) > 1 else 0  # The last row may be incomplete.

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        self.is_first = False
        return partial(self._parse, data, start, end)

    def pass_over(self, content: Content, longest: int) -> Parsed:
        remedy = "Look for a quote that is never closed, or split the row."
        fault = too_large(0, len(content.take(len(content.held))), longest, remedy)
        return Parsed(EMPTY, 0, faults=[fault._replace(skippable=False)])

    def _parse(self, data: bytearray, start: int, end: int) -> Parsed:
        if start == 0:
            data = data.removeprefix(codecs.BOM_UTF8)
        dialect, size = self.dialect, len(data) - SPARE_BYTES
        ends, line_ends, cells = dialect.rows(data, size)
        starts, lines = np.append(0, ends[:-1]), np.append(0, line_ends[:-1])
        cells[end - size + ends <= dialect.header_end] = 0
        if len(dialect.names) > 1 and dialect.header in data:  # Joined files repeat their header.
            for row in np.flatnonzero(ends - starts <= len(dialect.header) + len(b"BOM\r\n")):
                bare = data[starts[row] : ends[row]].removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
                cells[row] *= bare != dialect.header
        good = cells == len(dialect.names)
        faults = [
            self._fault(int(lines[row]), int(cells[row]), int(line_ends[row] - lines[row]))
            for row in np.flatnonzero(~good & (cells != 0))
        ]
        if self._may_be_plain and b'"' in data:
            doubtful = self._doubtful(data, starts, ends, good, line_ends - lines)
            cause = "a cell starts with a quote, which may or may not be part of its text"
            faults += [Fault(int(lines[row]), cause, _CHOOSE_QUOTING, False) for row in doubtful]
        if not good.any():
            return Parsed(EMPTY, int(line_ends[-1]), end, size, faults)
        rows = np.frombuffer(data, np.uint8, size)
        if not good.all():
            rows = rows[np.repeat(good, np.diff(ends, prepend=0))]
        reading = replace(self.reading, text_field=tuple(map(str, self.reading.text_fields)))
        parsed = columns.parse(self.path, self._table(rows), reading, end)
        lines = lines[good]
        faults += [fault._replace(line=int(lines[fault.line])) for fault in parsed.faults]
        return replace(
            parsed,
            lines=int(line_ends[-1]),
            source_bytes=size,
            faults=sorted(faults, key=lambda fault: fault.line),
            numbers=lines[parsed.line_numbers()],
        )

    def _doubtful(
        self,
        data: bytearray,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        good: NDArray[np.bool_],
        heights: NDArray[np.int64],
    ) -> Iterator[int]:
        """Yield the rows that are as likely to be unquoted TSV, and would then read differently."""
        tabs = len(self.dialect.names) - 1
        for row in np.flatnonzero(good & (heights > 1)).tolist():
            if all(n.count(b"\t") == tabs for n in data[starts[row] : ends[row]].splitlines() if n):
                yield row
        if not self.dialect.quotes_seen:
            for match in _NEEDLESS_QUOTES.finditer(data, 0, ends[-1]):
                if good[row := int(np.searchsorted(ends, match.start(), "right"))]:
                    yield row

    def _fault(self, line: int, cells: int, lines: int) -> Fault:
        """Return the fault for a malformed row.

        It cannot be skipped if a misplaced quote may have swallowed other rows, because those could
        not be counted.
        """
        remedy, delimiter = _QUOTE_IT, self.dialect.delimiter
        if delimiter == "\t":
            remedy = "If quotes are part of the text, set `read_as` to plain_tsv."
        if cells == _text.UNCLOSED_QUOTE:
            remedy = f"If the file was cut short, fetch it again. {remedy}"
            return Fault(line, "a quote is never closed", remedy, skippable=False)
        if cells == _text.STRAY_QUOTE:
            return Fault(line, "text follows a cell's closing quote", remedy, lines <= 1)
        first = "header" if self.dialect.header else "first row"
        cause = f"the row has {cells:,} cells, but the {first} has {len(self.dialect.names):,}"
        if not self.dialect.quoted:
            return Fault(line, cause, "Without quoting, a cell can hold no tab or line break.")
        if delimiter == "\t" and lines > 1:
            return Fault(line, cause, remedy, skippable=False)
        return Fault(line, cause, f"A cell that holds {delimiter!r} needs quotes around it.")

    def _table(self, rows: Any) -> Any:
        pa = columns.arrow()
        from pyarrow import csv as arrow_csv

        dialect, used = self.dialect, [*map(str, self.reading.text_fields), *self.reading.fields]
        wanted = {name: str(found[0]) for name in used if (found := dialect.columns(name))}
        # pyarrow drops a byte-order mark at the start of its input. A leading newline stops that.
        data = b"\n" + rows.data + b"\n"
        if dialect.padded:
            end = re.escape(dialect.delimiter.encode()) + b"\r\n"
            quoted = rb'"(?:[^"]|"")*+"|' * dialect.quoted
            data = re.sub(rb"(?<=[%b]) *(%b[^%b]*)" % (end, quoted, end), rb"\1", data)
        with columns.explained(self.path, "CSV"):
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=[str(at) for at in range(len(dialect.names))],
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quoted and '"',
                    newlines_in_values=True,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted.values(), pa.large_string()),
                    include_columns=sorted(set(wanted.values())),
                ),
            )
        marks = {"csv": dialect.delimiter}
        schema = pa.schema(pa.field(name, pa.large_string(), metadata=marks) for name in wanted)
        return pa.Table.from_arrays([table[at] for at in wanted.values()], schema=schema)


@dataclass(frozen=True)
class Csv(Sequential):
    delimiter: str = ","
    """The delimiter to try first. The header decides, as a "CSV" may use semicolons or tabs."""

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        if dialect := self._dialect(path, reading):
            for name in reading.text_fields:
                found = len(dialect.columns(name))
                columns.require_one(f"{path}:1", name, found, dialect.names, _NAME_IT)
            cutter = _Rows(path, reading, dialect, start == 0)
            yield from self.cut_blocks(path, reading, start, stop, block_bytes, cutter)

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        return columns.CODE_BYTES + super().decoder_bytes(path, reading)

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        dialect = self._dialect(path, reading)
        return list(dialect.names) if dialect else []

    def _dialect(self, path: Path, reading: Reading) -> Dialect | None:
        content = Content(path, self.compression)
        if not content.fill(_HEADER_BYTES) and content.error:
            fault, line = content.error.fault, content.held.count(b"\n") + 1
            raise InputError(f"{path}:{line}: {fault.cause}.\n{fault.remedy}")
        head = bytes(content.take(_HEADER_BYTES))
        usual = Dialect(self.delimiter, quoted=reading.read_as != "plain_tsv")
        dialect = find_dialect(head, usual, reading.text_fields[0])
        may_be_plain = dialect and dialect.delimiter == "\t" and not reading.read_as
        if dialect and may_be_plain and lacks_quoting(head + b"\n" * (not content.held), dialect):
            return replace(dialect, quoted=False)
        return dialect
