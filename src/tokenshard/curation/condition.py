"""Tests a `where` condition on documents' fields, in a DuckDB that can reach nothing else.

A JSON value has the type that it was written with, whatever other lines hold: documents are grouped
by the types of the fields in use, and each group is tested apart. So no verdict depends on how a
file is cut into blocks.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.expression import FieldPath, parse, refusal
from tokenshard.documents import Batch
from tokenshard.errors import InputError, suggest

_SANDBOX = {
    "enable_external_access": "false",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "temp_directory": "",
    "memory_limit": "2GB",
    "threads": "1",
}
_INTEGER = re.compile(r'"U?BIGINT"(?!:)')
_MOST_NAMES = 200
_CAST = "Correct the condition. Where a field's type varies, write TRY_CAST(field AS DOUBLE)."


class RowError(Exception):
    """DuckDB cannot test the condition on this row."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"{cause}.\n{_CAST}")
        self.row = row


@dataclass
class Chosen:
    mask: NDArray[np.bool_]
    found: set[str] = field(default_factory=set)
    """The fields that some document has, by dotted name: those in use, and their neighbours."""


class Condition:
    """A parsed `where` condition. Only one thread may use it at a time."""

    def __init__(self, text: str) -> None:
        import duckdb

        self.text = text
        self._connection = duckdb.connect(config=dict(_SANDBOX))
        self._connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true").fetchall()
        self._expression = parse(self._connection, text)
        self.columns = tuple(dict.fromkeys(path[0] for path in self._expression.paths))
        """The top-level fields that it reads."""
        self.fields = [".".join(path) for path in self._expression.paths]

    def handles_absence(self, *fields: str) -> bool:
        """Return whether it provides for documents that lack all of these `fields`.

        It does so with IS NULL, `coalesce`, or an alternative after OR.
        """
        return self._expression.handles_absence(fields)

    def test(self, table: Any) -> Chosen:
        """Test each row of an Arrow table. Null counts as false, and an absent field as null."""
        import duckdb

        try:
            return self._test(table) if len(table) else Chosen(np.zeros(0, np.bool_))
        except duckdb.Error as error:
            if len(table) == 1:
                raise RowError(0, _cause(error)) from error
        half = len(table) // 2
        first = self.test(table.slice(0, half))
        try:
            second = self.test(table.slice(half))
        except RowError as error:
            error.row += half
            raise
        return Chosen(np.concatenate([first.mask, second.mask]), first.found | second.found)

    def _query(self, table: Any, sql: str) -> Any:
        self._connection.register("documents", table)
        try:
            return self._connection.sql(sql).to_arrow_table()
        finally:
            self._connection.unregister("documents")

    def _test(self, table: Any) -> Chosen:
        chosen = Chosen(np.zeros(len(table), np.bool_))
        typed, untyped = {}, {}
        for name in self.columns:
            paths = [path for path in self._expression.paths if path[0] == name]
            column = table.field(name) if name in table.column_names else None
            marks = (column and column.metadata) or {}
            if column is None:
                typed[name] = "NULL"
            elif b"json" in marks:
                untyped[name] = _name(name)
                table = self._repaired(table, name)
            elif not all(_has(column.type, path[1:]) for path in paths):
                untyped[name] = f"to_json({_name(name)})"
            else:
                chosen.found.update(map(".".join, paths))
                typed[name] = f"nullif({_name(name)}, '')" if b"csv" in marks else _name(name)
                is_number = (name,) in self._expression.numeric
                if b"csv" in marks and (is_number or (name,) in self._expression.ranked):
                    untyped[name] = _cell_as_json(typed.pop(name), must_be_number=is_number)
        for rows, shapes in self._groups(table, untyped):
            chosen.found.update(".".join(path) for path, shape in shapes.items() if shape)
            for name, source in untyped.items():
                typed[name] = f"from_json({source}, {_string(_structure(name, shapes))})"
            part = table if isinstance(rows, slice) else table.take(rows)
            chosen.mask[rows] = self._evaluate(part, typed)
        for name, *keys in self._expression.paths:
            if keys and name in untyped and ".".join([name, *keys]) not in chosen.found:
                sample = f"SELECT json_structure({untyped[name]}) FROM documents LIMIT 100"
                for shape in set(self._query(table, sample).column(0).to_pylist()) - {None}:
                    chosen.found.update(_names(name, json.loads(shape))[:_MOST_NAMES])
        return chosen

    def _repaired(self, table: Any, name: str) -> Any:
        """Replace lone surrogate escapes, which DuckDB refuses, with U+FFFD, as in the text."""
        import pyarrow as pa

        check = f"SELECT 1 FROM documents WHERE NOT json_valid({_name(name)}) LIMIT 1"
        if not len(self._query(table, check)):
            return table
        values = (json.loads(raw or "null") for raw in table[name].to_pylist())
        mended = Batch.from_texts(json.dumps(value, ensure_ascii=False) for value in values).texts()
        index = table.column_names.index(name)
        return table.set_column(index, table.field(name), pa.array(mended, pa.large_string()))

    def _groups(
        self, table: Any, untyped: dict[str, str]
    ) -> list[tuple[Any, dict[FieldPath, str | None]]]:
        """Return the rows whose JSON fields have the same types, with those types."""
        paths = [path for path in self._expression.paths if path[0] in untyped]
        if not paths:
            return [(slice(None), {})]
        shapes = ", ".join(
            f"json_structure(json_extract({untyped[path[0]]}, {_pointer(path[1:])})) AS shape{i}"
            for i, path in enumerate(paths)
        )
        groups = self._query(
            table,
            "SELECT list(position), * EXCLUDE (position) "
            f"FROM (SELECT row_number() OVER () - 1 AS position, {shapes} FROM documents) "
            "GROUP BY ALL",
        )
        rows, *columns = groups.columns
        return [
            (
                np.from_dlpack(rows[i].values) if len(groups) > 1 else slice(None),
                {path: column[i].as_py() for path, column in zip(paths, columns, strict=True)},
            )
            for i in range(len(groups))
        ]

    def _evaluate(self, table: Any, columns: dict[str, str]) -> NDArray[np.bool_]:
        """Return whether each row meets the condition.

        The condition goes in SELECT and not in WHERE, because a filter reorders its parts as it
        runs.
        """
        named = ", ".join(f"{value} AS {_name(name)}" for name, value in columns.items()) or "1"
        sql = f"SELECT {self._expression.sql} FROM (SELECT {named} FROM documents)"
        verdicts = self._query(table, sql).column(0).combine_chunks()
        if verdicts.null_count == len(verdicts):
            return np.zeros(len(verdicts), np.bool_)
        if verdicts.type != "bool":
            remedy = "Compare it with something, as in: score >= 3"
            raise refusal(self.text, "its value is not true or false", remedy)
        mask = np.ones(verdicts.offset + len(verdicts), np.uint8)
        for bits in filter(None, verdicts.buffers()):  # Whether it is valid, and whether true.
            mask &= np.unpackbits(np.frombuffer(bits, np.uint8), count=len(mask), bitorder="little")
        return mask[verdicts.offset :].view(np.bool_)


