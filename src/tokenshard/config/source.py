"""The keys that describe a source: `docs`, an entry of a blend file, or a benchmark."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator

from tokenshard.config.fields import (
    Count,
    Location,
    Patterns,
    PositiveCount,
    Section,
    Separator,
    Where,
    null_is,
)
from tokenshard.config.reading import ReadAs

_Label = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda name: str(name) if type(name) is int else name)
]
_Share = Annotated[float, Field(ge=0, le=1)]
_Field = Annotated[str, Field(min_length=1)] | Annotated[int, Field(gt=0, strict=True)]
_Fields = _Field | Annotated[tuple[_Field, ...], Field(min_length=1)]


def _as_entries(value: Any) -> Any:
    """Read a lone entry as a list of one, and a lone path as an entry."""
    entries = [] if value is None else value if isinstance(value, list) else [value]
    for entry in entries:
        if not (entry and isinstance(entry, str | dict)):
            raise ValueError(
                f"{entry!r} is not a location; give a path, or {{path: ..., text_field: ...}}"
            )
    return [{"path": entry} if isinstance(entry, str) else entry for entry in entries]


LOCATIONS = BeforeValidator(_as_entries), WithJsonSchema({"type": ["array", "string"]})
"""The annotations of a list whose items each have a `path`."""


class ReadingSettings(Section):
    """Which files of a location are read, and how."""

    subset: _Label | None = None
    split: _Label | None = None
    include: Patterns | None = None
    read_as: ReadAs | None = None
    text_field: _Fields = "text"
    text_separator: Separator | None = None


class OperationSettings(Section):
    """What is done to a source's documents. A blend may set these for all of its sources."""

    where: Where | None = None
    dedup: Annotated[Literal["none", "exact", "near"], null_is("none")] = "none"
    parse_special: bool | None = None
    """None acts as False, but the build stops if many documents spell special tokens."""


class FimSettings(Section):
    """Fill in the middle: the share of documents that get it, and of those in SPM order."""

    rate: _Share
    spm: _Share = 0.5
    tokens: Annotated[list[str | int], Field(min_length=3, max_length=3)] | None = None


class AgainstSettings(ReadingSettings):
    """Documents that a source must not repeat, read by default with its field and separator."""

    path: Location
    """A location, or the name of an entry."""
    text_field: _Fields | None = None  # type: ignore[assignment]


class SourceSettings(ReadingSettings, OperationSettings):
    fim: FimSettings | None = None
    min_tokens: Count | None = None
    max_tokens: PositiveCount | None = None
    dedup_against: Annotated[list[AgainstSettings], *LOCATIONS] = []

    @field_validator("max_tokens")
    @classmethod
    def _not_below_the_least(cls, most: int | None, others: ValidationInfo) -> int | None:
        if most and most < (least := others.data.get("min_tokens") or 0):
            raise ValueError(f"it is below min_tokens, {least:,}; raise it, or lower that")
        return most


INHERITED_KEYS = {"text_separator", *OperationSettings.model_fields}
"""The keys that an entry of a blend file takes from the config, unless it has them itself."""
