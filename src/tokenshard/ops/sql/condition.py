"""Tests a `where` condition on documents' fields.

A JSON value has the type that it was written with, whatever other lines hold: documents are grouped
by the types of the fields in use, and each group is tested apart. So no verdict depends on how a
file is cut into blocks.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError, suggest
from tokenshard.ops.base import Applied
from tokenshard.ops.sql.database import connect, quoted_name, quoted_string
from tokenshard.ops.sql.expression import ALL_KEYS, Expression
from tokenshard.ops.sql.operands import AMBIGUOUS_COMMA, Operands
from tokenshard.ops.sql.syntax import refusal

_INTEGER = re.compile(r'"U?BIGINT"(?!:)')
_BEYOND_BIGINT = r"(^|[^.\d])(9[2-9]\d{17}|\d{20})"
_REMEDIES = {
    AMBIGUOUS_COMMA: "Write replace(FIELD, ',', '.')::DOUBLE or replace(FIELD, ',', '')::DOUBLE",
    "Malformed JSON": "To compare what an object holds, name its key: meta.lang or meta ->> 'lang'",
    "Duplicate keys": "Two keys differ only in case. Take each key of such an object with ->>.",
    "Overflow": "Calculate with FIELD::DOUBLE, which does not overflow.",
    "Cannot compare.*(DATE|TIME)": "JSON and CSV hold dates as text. Write FIELD::TIMESTAMP.",
    "Cannot (compare|mix)|Could not convert|Failed to cast": (
        "Where a field's type varies, write TRY_CAST(FIELD AS DOUBLE), which is null for a value "
        "that is no number."
    ),
    "Conversion Error": "Write TRY_CAST, which is null for a value that it cannot convert.",
    "No function matches|best candidate": (
        "Cast the field to a type that the function takes, as in FIELD::VARCHAR, FIELD::DOUBLE "
        "or FIELD::TIMESTAMP."
    ),
    "": "Correct the condition, or the document.",
}
"""The remedy for an error is the first one whose pattern is in DuckDB's message."""


class RowError(Exception):
    """The condition cannot be tested on this row."""

    def __init__(self, row: int, error: Exception) -> None:
        message = str(error).partition("\n")[0]
        remedy = next(text for pattern, text in _REMEDIES.items() if re.search(pattern, message))
        cause = re.sub(r"^[\w ]+ Error: | #\d+", "", message).rstrip(".")[:300]
        super().__init__(f"{cause}.\n{remedy}")
        self.row = row


