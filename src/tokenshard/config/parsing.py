"""YAML to plain values, read as a person would read it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tokenshard.errors import InputError, shortened
from tokenshard.files import read_text, repeated_key
from tokenshard.units import THOUSANDS_OR_DECIMALS

_MOST_BYTES = 4 * 2**20
_VALUE_BYTES = 20
"""What each value counts for, besides its text."""
_DEEPEST = 64
_TOO_DEEP = "values are nested too deeply.\nFlatten them; no alias may contain itself."
_TOO_LARGE = "this is too large for a config.\nCheck that it is the config, or use fewer aliases."
_NO_VALUE = re.compile(r" *: +([#!&].*)")
_LABELS = ("subset", "split")
"""These are read as written, since 01, 2024_10 and `no` are names there."""
_SECTIONS = ("tokenizers", "blends")
"""These, and their entries, may be empty and have a comment."""


def read_config(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: {_TOO_LARGE}")
    config = parse_yaml(read_text(path), path)
    if not isinstance(config, dict | None):
        raise InputError(f"{path}: this is not a config.\nWrite one `key: value` a line.")
    return config or {}


def parse_yaml(text: str, origin: object) -> Any:
    """Parse one YAML document. `origin` names the file or the flag in messages."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        check_limits(root, origin)
        _check_keys(root, text, origin, ())
        return root and loader.construct_document(root)
    except RecursionError as error:
        raise InputError(f"{origin}: {_TOO_DEEP}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # "\U99999999" is no YAMLError.
        if isinstance(error, yaml.reader.ReaderError):
            line = text.count("\n", 0, error.position) + 1
        else:
            line = (getattr(error, "problem_mark", None) or loader.get_mark()).line + 1
        problem = str(getattr(error, "problem", error)).partition("\n")[0]
        raise InputError(
            f"{origin}:{line}: invalid YAML ({shortened(problem, 200)}).\n"
            "Use plain spaces, not tabs or no-break spaces. If a value is text, quote it."
        ) from error


def check_limits(config: object, origin: object) -> None:
    """Refuse values, or YAML nodes, whose aliases loop or stand for billions of values."""
    pending, size = [(config, 0)], 0
    place = origin
    while pending:
        value, depth = pending.pop()
        if isinstance(value, yaml.Node):
            place, value = f"{origin}:{value.start_mark.line + 1}", value.value
        value = list(value.items()) if isinstance(value, Mapping) else value
        if isinstance(value, list | tuple):
            pending += [(item, depth + 1) for item in value]
            size += _VALUE_BYTES * len(value)
        size += len(value) if isinstance(value, str) else 0
        if depth > _DEEPEST or size > _MOST_BYTES:
            raise InputError(f"{place}: {_TOO_DEEP if depth > _DEEPEST else _TOO_LARGE}")


def _check_keys(node: yaml.Node | None, text: str, origin: object, above: tuple[str, ...]) -> None:
    """Refuse a key that is repeated, or whose value YAML took for a comment, a tag or an anchor."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _check_keys(item, text, origin, (*above, "-"))
    lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines:
            raise repeated_key(origin, name, lines[name], line)
        lines[name], path = line, (*above, name)
        lost = value.value == "" and not value.style and _NO_VALUE.match(text, key.end_mark.index)
        if lost and not (path[0] in _SECTIONS and len(path) <= 2):
            raise InputError(
                f"{origin}:{line}: {shortened(name, 100)} has no value, since YAML leaves out "
                f"{shortened(lost[1].strip(), 100)!r}.\n"
                "If that is the value, put it in quotes. For no value, write null."
            )
        _check_keys(value, text, origin, path)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value in _LABELS and value.tag.endswith(("int", "float", "bool", "timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        try:
            value = super().construct_object(node, deep)
            return _as_people_read(node, value) if isinstance(node, yaml.ScalarNode) else value
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
            problem = f"{node.value!r} is no {kind}" if isinstance(node.value, str) else kind
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from error


def _as_people_read(node: yaml.ScalarNode, value: object) -> object:
    """Undo YAML 1.1's readings of 0100 as 64 and of 1:30 as 90."""
    if isinstance(value, str):
        if value == "None" and not node.style:
            return None
        # JSON writes some characters as two \u escapes.
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if type(value) not in (int, float):
        return value
    if re.fullmatch(r"[-+]?[\d_]+", node.value):
        return int(node.value.replace("_", ""))
    is_plain = re.fullmatch(r"[^:]{1,100}", node.value) and not THOUSANDS_OR_DECIMALS.fullmatch(
        node.value
    )
    return value if is_plain else node.value
