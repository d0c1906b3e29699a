"""CSV and TSV: the first line names the columns, and each row after it is a document.

This module finds the row boundaries itself, so that reading can start in the middle of a file and
each fault has a line number. pyarrow then parses the rows.
"""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard.documents import _text, columns
from tokenshard.documents._jsonl import SPARE_BYTES
from tokenshard.documents.base import EMPTY, Block, Fault, Parsed, Reading, too_large
from tokenshard.documents.content import Content, Cutter, Sequential
from tokenshard.errors import InputError

_HEADER_BYTES = 2**16
_HEADER_FIRST = "The first line must name the columns, with no title above it."
_QUOTE_IT = "Put the cell in quotes, and double each quote within it."


@dataclass
class _Rows(Cutter):
    path: Path
    reading: Reading
    delimiter: str
    names: list[str]
    header_end: int

    def last_end(self, data: bytearray, size: int) -> int:
        ends = _text.csv_rows(data, size, ord(self.delimiter))[0]
        return int(ends[-2]) if len(ends) > 1 else 0  # The last row may be incomplete.

    def parser(self, data: bytearray, start: int, end: int) -> Callable[[], Parsed]:
        return partial(self._parse, data, start, end)

    def pass_over(self, content: Content, longest: int) -> Parsed:
        remedy = "Look for a quote that is never closed, or split the row."
        fault = too_large(0, len(content.take(len(content.held))), longest, remedy)
        return Parsed(EMPTY, 0, faults=[fault._replace(skippable=False)])

    def _parse(self, data: bytearray, start: int, end: int) -> Parsed:
        if start == 0:
            data = data.removeprefix(codecs.BOM_UTF8)
        size = len(data) - SPARE_BYTES
        ends, line_ends, cells = _text.csv_rows(data, size, ord(self.delimiter))
        lines = np.append(0, line_ends[:-1])
        cells[end - size + ends <= self.header_end] = 0
        good = cells == len(self.names)
        faults = [
            self._fault(int(lines[row]), int(cells[row]), int(line_ends[row] - lines[row]))
            for row in np.flatnonzero(~good & (cells != 0))
        ]
        if not good.any():
            return Parsed(EMPTY, int(line_ends[-1]), end, size, faults)
        rows = np.frombuffer(data, np.uint8, size)
        if not good.all():
            rows = rows[np.repeat(good, np.diff(ends, prepend=0))]
        parsed = columns.parse(self.path, self._table(rows), self.reading, end)
        lines = lines[good]
        faults += [fault._replace(line=int(lines[fault.line])) for fault in parsed.faults]
        return replace(
            parsed,
            lines=int(line_ends[-1]),
            source_bytes=size,
            faults=sorted(faults, key=lambda fault: fault.line),
            numbers=lines[parsed.line_numbers()],
        )

    def _fault(self, line: int, cells: int, lines: int) -> Fault:
        """Return the fault for a malformed row.

        It cannot be skipped if a misplaced quote may have swallowed other rows, because those could
        not be counted.
        """
        if cells == _text.UNCLOSED_QUOTE:
            remedy = f"If the file was cut short, fetch it again. Or else: {_QUOTE_IT}"
            return Fault(line, "a quote is never closed", remedy, skippable=False)
        if cells == _text.STRAY_QUOTE:
            return Fault(line, "text follows a cell's closing quote", _QUOTE_IT, lines <= 1)
        cause = f"the row has {cells:,} cells, but the header has {len(self.names):,}"
        return Fault(line, cause, f"A cell that holds {self.delimiter!r} needs quotes around it.")

    def _table(self, rows: Any) -> Any:
        pa = columns.arrow()
        from pyarrow import csv as arrow_csv

        used = {self.reading.text_field, *self.reading.fields}
        wanted = {str(at): name for at, name in enumerate(self.names) if name in used}
        # pyarrow drops a byte-order mark at the start of its input. A leading newline stops that.
        data = b"\n" + rows.data + b"\n"
        with columns.explained(self.path, "CSV"):
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=[str(at) for at in range(len(self.names))],
                ),
                arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.large_string()),
                    include_columns=list(wanted),
                ),
            )
        fields = [pa.field(n, pa.large_string(), metadata={"csv": "1"}) for n in wanted.values()]
        return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


@dataclass(frozen=True)
class Csv(Sequential):
    delimiter: str = ","
    """The delimiter to try first. The header decides, as a "CSV" may use semicolons or tabs."""

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        if cutter := self._cutter(path, reading):
            field, remedy = reading.text_field, f"{columns.NAME_IT} {_HEADER_FIRST}"
            columns.require_column(f"{path}:1", field, field, cutter.names, remedy)
            yield from self.cut_blocks(path, reading, start, stop, block_bytes, cutter)

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        return columns.CODE_BYTES + super().decoder_bytes(path, reading)

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        cutter = self._cutter(path, reading)
        return cutter.names if cutter else []

    def _cutter(self, path: Path, reading: Reading) -> _Rows | None:
        """Make a cutter from the header, the first non-blank row. Return None for an empty file."""
        content = Content(path, self.compression, transcode=True)
        if not content.fill(_HEADER_BYTES) and content.error:
            fault, line = content.error.fault, content.held.count(b"\n") + 1
            raise InputError(f"{path}:{line}: {fault.cause}.\n{fault.remedy}")
        whole = content.take(_HEADER_BYTES)
        head = whole.removeprefix(codecs.BOM_UTF8)
        if not head.strip():
            return None
        choices = []
        for delimiter in dict.fromkeys(self.delimiter + ",;\t"):
            ends, _, cells = _text.csv_rows(head, len(head), ord(delimiter))
            end = int(ends[np.argmax(cells != 0)])
            lines = io.StringIO(head[:end].decode(errors="replace"), "")
            *_, names = csv.reader(lines, delimiter=delimiter)
            choices.append(_Rows(path, reading, delimiter, names, len(whole) - len(head) + end))
            if reading.text_field in names:
                return choices[-1]
        return max(choices, key=lambda choice: len(choice.names))
