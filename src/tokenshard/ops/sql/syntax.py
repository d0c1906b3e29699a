"""A `where` condition as DuckDB's syntax tree. All that is not a pure expression is refused."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from tokenshard.errors import InputError, shortened, suggest
from tokenshard.ops.sql.database import connect

Node = dict[str, Any]

_CLASSES = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"),
}
_VARYING = re.compile(
    r"age|ago|now|today|version|transaction_timestamp|getvariable|localtime(stamp)?"
    r"|(get_)?current_(date|(local)?time(stamp)?|setting)|json_serialize_plan"
)
"""What DuckDB does not call volatile, though it follows the clock, the settings or the release."""
_ALONE = "A condition can use only the fields of one document."


def refusal(condition: str, cause: str, remedy: str) -> InputError:
    return InputError(f"where: {shortened(condition, 200)!r}: {cause}.\n{remedy}")


def parse(condition: str) -> Node:
    """Parse the condition both bare and in brackets: the two agree only for a single expression."""
    bare, bracketed = (
        _parsed(f"SELECT {text} FROM documents") for text in (f"{condition}\n", f"({condition}\n)")
    )
    for tree in (bare, bracketed):
        if tree["error"]:
            remedy = "Write what would follow WHERE in SQL, such as: score >= 3 AND lang = 'en'"
            raise refusal(condition, tree["error_message"], remedy)
    queries = [each["node"] for each in bare["statements"]]
    if len(queries) != 1 or queries != [each["node"] for each in bracketed["statements"]]:
        raise refusal(condition, "this is more than one condition", "Join them with AND or OR.")
    root: Node = queries[0]["select_list"][0]
    for node in walk(root):
        if node["class"] not in _CLASSES:
            kind = node["class"].lower().replace("_", " ").replace("star", "`*`")
            raise refusal(condition, f"a {kind} is not allowed", _ALONE)
        if node["class"] == "FUNCTION" and not node["is_operator"]:
            _check_function(condition, node["function_name"].lower())
    return root


def to_sql(root: Node) -> str:
    tree = _parsed("SELECT 1")
    tree["statements"][0]["node"]["select_list"] = [root]
    return _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")


def column(*names: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(names)}


def children(value: Any) -> Iterator[Node]:
    """Yield the nearest expressions below a part of the tree."""
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict) and "class" in child:
            yield child
        elif isinstance(child, dict | list):
            yield from children(child)


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of `node` in which `change` has been applied to each of its `children`."""

    def changed(part: Any) -> Any:
        if isinstance(part, dict):
            return change(part) if "class" in part else with_children(part, change)
        return list(map(changed, part)) if isinstance(part, list) else part

    return {key: changed(part) for key, part in node.items()}


def walk(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        nodes.extend(children(node))
    return nodes


def _call(function: str, argument: str) -> str:
    with connect() as connection:
        [(answer,)] = connection.execute(f"SELECT {function}(?)", [argument]).fetchall()
    return str(answer)


def _parsed(query: str) -> Node:
    tree: Node = json.loads(_call("json_serialize_sql", query), object_hook=_normalized)
    return tree


def _normalized(node: Node) -> Node:
    """Leave out positions, and write a call such as `text.lower()` as `lower(text)`."""
    if node.get("class") == "FUNCTION" and node["schema"]:
        *owner, name = node["qualified_name"]["path"]
        node["arguments"].insert(0, {"name": "", "expression": column(*owner)})
        node |= {"catalog": "", "schema": "", "qualified_name": {"path": [name]}}
    return {key: value for key, value in node.items() if not key.startswith("query_location")}


@cache
def _functions() -> dict[str, tuple[bool, bool]]:
    """Return whether each function's result can vary, and whether it works on one row."""
    with connect() as connection:
        rows = connection.sql(
            "SELECT lower(function_name), bool_or(stability = 'VOLATILE'), "
            "bool_or(function_type IN ('scalar', 'macro')), string_agg(macro_definition) "
            "FROM duckdb_functions() GROUP BY ALL"
        ).fetchall()
    volatile = {name for name, is_volatile, _, _ in rows if is_volatile} - {"error"}
    functions = {}
    for name, _, scalar, definition in rows:
        uses = {name, *re.findall(r"\w+", (definition or "").lower())}
        varies = bool(uses & volatile) or any(map(_VARYING.fullmatch, uses))
        functions[name] = varies, scalar and "unnest" not in uses
    return functions


def _check_function(condition: str, name: str) -> None:
    if name not in _functions():
        hint = suggest(name, _functions())
        remedy = hint if hint.endswith("?") else "DuckDB's manual lists its functions."
        raise refusal(condition, f"there is no function {name}()", remedy)
    varies, scalar = _functions()[name]
    if varies:
        remedy = "For a sample that stays the same, use a hash: md5_number(text) % 10 = 0"
        raise refusal(condition, f"{name}() can differ from one run to the next", remedy)
    if not scalar:
        raise refusal(condition, f"{name}() is not a function of one document", _ALONE)
