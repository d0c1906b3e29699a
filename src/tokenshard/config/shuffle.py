"""The keys that order training documents. They stand at the top level, and under each blend."""

from typing import Annotated, Literal

from tokenshard.config.fields import Section, null_is

Shuffle = Literal["none", "window", "file", "full"]


class ShuffleSettings(Section):
    shuffle: Shuffle | None = None
    """None is `window` under a cap or a budget, and else `none`."""
    seed: Annotated[int, null_is(0)] = 0


SHUFFLE_KEYS = set(ShuffleSettings.model_fields)