class Condition:
    """A parsed `where` condition."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.expression = Expression(text)
        paths = dict.fromkeys(operand.path for operand in self.expression.operands.values())
        self.columns = tuple(dict.fromkeys(path[0] for path in paths))
        """The top-level fields that it reads."""
        self.fields = [".".join(path) for path in paths]

    def test(self, table: Any) -> Applied:
        """Test each row of an Arrow table. Null counts as false, and an absent field as null."""
        import duckdb

        try:
            return self._test(table) if len(table) else Applied(np.zeros(0, np.bool_), set())
        except (duckdb.Error, ValueError, RecursionError) as error:
            if len(table) == 1:
                raise RowError(0, error) from error
        half = len(table) // 2
        first = self.test(table.slice(0, half))
        try:
            second = self.test(table.slice(half))
        except RowError as error:
            error.row += half
            raise
        return Applied(np.concatenate([first.chosen, second.chosen]), first.found | second.found)

    def _test(self, table: Any) -> Applied:
        import pyarrow as pa

        operands = Operands.of(table, self.expression)
        table = pa.table(operands.arrays or {"no field": pa.nulls(len(table))})
        chosen = np.zeros(len(table), np.bool_)
        for rows, types in self._groups(table, operands):
            part = table if isinstance(rows, slice) else table.take(rows)
            chosen[rows] = self._mask(self._evaluate(part, operands, types))
        return Applied(chosen, operands.found)

    def _groups(self, table: Any, operands: Operands) -> list[tuple[Any, dict[str, str]]]:
        """Return the rows whose JSON values have the same types, with those types.

        An object stays JSON unless keys are taken from it, so that its own keys make no groups.
        """
        if not operands.untyped:
            return [(slice(None), {})]
        types = []
        for name, text in operands.untyped.items():
            kind = f"json_structure(coalesce({text}, 'null'))::VARCHAR"
            if self.expression.operands[name].keys <= {ALL_KEYS}:
                kind = f"""regexp_replace({kind}, '[{{].*[}}]', '"JSON"')"""
            types.append(
                f"if(regexp_matches({text}, '{_BEYOND_BIGINT}'), "
                f"""replace({kind}, '"UBIGINT"', '"HUGEINT"'), {kind}) AS {quoted_name(name)}"""
            )
        groups = _query(
            table,
            "SELECT list(position), * EXCLUDE (position) FROM "
            f"(SELECT row_number() OVER () - 1 AS position, {', '.join(types)} FROM documents) "
            "GROUP BY ALL",
        )
        rows = groups.column(0)
        return [
            (np.from_dlpack(rows[i].values) if len(groups) > 1 else slice(None), kinds)
            for i, kinds in enumerate(groups.remove_column(0).to_pylist())
        ]

    def _evaluate(self, table: Any, operands: Operands, types: dict[str, str]) -> Any:
        """Return the condition's value for rows whose JSON values have these types.

        Whole numbers get 128 bits, so that arithmetic on 64-bit ids does not overflow, unless a
        function takes only 64. Null has no type, so a call on it is left out if DuckDB needs one.
        Both depend on the types alone.
        """
        import duckdb

        def query(integer: str, nulls: frozenset[str]) -> Any:
            values = operands.typed | {
                name: f"from_json({operands.untyped[name]}, {quoted_string(sized)})"
                for name, kind in types.items()
                for sized in [_INTEGER.sub(integer, kind)]
            }
            named = ", ".join(f"{sql} AS {quoted_name(name)}" for name, sql in values.items())
            # The condition is not in WHERE, because a filter reorders its parts as it runs.
            sql = f"SELECT {self.expression.sql(nulls)} FROM (SELECT {named or 1} FROM documents)"
            return _query(table, sql).column(0).combine_chunks()

        for integer in ('"HUGEINT"', '"BIGINT"'):
            with suppress(duckdb.BinderException):
                return query(integer, frozenset())
        kinds = operands.typed | types
        return query('"BIGINT"', frozenset(n for n in kinds if kinds[n] in ("NULL", '"NULL"')))

    def _mask(self, verdicts: Any) -> NDArray[np.bool_]:
        if verdicts.null_count == len(verdicts):
            return np.zeros(len(verdicts), np.bool_)
        if verdicts.type != "bool":
            remedy = "Compare it with something, as in: score >= 3"
            raise refusal(self.text, "its value is not true or false", remedy)
        mask = np.ones(verdicts.offset + len(verdicts), np.uint8)
        for bits in filter(None, verdicts.buffers()):  # Whether it is valid, and whether true.
            mask &= np.unpackbits(np.frombuffer(bits, np.uint8), count=len(mask), bitorder="little")
        return mask[verdicts.offset :].view(np.bool_)


def _query(table: Any, sql: str) -> Any:
    with connect() as connection:
        return connection.register("documents", table).sql(sql).to_arrow_table()


def no_such_field(condition: str, name: str, found: set[str]) -> InputError:
    listed = ", ".join(map(repr, sorted(found)[:40]))
    hint = suggest(name, found)
    quotes = "Name one of those. A string stands in single quotes: lang = 'en'"
    remedy = hint if hint.endswith("?") else quotes
    return refusal(condition, f"no document has the field {name!r} (they have {listed})", remedy)


def lacks_field(where: str, file_name: str, field: str) -> InputError:
    name = ".".join(map(quoted_name, field.split(".")))
    return refusal(
        where,
        f"no document of {file_name} has the field {field!r}, so all of them would be dropped",
        f"To keep such documents, write: {name} IS NULL OR (CONDITION)\n"
        f"To drop them, write: {name} IS NOT NULL AND (CONDITION)",
    )
