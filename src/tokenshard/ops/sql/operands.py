"""Takes the fields that a condition reads from a table of documents, each as one column."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from tokenshard.documents import Batch
from tokenshard.documents.columns import strings
from tokenshard.ops.sql.database import quoted_name, quoted_string
from tokenshard.ops.sql.expression import ALL_KEYS, Expression, FieldPath, Operand

AMBIGUOUS_COMMA = "may be a decimal comma or a thousands separator"
_NEEDS_DECODING = r"\{|NaN|\\u[dD]"
"""DuckDB takes the first of two equal keys, keeps NaN, and refuses a lone surrogate."""
_SAMPLED_ROWS = 100
_MOST_NAMES = 200
_ABSENT: Any = object()


@dataclass
class Operands:
    """The columns of an expression's operands. One that the table lacks is null."""

    arrays: dict[str, Any] = field(default_factory=dict)
    typed: dict[str, str] = field(default_factory=dict)
    """SQL for each value that has one type in all rows."""
    untyped: dict[str, str] = field(default_factory=dict)
    """SQL for the JSON text of each of the others."""
    found: set[str] = field(default_factory=set)
    """The fields that some row has, by dotted name: those in use, and their neighbours."""

    @classmethod
    def of(cls, table: Any, expression: Expression) -> "Operands":
        self = cls()
        self.typed = dict.fromkeys(expression.operands, "NULL")
        for at, top in enumerate(table.schema):
            used = {n: each for n, each in expression.operands.items() if each.path[0] == top.name}
            marks, array = top.metadata or {}, table.column(at)
            if getattr(top.type, "extension_name", "") == "arrow.json" or b"json" in marks:
                self._add_json(array, used)
                continue
            for name, (path, _) in used.items():
                if self._add_typed(name, array, path) and b"csv" in marks:
                    self._read_as_cell(name, path, expression)
        return self

    def _add_typed(self, name: str, array: Any, path: FieldPath) -> bool:
        import pyarrow as pa

        sql, kind = quoted_name(name), array.type
        for depth, key in enumerate(path[1:], 1):
            if pa.types.is_map(kind):
                sql, kind = f"{sql}[{quoted_string(key)}]", kind.item_type
            elif not pa.types.is_struct(kind):
                return False
            elif key not in kind.names:
                self.found.update(".".join([*path[:depth], each]) for each in kind.names)
                return False
            else:
                at = kind.get_all_field_indices(key)[-1]
                if kind == array.type:
                    array = array.flatten()[at]
                else:
                    sql += f"[{quoted_string(key)}]"
                kind = kind[at].type
        plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        self.arrays[name] = array.cast(plain[array.type]) if array.type in plain else array
        self.typed[name] = _without_nan(sql, kind)
        self.found.add(".".join(path))
        return True

    def _read_as_cell(self, name: str, path: FieldPath, expression: Expression) -> None:
        """Give a CSV cell the type that it is written with. A DOUBLE would round a 64-bit id."""
        cell, is_number = f"nullif({quoted_name(name)}, '')", path in expression.numeric
        if not (is_number or path in expression.ranked):
            self.typed[name] = _with_decimal_point(cell) if path in expression.cast else cell
            return
        cell = _with_decimal_point(cell)
        reads = "true" if is_number else "isfinite(TRY_CAST(cell AS DOUBLE)) OR cell = 'NaN'"
        self.untyped[name] = (
            f"list_transform([{cell}], lambda cell: CASE "
            "WHEN regexp_full_match(cell, ' *[+-]?[0-9]{1,20} *') "
            "THEN cell::HUGEINT::VARCHAR::JSON "
            f"WHEN {reads} THEN to_json(nullif(cell::DOUBLE, 'NaN')) ELSE to_json(cell) END)[1]"
        )

    def _add_json(self, array: Any, used: dict[str, Operand]) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        if not used:
            return
        array = array.cast(pa.large_string())
        cells = dict.fromkeys(used, array)
        is_nested = any(operand.path[1:] for operand in used.values())
        if is_nested or pc.any(pc.match_substring_regex(array, _NEEDS_DECODING)).as_py():
            cells = _picked(array, used)
        for name, (path, _) in used.items():
            self.arrays[name], self.untyped[name] = cells[name], quoted_name(name)
            if cells[name].null_count < len(array):
                self.found.add(".".join(path))
            else:
                for text in array.drop_null()[:_SAMPLED_ROWS].to_pylist():
                    self.found.update(_names(path[0], _decoded(text)[0])[:_MOST_NAMES])


