"""The keys that describe a source: `docs`, an entry of a blend file, or a benchmark."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tokenshard.config.fields import Patterns, Section, Separator, Where, null_is
from tokenshard.config.reading import ReadAs

_Label = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda name: str(name) if type(name) is int else name)
]
_Share = Annotated[float, Field(ge=0, le=1)]
_Field = Annotated[str, Field(min_length=1)] | Annotated[int, Field(gt=0, strict=True)]


class ReadingSettings(Section):
    """Which files of a location are read, and how."""

    subset: _Label | None = None
    split: _Label | None = None
    include: Patterns | None = None
    read_as: ReadAs | None = None
    text_field: _Field | Annotated[tuple[_Field, ...], Field(min_length=1)] = "text"
    text_separator: Separator | None = None


class OperationSettings(Section):
    """What is done to a source's documents. A blend may set these for all of its sources."""

    where: Where | None = None
    dedup: Annotated[Literal["none", "exact", "near"], null_is("none")] = "none"
    parse_special: bool | None = None
    """None is False, but stops if many documents spell special tokens."""


class FimSettings(Section):
    """Fill in the middle: the share of documents that get it, and of those in SPM order."""

    rate: _Share
    spm: _Share = 0.5
    tokens: Annotated[list[str | int], Field(min_length=3, max_length=3)] | None = None


class SourceSettings(ReadingSettings, OperationSettings):
    fim: FimSettings | None = None


INHERITED_KEYS = {"text_separator", *OperationSettings.model_fields}
"""The keys that an entry of a blend file takes from the config, unless it has them itself."""
