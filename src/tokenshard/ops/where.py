"""`where`: choosing documents by a SQL condition on their fields."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tokenshard.documents import Rows
from tokenshard.documents.columns import strings
from tokenshard.errors import InputError, shortened
from tokenshard.ops.base import Applied, DocumentOp
from tokenshard.ops.sql.condition import (
    Condition,
    RowError,
    lacks_field,
    no_such_field,
)

_TESTED_BYTES = 16 * 2**20
"""How many bytes of fields one query tests, since each query costs a millisecond or two."""


class Where(DocumentOp):
    version = 2

    def __init__(self, text: str) -> None:
        self._condition = Condition(text)
        self.columns = self._condition.columns

    def apply(self, documents: Iterable[Rows]) -> Applied:
        import pyarrow as pa

        masks, found = [np.zeros(0, np.bool_)], set[str]()
        for tables, lines, path in self._gathered(documents):
            try:
                tested = self._condition.test(pa.concat_tables(tables))
            except RowError as error:
                line, text = np.concatenate(lines)[error.row], shortened(self._condition.text, 200)
                raise InputError(f"{path}:{line}: where: {text!r}: {error}") from error
            masks.append(tested.chosen)
            found |= tested.found
        return Applied(np.concatenate(masks), found)

    def check_file(self, name: str, found: set[str], elsewhere: Callable[[], set[str]]) -> None:
        condition = self._condition
        if absent := set(condition.fields) - found:
            if unknown := absent - (others := elsewhere()):
                raise no_such_field(condition.text, min(unknown), found | others)
            if not condition.expression.handles_absence(absent):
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
        return table.append_column(text, strings(rows.batch))
