"""The settings of one blend."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from tokenshard.config.curation import Benchmarks, CurationSettings
from tokenshard.config.fields import (
    WRITTEN,
    Count,
    FormatName,
    Location,
    Name,
    Section,
    Separator,
    null_is,
)
from tokenshard.config.shuffle import ShuffleSettings
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.units import parse_count

ADDED_KEYS = {"add_bos", "add_eos"}
"""The keys that say which tokens are added to each document."""

MAX_EPOCHS = 4.0

Budget = Annotated[
    Annotated[int, Field(gt=0)] | Literal["all"],
    BeforeValidator(lambda n: n if n == "all" else parse_count(n)),
    WRITTEN,
]


class PhaseSettings(Section):
    name: Name
    blend: Location
    tokens: Budget
    decontaminate: Benchmarks | None = None
    """None takes the blend's."""


class BlendSettings(ShuffleSettings, CurationSettings):
    """An entry under `blends`."""

    tokenizer: Name
    val_docs: Count | None = None
    max_epochs: float = Field(default=MAX_EPOCHS, gt=0, allow_inf_nan=False)
    text_separator: Separator | None = None
    format: Annotated[FormatName, null_is(DEFAULT_FORMAT.name)] = DEFAULT_FORMAT.name
    add_bos: bool | None = None
    add_eos: bool | None = None
    phases: list[PhaseSettings] = Field(min_length=1)

    @field_validator("phases")
    @classmethod
    def _distinct_names(cls, phases: list[PhaseSettings]) -> list[PhaseSettings]:
        names = Counter(phase.name.lower() for phase in phases)  # Some file systems ignore case.
        for phase in phases:
            if names[phase.name.lower()] > 1:
                raise ValueError(f"two phases are called {phase.name!r}; give each its own name")
        return phases
