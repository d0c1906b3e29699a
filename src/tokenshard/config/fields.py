"""Value types that the settings share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from tokenshard.units import parse_count, parse_size

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}"

WRITTEN = WithJsonSchema({"type": ["number", "string"]})
Count = Annotated[int, BeforeValidator(parse_count), WRITTEN]
PositiveCount = Annotated[int, Field(gt=0), BeforeValidator(parse_count), WRITTEN]
Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size), WRITTEN]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
"""Becomes part of a file's name, so it cannot lead out of the data folder."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