def no_such_field(condition: str, name: str, found: set[str]) -> InputError:
    listed = ", ".join(map(repr, sorted(found)[:40]))
    hint = suggest(name, found)
    quotes = "Name one of those. A string stands in single quotes: lang = 'en'"
    remedy = hint if hint.endswith("?") else quotes
    return refusal(condition, f"no document has the field {name!r} (they have {listed})", remedy)


def lacks_field(where: str, file_name: str, field: str) -> InputError:
    name = ".".join(map(_name, field.split(".")))
    return refusal(
        where,
        f"no document of {file_name} has the field {field!r}, so all of them would be dropped",
        f"To keep such documents, write: {name} IS NULL OR (CONDITION)\n"
        f"To drop them, write: {name} IS NOT NULL AND (CONDITION)",
    )


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" Error: ")[2].rstrip(".")[:300]


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _pointer(keys: FieldPath) -> str:
    return _string("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$")


def _cell_as_json(cell: str, *, must_be_number: bool) -> str:
    """Give a CSV cell the type that it is written with. A DOUBLE would round a 64-bit id."""
    whole = f"regexp_full_match({cell}, ' *[+-]?[0-9]{{1,20}} *')"
    number = "true" if must_be_number else f"isfinite(TRY_CAST({cell} AS DOUBLE))"
    return (
        f"CASE WHEN {whole} THEN {cell}::HUGEINT::VARCHAR::JSON "
        f"WHEN {number} THEN to_json({cell}::DOUBLE) ELSE to_json({cell}) END"
    )


def _has(kind: Any, keys: FieldPath) -> bool:
    """Return whether an Arrow type has this nested field. A map may have any."""
    from pyarrow import types

    if not keys or types.is_map(kind):
        return True
    return types.is_struct(kind) and keys[0] in kind.names and _has(kind[keys[0]].type, keys[1:])


def _structure(name: str, shapes: dict[FieldPath, str | None]) -> str:
    """Return the type for `from_json` that gives each path under `name` its own shape.

    Integers get 128 bits, so that neither a 64-bit id nor a subtraction overflows.
    """
    root: dict[str, Any] = {}
    for path in sorted((path for path in shapes if path[0] == name), key=len):
        parent = root
        for key in path[:-1]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[path[-1]] = json.loads(_INTEGER.sub('"HUGEINT"', shapes[path] or '"NULL"'))
    return json.dumps(root[name])


def _names(prefix: str, shape: Any) -> list[str]:
    inner = shape.items() if isinstance(shape, dict) else []
    return [prefix, *(name for key, value in inner for name in _names(f"{prefix}.{key}", value))]
