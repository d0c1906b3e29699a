"""YAML to plain values, within limits that keep every later step quick and finite."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tokenshard.errors import InputError, shortened
from tokenshard.files import read_text
from tokenshard.units import format_size

MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_CHARACTERS = 2**22
MAX_DIGITS = 100

_TOO_DEEP = f"values are nested over {MAX_DEPTH} deep.\nFlatten them; no alias may contain itself"
_TOO_LARGE = (
    f"a config holds at most {MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters, counting "
    "each alias in full.\nShorten it, or use fewer aliases"
)
_TOO_MANY_DIGITS = f"a number has over {MAX_DIGITS} digits.\nIf it is text, put it in quotes"


class LimitError(InputError):
    """A config is larger or deeper than we read."""


def read_config(path: Path) -> dict[str, Any]:
    if (size := path.stat().st_size) > MAX_CHARACTERS:
        raise InputError(
            f"{path}: this file has {format_size(size)}, and a config may have "
            f"{format_size(MAX_CHARACTERS)}.\nCheck that it is the config, or shorten it."
        )
    config = parse_yaml(read_text(path), path)
    if not isinstance(config, dict | None):
        raise InputError(f"{path}: this is not a config.\nWrite one `key: value` a line.")
    return config or {}


def parse_yaml(text: str, origin: object) -> Any:
    """Parse one YAML document. `origin` names the file or the flag in messages."""
    loader = None
    try:
        loader = _Loader(text, origin)
        return loader.get_single_data()
    except (
        yaml.YAMLError,
        ValueError,
        OverflowError,
    ) as error:  # "\U99999999" raises the last two.
        if mark := getattr(error, "problem_mark", None) or (loader and loader.get_mark()):
            line = mark.line + 1
        else:  # PyYAML looks for control characters before it starts to parse.
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = str(getattr(error, "problem", error)).partition("\n")[0]
        remedy = getattr(error, "note", None) or "Correct it; indent with spaces, not tabs"
        raise InputError(
            f"{origin}:{line}: invalid YAML ({shortened(problem, 200)}).\n{remedy}."
        ) from error


def check_limits(config: object, origin: object) -> None:
    """Refuse values beyond the limits. This covers configs that `parse_yaml` did not parse."""
    pending, values, characters = [(config, 0)], 0, 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, Mapping):
            value = [*value.keys(), *value.values()]
        if isinstance(value, list | tuple):
            pending += [(item, depth + 1) for item in value]
        values += 1
        characters += len(value) if isinstance(value, str | bytes) else 0
        if depth > MAX_DEPTH:
            raise LimitError(f"{origin}: {_TOO_DEEP}.")
        if values + len(pending) > MAX_VALUES or characters > MAX_CHARACTERS:
            raise LimitError(f"{origin}: {_TOO_LARGE}.")
        if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
            raise LimitError(f"{origin}: {_TOO_MANY_DIGITS}.")


class _Loader(yaml.SafeLoader):
    """Measures the document as it is read, since a few aliases can stand for billions of values."""

    def __init__(self, text: str, origin: object) -> None:
        if len(text) > MAX_CHARACTERS:
            raise LimitError(f"{origin}: {_TOO_LARGE}.")
        super().__init__(text)
        self._origin = origin
        self._values = self._characters = self._depth = self._deepest = 0
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}
        """The values, characters and depth of each node that has been read to its end."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            self._add(event, *self._sizes.get(node, (0, 0, MAX_DEPTH + 1)))
            return node
        values, characters, deepest, self._deepest = (
            self._values,
            self._characters,
            self._deepest,
            0,
        )
        self._add(event, 1, len(getattr(event, "value", "")), 0)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        depth, self._deepest = self._deepest - self._depth, max(self._deepest, deepest)
        self._sizes[node] = self._values - values, self._characters - characters, depth
        return node

    def _add(self, event: yaml.Event, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, self._depth + depth)
        if self._deepest > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._refusal(event, _TOO_LARGE)

    def _refusal(self, place: Any, cause: str) -> LimitError:
        return LimitError(f"{self._origin}:{place.start_mark.line + 1}: {cause}.")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        if kind in ("int", "float") and len(node.value) > MAX_DIGITS:
            raise self._refusal(node, _TOO_MANY_DIGITS)
        try:
            value = super().construct_object(node, deep)
            if isinstance(value, str):  # JSON writes some characters as two \u escapes.
                value = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
                os.fsencode(value)
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
            remedy = "Remove the lone surrogate" if kind == "str" else "If it is text, quote it"
            problem = (
                f"{node.value!r} is no {kind}" if isinstance(node.value, str) else f"no {kind}"
            )
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark, remedy) from error
        return value
