"""The settings of one blend."""

from pydantic import Field

from tokenshard.config.fields import Count, Name, PositiveCount, Section


class PhaseSettings(Section):
    name: Name
    blend: str
    tokens: PositiveCount


class BlendSettings(Section):
    """An entry under `blends`."""

    tokenizer: Name
    val_docs: Count = 1000
    max_epochs: float = Field(default=4, gt=0, allow_inf_nan=False)
    seed: int = 0
    phases: list[PhaseSettings] = Field(min_length=1)
