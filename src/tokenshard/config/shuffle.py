"""The keys that order training documents. They stand at the top level, and under each blend."""

from typing import Any, Literal

from pydantic import field_validator

from tokenshard.config.fields import Section

Shuffle = Literal["none", "window", "file", "full"]


class ShuffleSettings(Section):
    shuffle: Shuffle | None = None
    """None is `window` under a cap or a budget, and else `none`."""
    seed: int = 0

    @field_validator("seed", mode="before")
    @classmethod
    def _null_is_zero(cls, value: Any) -> Any:
        return 0 if value is None else value


SHUFFLE_KEYS = set(ShuffleSettings.model_fields)
