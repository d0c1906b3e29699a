"""The settings that apply to a ready-made model."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from tokenshard.config.tokenizer import TokenizerSettings


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the model."""

    delimiter: str | None = None
    end_token: str | None = None
    pattern: str | None = None
    special_tokens: tuple[str, ...] | None = None
    normalizer: str | None = None
    text_transform: str | None = None

    @classmethod
    def of(cls, settings: "TokenizerSettings") -> Self:
        """Return the options in a tokenizer's settings.

        For a trained one, only the start and end tokens are taken: the rest are in its files.
        """
        keys = {field.name for field in fields(cls)} if settings.model else _BOUNDARY_KEYS
        given = settings.model_dump(include=keys, exclude_defaults=True)
        typed: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else str(value)
            for key, value in given.items()
            if value is not None
        }
        return cls(**typed)

    @property
    def additions(self) -> dict[str, Any]:
        """The options that are set, among those that only some families take."""
        keys = ("pattern", "special_tokens", "normalizer")
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    @property
    def boundaries(self) -> "Options":
        """The options that `export` does not write into the files: the start and end tokens."""
        return Options(self.delimiter, self.end_token)


_BOUNDARY_KEYS = {"delimiter", "end_token"}
DEFAULTS = Options()
