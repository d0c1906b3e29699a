"""Which fields a `where` condition reads, and how it uses them."""

import re
from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

from tokenshard.ops.sql.syntax import (
    Node,
    children,
    column,
    parse,
    refusal,
    to_sql,
    walk,
    with_children,
)

FieldPath = tuple[str, ...]

ALL_KEYS = "*"
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^"}
_BY_SIZE = re.compile(r"compare_(lessthan|greaterthan|(not_)?between)")
_NUMBER_TYPE = re.compile(r"double|float|real|decimal|numeric|u?(tiny|small|big|huge)?int(eger)?")
_EXTRACTIONS = ("array_extract", "struct_extract", "array_slice")
_NULL_TESTS = ("is_null", "is_not_null", "distinct_from")
_CHOICES = ("operator_coalesce", "greatest", "least")
"""These give one of their operands."""
_TAKES_NULL = re.compile(
    r"conjunction_or|operator_coalesce|greatest|least|nullif|hash|typeof|row|struct_pack"
    r"|concat(_ws)?|(list|array)_(value|pack|append|prepend|concat|cat)"
)
"""These can have a value though an operand is null."""
_NAN_AS_NULL = (
    "CASE WHEN typeof(x) IN ('FLOAT', 'DOUBLE') AND isnan(TRY_CAST(x AS DOUBLE)) "
    "THEN NULL ELSE x END"
)
_template = cache(parse)


class Operand(NamedTuple):
    """A field, as a condition uses it."""

    path: FieldPath
    keys: frozenset[str]
    """The keys that are taken from objects within it, as `score` is in `spans[1].score`. It
    includes `ALL_KEYS` if a JSON function may look at the others."""


class Expression:
    """A parsed condition, in which each field has become a column with a name of its own.

    DuckDB ignores the case of names, so it could not tell `score` from `Score` otherwise.
    """

    def __init__(self, condition: str) -> None:
        self.operands: dict[str, Operand] = {}
        """The fields that it reads, by the names of their columns."""
        try:
            self._root = self._flattened(parse(condition), set(), frozenset())
            self.sql = cache(self._sql)
            self.sql(frozenset())
        except RecursionError as error:
            raise refusal(condition, "it is nested too deeply", "Simplify it.") from error
        for _, keys in self.operands.values():
            if len(keys) > len({key.lower() for key in keys}):
                cause = "two keys of a list's items differ only in case"
                raise refusal(condition, cause, "Take them with ->>, as in: spans[1] ->> 'Label'")
        self.numeric: set[FieldPath] = set()
        """The fields that it uses in arithmetic, or compares with a number."""
        self.ranked: set[FieldPath] = set()
        """The fields that it compares by size with another field."""
        self.cast: set[FieldPath] = set()
        """The fields that it casts to a number."""
        for node in walk(self._root):
            self._note_use(node)

    def handles_absence(self, absent: Collection[str]) -> bool:
        """Return whether the condition provides for documents that lack all of these fields.

        It does so with IS NULL, `coalesce`, or an alternative after OR.
        """
        tests = [node for node in walk(self._root) if _kind(node).endswith(_NULL_TESTS)]
        tested = {path for test in tests for node in walk(test) if (path := self._field(node))}
        unhandled = {
            name
            for name, (path, _) in self.operands.items()
            if ".".join(path) in absent and not any(path[: len(each)] == each for each in tested)
        }
        return not _rests_on(self._root, unhandled)

    def _sql(self, nulls: frozenset[str]) -> str:
        """Return the condition, without the calls that are null because these columns are."""
        return to_sql(_without_nan(_folded(self._root, nulls)))

    def _flattened(self, node: Node, parameters: set[str], keys: frozenset[str]) -> Node:
        if (path := _path(node)) and path[0] not in parameters:
            names = {operand: name for name, operand in self.operands.items()}
            name = names.get(Operand(path, keys), f"{'.'.join(path)} #{len(names)}")
            self.operands[name] = Operand(path, keys)
            return column(name) | {"alias": node["alias"]}
        if _is_lambda(node):
            parameters = parameters | {each[0] for each in map(_path, walk(node["lhs"])) if each}
        keys |= _keys_taken(node)
        for function in filter(_is_lambda, children(node)):
            keys = keys.union(*map(_keys_taken, walk(function["expr"])))
        return with_children(node, partial(self._flattened, parameters=parameters, keys=keys))

    def _field(self, node: Node) -> FieldPath | None:
        operand = self.operands.get(_column_name(node))
        return operand.path if operand else None

    def _values(self, node: Node) -> list[FieldPath]:
        """Return the fields whose value a node can have."""
        if _kind(node) in (*_CHOICES, "abs", "round", "floor", "ceil"):
            return [path for child in children(node) for path in self._values(child)]
        return list(filter(None, [self._field(node)]))

    def _note_use(self, node: Node) -> None:
        kind, operands = _kind(node), list(children(node))
        fields = [path for operand in operands for path in self._values(operand)]
        compares = kind.startswith(("compare_", *_CHOICES)) and any(map(_is_number, operands))
        if compares or kind in _ARITHMETIC:
            self.numeric.update(fields)
        elif _BY_SIZE.match(kind) and len(fields) > 1:
            self.ranked.update(fields)
        elif any(_NUMBER_TYPE.fullmatch(each.get("type_name", "").lower()) for each in operands):
            self.cast.update(fields)


