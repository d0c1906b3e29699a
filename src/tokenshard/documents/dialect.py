"""Finding a table's header, delimiter and quoting from its first rows."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import _text

_DELIMITERS = ",;\t|"
_MOST_ROWS = 30
"""How far down the header is looked for."""
_SEP_LINE = re.compile(rb'"?sep=([\t!#-~])"?[\t,;]*(?:\r\n?|\n)', re.IGNORECASE)
_NEEDED_QUOTES = re.compile(
    rb'(?<![^\t\r\n])"[^"\t\r\n]*(?:""|[\t\r\n])(?:[^"]|"")*+"(?![^\t\r\n])'
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = False
    """Whether spaces follow each delimiter, and are no part of the cell."""
    names: Sequence[str] = ()
    """The columns' names. Without a header, these are their numbers."""
    header: bytes = b""
    header_end: int = 0
    """The position after the header, and any lines above it."""
    quotes_seen: bool = False
    """Whether the first rows show that whatever wrote the table put cells in quotes."""

    def rows(self, data: bytes | bytearray, size: int) -> NDArray[np.int64]:
        return _text.csv_rows(data, size, ord(self.delimiter), self.quoted, self.padded)

    def columns(self, name: str | int) -> list[int]:
        """Return the columns of this name or, if there are none, of this name in another case."""
        wanted = str(name).strip()
        exact = [at for at, each in enumerate(self.names) if each == wanted]
        return exact or [at for at, n in enumerate(self.names) if n.casefold() == wanted.casefold()]


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that spreadsheets add at the end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell.strip()), default=0)


def _cells(row: bytes, dialect: Dialect) -> list[str]:
    reader = csv.reader(
        io.StringIO(row.decode(errors="replace"), ""),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.padded,
    )
    return next(reader, [])


def _first_rows(head: bytes, start: int, dialect: Dialect) -> Iterator[_Row]:
    """Yield the first rows after `start` that are not blank."""
    ends, _, cells = dialect.rows(head[start:] + b"\n", len(head) - start + 1)
    bounds = [start, *(ends + start).tolist()]
    for at in islice(np.flatnonzero(cells), _MOST_ROWS):
        low, high = bounds[at], min(bounds[at + 1], len(head))
        yield _Row(low, high, _cells(head[low:high], dialect))


def _with_header(head: bytes, row: _Row, dialect: Dialect) -> Dialect:
    padded = len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])
    dialect = replace(dialect, padded=padded, header=head[row.start : row.end].rstrip(b"\r\n"))
    names = [name.strip() for name in _cells(dialect.header, dialect)]
    return replace(dialect, names=names, header_end=row.end)


def _headers(head: bytes, rows: list[_Row], dialect: Dialect) -> Iterator[Dialect]:
    """Yield each row that may be the header: it is the widest so far, or follows the only gap."""
    gaps = [at for at in range(1, len(rows)) if rows[at - 1].end < rows[at].start]
    widest = -1
    for at, row in enumerate(rows):
        if row.width > widest or gaps == [at]:
            yield _with_header(head, row, dialect)
        widest = max(widest, row.width)


def find_dialect(data: bytes, usual: Dialect, text_field: str | int) -> Dialect | None:
    """Return the dialect of a table that starts with `data`, or None if that is blank.

    If no header names `text_field`, the likeliest one is returned, for the error to show.
    """
    start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    delimiters = usual.delimiter + _DELIMITERS * usual.quoted
    if stated := _SEP_LINE.match(data, start):
        start, delimiters = stated.end(), stated[1].decode()
    tables = {
        dialect: rows
        for dialect in (replace(usual, delimiter=each) for each in delimiters)
        if (rows := list(_first_rows(data, start, dialect)))
    }
    if not tables:
        return None
    if isinstance(text_field, int):
        # The last of several rows may be cut short.
        widths = {
            d: {len(r.cells) for r in rows[: max(len(rows) - 1, 2)]} for d, rows in tables.items()
        }
        even = (d for d, each in widths.items() if len(each) == 1 and each != {1})
        found = next(even, next(iter(tables)))
        numbers = [str(n + 1) for n in range(len(tables[found][0].cells))]
        found = replace(found, names=numbers, header_end=start)
    else:
        headers = [each for d, rows in tables.items() for each in _headers(data, rows, d)]
        naming = [each for each in headers if each.columns(text_field)]
        first = min(each.header_end for each in naming or headers)
        found = max(
            (each for each in naming or headers if each.header_end == first),
            key=lambda each: len(each.names),
        )
    return replace(found, quotes_seen=b'"' in found.header or bool(_NEEDED_QUOTES.search(data)))


def lacks_quoting(data: bytes, dialect: Dialect) -> bool:
    """Say whether the whole lines of `data` are a valid table only if quotes are plain text."""
    rows = data[dialect.header_end : data.rfind(b"\n") + 1]
    if not rows or dialect.quotes_seen:
        return False
    quoted, plain = (replace(dialect, quoted=q).rows(rows, len(rows))[2] for q in (True, False))
    return _text.STRAY_QUOTE in quoted and set(plain.tolist()) <= {0, len(dialect.names)}
