"""The keys that order training documents. They stand at the top level, and under each blend."""

from typing import Any, Literal

from pydantic import ValidationInfo, field_validator

from tokenshard.config.fields import Section

Shuffle = Literal["none", "window", "file", "full"]


class ShuffleSettings(Section):
    shuffle: Shuffle = "none"
    seed: int = 0

    @field_validator("shuffle", "seed", mode="before")
    @classmethod
    def _null_is_the_default(cls, value: Any, info: ValidationInfo) -> Any:
        return cls.model_fields[str(info.field_name)].default if value is None else value

    @property
    def is_pooled(self) -> bool:
        """Whether documents are shuffled across a whole file or more."""
        return self.shuffle in ("file", "full")

    @property
    def file_seed(self) -> int | None:
        """The seed of the order in which files are taken, or None if they go by name."""
        return self.seed if self.shuffle in ("window", "file") else None

    def shuffling(self) -> dict[str, Any]:
        """Return `shuffle` and `seed`, or nothing by default, so that build keys stay the same."""
        is_default = self.shuffle == type(self).model_fields["shuffle"].default
        return {} if is_default else self.model_dump(include=SHUFFLE_KEYS)


SHUFFLE_KEYS = set(ShuffleSettings.model_fields)