def _kind(node: Node) -> str:
    return str(node.get("function_name", node["type"])).lower()


def _column_name(node: Node) -> str:
    return str(node.get("column_names", [""])[0])


def _is_lambda(node: Node) -> bool:
    return node.get("syntax_type") == "LAMBDA_KEYWORD"


def _is_number(node: Node) -> bool:
    literal = node.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC")
    return literal or _kind(node) in _ARITHMETIC


def _key(node: Node) -> str | None:
    """Return the key that a node takes from its first child, as `x.key` and `x['key']` do."""
    if _kind(node) in _EXTRACTIONS[:2] and len(operands := list(children(node))) == 2:
        literal = operands[1].get("literal", {})
        return str(literal["text"]) if literal.get("kind") == "STRING" else None
    return None


def _path(node: Node) -> FieldPath | None:
    if node["class"] == "COLUMN_REF":
        return tuple(node["column_names"])
    key = _key(node)
    return (*path, key) if key is not None and (path := _path(next(children(node)))) else None


def _keys_taken(node: Node) -> set[str]:
    if re.search("json|->", _kind(node)) or node.get("syntax_type") == "SINGLE_ARROW":
        return {ALL_KEYS}
    key = _key(node) if node["class"] == "OPERATOR" else None
    return set(node.get("column_names", [])[1:]) if key is None else {key}


def _rests_on(node: Node, columns: Collection[str]) -> bool:
    """Return whether a node's value can come only from these columns."""
    if node["class"] == "CASE":
        return all(_rests_on(check["when_expr"], columns) for check in node["case_checks"])
    operands = [_rests_on(child, columns) for child in children(node)]
    spreads = all(operands) or not _TAKES_NULL.fullmatch(_kind(node))
    return _column_name(node) in columns or (any(operands) and spreads)


def _folded(node: Node, nulls: Collection[str]) -> Node:
    node = with_children(node, partial(_folded, nulls=nulls))
    calls = node["class"] == "FUNCTION" or _kind(node) in _EXTRACTIONS
    spreads = calls and not _TAKES_NULL.fullmatch(_kind(node))
    null = _template("NULL")
    return null if _column_name(node) in nulls or (spreads and null in children(node)) else node


def _without_nan(node: Node) -> Node:
    """Make a NaN that is computed, as by 0 / 0 or by a cast, null where it is compared."""

    def guarded(operand: Node) -> Node:
        if operand["class"] not in ("FUNCTION", "CAST", "OPERATOR"):
            return operand
        return _filled(_template(_NAN_AS_NULL), operand)

    node = with_children(node, _without_nan)
    return with_children(node, guarded) if _BY_SIZE.match(_kind(node)) else node


def _filled(template: Node, x: Node) -> Node:
    return x if _column_name(template) else with_children(template, partial(_filled, x=x))
