"""Value types that the settings share."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from tokenshard.config.reading import checked_patterns, checked_separator
from tokenshard.errors import USE_UTF8
from tokenshard.files import has_control
from tokenshard.formats import FORMATS
from tokenshard.units import parse_count, parse_size

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}"

WRITTEN = WithJsonSchema({"type": ["number", "string"]})
Count = Annotated[int, BeforeValidator(parse_count), WRITTEN]
PositiveCount = Annotated[int, Field(gt=0), BeforeValidator(parse_count), WRITTEN]
Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size), WRITTEN]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
"""A name becomes part of a file's name, so its pattern keeps it from leaving the data folder."""

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]

_LONGEST_PATH = 4096


def checked_location(text: str) -> str:
    """Return a path or URL as it is, or raise ValueError if no file could have that name."""
    if "\0" in text or len(text) > _LONGEST_PATH:
        raise ValueError(f"a path has no NUL, and at most {_LONGEST_PATH:,} characters; correct it")
    try:
        os.fsencode(Path(text).expanduser())
    except UnicodeEncodeError:
        raise ValueError(f"this locale cannot spell {text!r}.\n{USE_UTF8[:-1]}") from None
    except RuntimeError:
        raise ValueError(f"{text!r} starts at no user's home; write the path in full") from None
    return text


def checked_condition(text: str) -> str:
    """Return a `where` condition without the space around it, or raise ValueError."""
    if not text.strip() or has_control("".join(text.split())):
        raise ValueError("it is blank, or has a control character; write a condition, or null")
    return text.strip()


def _checked_json(value: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(value, sort_keys=True, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise ValueError(
            "only text, finite numbers, true, false and null may stand here; put others in quotes"
        ) from None
    return value


def null_is(default: object) -> BeforeValidator:
    """Let null stand for a default, so that a blend can undo what it takes from the top level."""
    return BeforeValidator(lambda value: default if value is None else value)


Location = Annotated[str, AfterValidator(checked_location)]
Where = Annotated[str, AfterValidator(checked_condition)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_checked_json)]
Separator = Annotated[str, BeforeValidator(checked_separator)]
Patterns = Annotated[
    tuple[str, ...],
    BeforeValidator(checked_patterns),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
