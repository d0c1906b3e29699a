"""The settings that apply to a ready-made model, and the file that keeps some beside it."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tokenshard import files
from tokenshard.config.transforms import COMPANION_SUFFIX, IDENTITY, transform_name
from tokenshard.errors import InputError

if TYPE_CHECKING:
    from tokenshard.config.tokenizer import TokenizerSettings

_SAVED_KEYS = ("text_transform", "delimiter", "end_token")
"""The options for which no model file has a place."""


def companion(model: Path) -> Path:
    """Return the path of the file that holds a model's saved options, whether or not it exists."""
    return model.with_name(model.name + COMPANION_SUFFIX)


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
        """Return the options in a tokenizer's settings, less those that training builds in."""
        keys = {field.name for field in fields(cls)} if settings.model else {*_SAVED_KEYS}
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

    def over_saved(self, model: Path | str) -> Self:
        """Return these options, with those that are saved beside `model` in place of any unset."""
        if isinstance(model, str) or not (path := companion(model)).exists():
            return self
        saved = files.read_json(path)
        try:
            if not (isinstance(saved, dict) and saved and saved.keys() <= {*_SAVED_KEYS}):
                raise ValueError(
                    f"this file must hold {' or '.join(_SAVED_KEYS)}, and no other key"
                )
            if "text_transform" in saved and self.text_transform is None:
                saved["text_transform"] = transform_name(saved["text_transform"]) or IDENTITY
        except ValueError as error:
            raise InputError(
                f"{path}: {error}.\nCorrect it; if a newer tokenshard wrote it, upgrade."
            ) from None
        kept: dict[str, Any] = {
            key: str(value)
            for key, value in saved.items()
            if getattr(self, key) is None and value is not None
        }
        return replace(self, **kept)

    def serialized(self) -> bytes:
        """Return the bytes of the companion file. They are empty if there is nothing to save."""
        chosen = {key: getattr(self, key) for key in _SAVED_KEYS if getattr(self, key) is not None}
        return f"{json.dumps(chosen, indent=2)}\n".encode() if chosen else b""

    def save(self, model: Path) -> list[Path]:
        """Write the companion file of `model`, if it needs one."""
        content = self.serialized()
        return [files.write_bytes(companion(model), content)] if content else []


DEFAULTS = Options()
