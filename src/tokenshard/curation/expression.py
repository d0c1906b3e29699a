"""Reads a `where` condition as DuckDB parses it, and refuses all that is not a pure expression."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenshard.errors import InputError, shortened

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
FieldPath = tuple[str, ...]

_CLASSES = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"),
}
_VARYING = re.compile(
    r"age|ago|now|today|version|transaction_timestamp|getvariable|localtime(stamp)?"
    r"|(get_)?current_(date|(local)?time(stamp)?|setting)|json_serialize_plan"
)
"""What DuckDB does not call volatile, though it follows the clock, the settings or the release."""
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^"}
_NULL_TESTS = ("IS_NULL", "IS_NOT_NULL", "DISTINCT_FROM")
_ALTERNATIVES = {"CONJUNCTION_OR", "OPERATOR_COALESCE", "GREATEST", "LEAST", "CONCAT", "LIST_VALUE"}
"""These have a value if any of their operands has one."""
_BY_SIZE = re.compile(r"COMPARE_(LESSTHAN|GREATERTHAN|(NOT_)?BETWEEN)")


@dataclass(frozen=True)
class Expression:
    sql: str
    """The condition in brackets, so that it can be placed anywhere in a query."""
    paths: list[FieldPath]
    """The fields that it reads."""
    numeric: set[FieldPath]
    """The fields that it uses in arithmetic, or compares with a number."""
    ranked: set[FieldPath]
    """The fields that it compares by size with another field."""
    root: Node

    def handles_absence(self, absent: Collection[str]) -> bool:
        tests = (node for node in _walk(self.root) if node["type"].endswith(_NULL_TESTS))
        tested = {".".join(path) for node in tests for path in _paths(node, set())}
        unhandled = {a for a in absent if not any(f"{a}.".startswith(f"{t}.") for t in tested)}
        return not _is_null(self.root, unhandled)


def refusal(condition: str, cause: str, remedy: str) -> InputError:
    return InputError(f"where: {shortened(condition, 200)!r}: {cause}.\n{remedy}")


def parse(connection: "DuckDBPyConnection", condition: str) -> Expression:
    try:
        return _parse(connection, condition)
    except RecursionError as error:
        raise refusal(condition, "it is nested too deeply", "Simplify it.") from error


def _parse(connection: "DuckDBPyConnection", condition: str) -> Expression:
    """Parse the condition both bare and in brackets: the two agree only for a single expression."""
    sql = f"({condition}\n)"
    nodes = []
    for query in (f"SELECT {condition}\nFROM documents", f"SELECT {sql} FROM documents"):
        [(answer,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
        tree = json.loads(answer, object_hook=_without_positions)
        if tree["error"]:
            remedy = "Write what would follow WHERE in SQL, such as: score >= 3 AND lang = 'en'"
            raise refusal(condition, tree["error_message"], remedy)
        nodes.append([statement["node"] for statement in tree["statements"]])
    if nodes[0] != nodes[1] or len(nodes[0]) != 1:
        raise refusal(condition, "this is more than one condition", "Join them with AND or OR.")
    [root] = nodes[0][0]["select_list"]
    _refuse_impure(connection, condition, root)
    numeric = {path for node in _walk(root) for path in _used_as_numbers(node)}
    ranked = {path for node in _walk(root) for path in _ranked(node)}
    return Expression(sql, list(dict.fromkeys(_paths(root, set()))), numeric, ranked, root)


def _without_positions(node: Node) -> Node:
    return {key: value for key, value in node.items() if not key.startswith("query_location")}


def _children(value: Any) -> Iterator[Node]:
    """Yield the nearest expressions below a part of the tree."""
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict) and "class" in child:
            yield child
        elif isinstance(child, dict | list):
            yield from _children(child)


def _walk(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        nodes.extend(_children(node))
    return nodes


def _refuse_impure(connection: "DuckDBPyConnection", condition: str, root: Node) -> None:
    alone = "A condition can use only the fields of one document."
    called = set()
    for node in _walk(root):
        if node["class"] not in _CLASSES:
            kind = node["class"].lower().replace("_", " ").replace("star", "`*`")
            raise refusal(condition, f"a {kind} is not allowed", alone)
        if node["class"] == "FUNCTION" and not node["is_operator"]:
            called.add(node["function_name"].lower())
    if not called:
        return
    functions = connection.sql(
        "SELECT lower(function_name), function_type, stability, macro_definition "
        "FROM duckdb_functions()"
    ).fetchall()
    volatile = {name for name, _, stability, _ in functions if stability == "VOLATILE"} - {"error"}
    plain = {name for name, kind, _, _ in functions if kind in ("scalar", "macro")}
    for name, _, _, definition in functions:
        if name in called:
            uses = {name, *re.findall(r"\w+", (definition or "").lower())}
            if uses & volatile or any(map(_VARYING.fullmatch, uses)):
                remedy = "For a sample that stays the same, use a hash: md5_number(text) % 10 = 0"
                raise refusal(condition, f"{name}() can differ from one run to the next", remedy)
            if name not in plain or "unnest" in uses:
                raise refusal(condition, f"{name}() is not a function of one document", alone)


def _path(node: Node) -> FieldPath | None:
    """Return the field that a node is, whether written `meta.lang` or `meta['lang']`."""
    if node["class"] == "COLUMN_REF":
        return tuple(node["column_names"])
    if node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
        whole, key = node["children"]
        if key.get("literal", {}).get("kind") == "STRING" and (path := _path(whole)):
            return (*path, key["literal"]["text"])
    return None


def _paths(node: Node, parameters: set[str]) -> Iterator[FieldPath]:
    path = _path(node)
    if not path and node["class"] == "FUNCTION":  # As in `text.lower()`.
        yield from _unless_parameter(tuple(node["qualified_name"]["path"][:-1]), parameters)
    if path:
        yield from _unless_parameter(path, parameters)
    elif node.get("syntax_type") == "LAMBDA_KEYWORD":
        names = {named[0] for named in _paths(node["lhs"], set())}
        yield from _paths(node["expr"], parameters | names)
    else:
        for child in _children(node):
            yield from _paths(child, parameters)


def _unless_parameter(path: FieldPath, parameters: set[str]) -> list[FieldPath]:
    return [path] if path and path[0] not in parameters else []


def _is_null(node: Node, absent: Collection[str]) -> bool:
    if path := _path(node):
        return ".".join(path) in absent
    kind = node.get("function_name", node["type"]).upper()
    if node["class"] == "CASE":
        return all(_is_null(check["when_expr"], absent) for check in node["case_checks"])
    operands = [_is_null(child, absent) for child in _children(node)]
    return any(operands) and (kind not in _ALTERNATIVES or all(operands))


def _is_number(node: Node) -> bool:
    literal = node.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC")
    return literal or node.get("function_name") in _ARITHMETIC


def _used_as_numbers(node: Node) -> list[FieldPath]:
    operands = list(_children(node))
    compares = node["type"].startswith("COMPARE_") and any(map(_is_number, operands))
    return list(filter(None, map(_path, operands))) if compares or _is_number(node) else []


def _ranked(node: Node) -> list[FieldPath]:
    fields = list(filter(None, map(_path, _children(node))))
    return fields if len(fields) > 1 and _BY_SIZE.match(node["type"]) else []