def _without_nan(sql: str, kind: Any) -> str:
    from pyarrow import types

    if types.is_null(kind):
        return "NULL"
    if "list" in str(kind).partition("<")[0] and types.is_floating(kind.value_type):
        return f"list_transform({sql}, lambda item: nullif(item, 'NaN'))"
    return f"nullif({sql}, 'NaN')" if types.is_floating(kind) else sql


def _with_decimal_point(cell: str) -> str:
    """Return SQL that rewrites 3,5 and 1.234,5 and 1,234.5 as DuckDB reads numbers."""

    def is_like(pattern: str) -> str:
        return f"regexp_full_match({cell}, ' *[+-]?{pattern} *')"

    either = is_like(r"[1-9]\d{0,2},\d{3}")
    decimal = is_like(r"(\d*|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?")
    thousands = is_like(r"\d{1,3}(,\d{3})+(\.\d+)?")
    return (
        f"CASE WHEN NOT contains({cell}, ',') THEN {cell} "
        f"WHEN {either} THEN error('the comma in ' || {cell} || ' {AMBIGUOUS_COMMA}') "
        f"WHEN {decimal} THEN translate({cell}, ',.', '.') "
        f"WHEN {thousands} THEN replace({cell}, ',', '') ELSE {cell} END"
    )


def _picked(array: Any, used: dict[str, Operand]) -> dict[str, Any]:
    """Return the JSON text of each operand within a column of JSON text."""
    cells: dict[str, list[bytes]] = {name: [] for name in used}
    wanted = [(path[1:], keys - {ALL_KEYS} and keys, cells[n]) for n, (path, keys) in used.items()]
    for text in array.to_pylist():
        whole, encode = _decoded(text) if text else (_ABSENT, bytes)
        for inner, keys, texts in wanted:
            value = whole
            for key in inner:
                value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
            if value is _ABSENT:
                texts.append(b"")
            else:
                texts.append(encode(_narrowed(value, keys, encode) if keys else value))
    arrays = {}
    for name, texts in cells.items():
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        joined = Batch(np.frombuffer(b"".join(texts), np.uint8), np.append(0, sizes.cumsum()))
        arrays[name] = strings(joined, present=sizes > 0)
    return arrays


def _decoded(text: str) -> tuple[Any, Callable[[Any], bytes]]:
    """Return a value, and a function that can write it. Only `json` reads NaN and surrogates."""
    try:
        return msgspec.json.decode(text), msgspec.json.encode
    except msgspec.DecodeError:
        constants = {"Infinity": np.inf, "-Infinity": -np.inf}
        return json.loads(text, parse_constant=constants.get), _leniently_encoded


def _leniently_encoded(value: Any) -> bytes:
    """Write infinities, and U+FFFD for each lone surrogate, as in the text."""
    return Batch.from_texts([json.dumps(value, ensure_ascii=False)]).texts()[0].encode()


def _narrowed(value: Any, keys: frozenset[str], encode: Callable[[Any], bytes]) -> Any:
    """Give every object the same keys, so that all have one type. One string holds the others."""
    if isinstance(value, list):
        return [_narrowed(item, keys, encode) for item in value]
    if not isinstance(value, dict):
        return value
    named = {key: _narrowed(value.get(key), keys, encode) for key in sorted(keys - {ALL_KEYS})}
    others = {key: item for key, item in value.items() if key not in named}
    return named | (others if ALL_KEYS in keys else {ALL_KEYS: encode(others).decode()})


def _names(prefix: str, value: Any) -> list[str]:
    inner = value.items() if isinstance(value, dict) else []
    return [prefix, *(name for key, item in inner for name in _names(f"{prefix}.{key}", item))]
