"""Removing from a manifest what only its author should see."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

_PATH = re.compile(r"(file://|~\w*|\.\.)?/+[^/].*", re.DOTALL)
_FOLDERS_IN_TEXT = re.compile(r"(?<![\w:/.*<])(?:file://)?(/[\w.+@-]{1,99})(?:/[\w.+@-]+)*/")
_LITERAL_KEYS = {
    *("text_separator", "pattern", "superword_pattern", "banned", "special_tokens"),
    *("delimiter", "end_token", "user_defined_symbols", "control_symbols", "tokens", "template"),
}
"""Settings whose values are text, even if they start with a slash."""


def without_private(value: Any) -> Any:
    """Return JSON without its notes, whose keys start with `_`, and with no local folder named."""
    if isinstance(value, dict):
        return {
            _without_folders(key): item if _is_literal(key, item) else without_private(item)
            for key, item in value.items()
            if not key.startswith("_")
        }
    if isinstance(value, list):
        return list(map(without_private, value))
    return _without_folders(value) if isinstance(value, str) else value


def _is_literal(key: str, value: object) -> bool:
    return key in _LITERAL_KEYS and not isinstance(value, dict)


def _without_folders(text: str) -> str:
    """Cut a path down to its last part. Within other text, a path must be one of this machine's."""
    if _PATH.fullmatch(text):
        return PurePosixPath(text).name
    return _FOLDERS_IN_TEXT.sub(lambda found: "" if Path(found[1]).is_dir() else found[0], text)
