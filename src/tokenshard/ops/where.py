"""`where`: choosing documents by a SQL condition on their fields."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tokenshard.documents import Rows
from tokenshard.errors import InputError, shortened
from tokenshard.ops.base import Applied, DocumentOp
from tokenshard.ops.sql.condition import (
    CONDITION_VERSION,
    Condition,
    RowError,
    lacks_field,
    no_such_field,
)

_TESTED_BYTES = 16 * 2**20
"""A query costs a millisecond or two, so this much of fields is tested at once."""


class Where(DocumentOp):
    version = CONDITION_VERSION

    def __init__(self, text: str) -> None:
        self._condition = Condition(text)
        self.columns = tuple(self._condition.columns)

    def apply(self, documents: Iterable[Rows]) -> Applied:
        import pyarrow as pa

        masks, found = [np.zeros(0, np.bool_)], set[str]()
        for tables, lines, path in self._gathered(documents):
            try:
                chosen = self._condition.test(pa.concat_tables(tables))
            except RowError as error:
                line, text = np.concatenate(lines)[error.row], shortened(self._condition.text, 200)
                raise InputError(f"{path}:{line}: where: {text!r}: {error}") from error
            masks.append(chosen.mask)
            found |= chosen.found
        return Applied(np.concatenate(masks), found)

    def check_file(self, name: str, found: set[str], elsewhere: Callable[[], set[str]]) -> None:
        condition = self._condition
        if absent := set(condition.fields) - found:
            if unknown := absent - (others := elsewhere()):
                raise no_such_field(condition.text, min(unknown), found | others)
            if not condition.handles_absence(*absent):
                raise lacks_field(condition.text, name, min(absent))

    def _gathered(self, documents: Iterable[Rows]) -> Iterator[tuple[list[Any], list[Any], object]]:
        """Yield tables that have one schema, with their lines and their file."""
        tables, lines, size = list[Any](), list[Any](), 0
        for rows in documents:
            table, path = self._table(rows), rows.part.path
            if tables and (size > _TESTED_BYTES or table.schema != tables[0].schema):
                yield tables, lines, path
                tables, lines, size = [], [], 0
            tables.append(table)
            lines.append(rows.lines)
            size += table.nbytes + rows.lines.nbytes
        if tables:
            yield tables, lines, path

    def _table(self, rows: Rows) -> Any:
        import pyarrow as pa

        table, count, text = rows.fields, len(rows.batch), rows.part.reading.text_field
        if table is None or not table.num_columns:
            table = pa.Table.from_arrays([pa.nulls(count)], ["no field"])
        if text not in self.columns or rows.chats is not None:
            return table
        table = table.select([name for name in table.column_names if name != text])
        buffers = [None, pa.py_buffer(rows.batch.offsets), pa.py_buffer(rows.batch.text)]
        return table.append_column(text, pa.Array.from_buffers(pa.large_string(), count, buffers))
