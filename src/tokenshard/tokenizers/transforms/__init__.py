"""Reversible changes to text that come before a tokenizer, and are saved with it.

To add one, write a module here whose `TRANSFORM` is a `Transform`, and enter the module's name in
`config.transforms.TRANSFORMS`.
"""

from importlib import import_module
from pathlib import Path

from tokenshard import console, files
from tokenshard.config.transforms import TRANSFORMS, transform_name
from tokenshard.errors import InputError
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.transforms.base import Transform, TransformedTokenizer

__all__ = ["SUFFIX", "Transform", "companion", "find", "save", "saved", "wrap"]

SUFFIX = ".transform"
_KEY = "text_transform"


def find(name: str) -> Transform:
    """Return the transform that has this key in `TRANSFORMS`."""
    transform: Transform = import_module(f"{__name__}.{name}").TRANSFORM
    return transform


def companion(model: Path) -> Path:
    """Return the path of the file that names a model's transform, whether or not it exists."""
    return model.with_name(model.name + SUFFIX)


def save(name: str, model: Path) -> Path:
    """Record beside `model` that it takes transformed text, and return the new file."""
    files.write_json(companion(model), {_KEY: name})
    return companion(model)


def saved(model: Path) -> str | None:
    """Return the name of the transform that is recorded beside `model`, if any is."""
    path = companion(model)
    if not path.exists():
        return None
    content = files.read_json(path)
    try:
        if not isinstance(content, dict) or content.keys() != {_KEY}:
            raise ValueError(f"this file must hold {_KEY}, and no other key")
        return transform_name(content[_KEY])
    except ValueError as error:
        raise InputError(
            f"{path}: {error}.\nCorrect it; if a newer tokenshard wrote it, upgrade."
        ) from None


def wrap(tokenizer: Tokenizer, model: Path | str, name: str | None = None) -> Tokenizer:
    """Put the transform `name`, or else the one saved with `model`, in front of its tokenizer.

    `model` is the file that `tokenizer` was loaded from, or a built-in name.
    """
    if name := name or (saved(model) if isinstance(model, Path) else None):
        return TransformedTokenizer(tokenizer, find(name))
    for known in TRANSFORMS if tokenizer.reserved_symbols else ():
        if tokenizer.reserved_symbols >= set(find(known).markers):
            console.warn(
                f"{model} has the markers of {known}, but is used without that transform, so its "
                f"ids are not those it was trained for. Set text_transform to {known}, or write "
                f'{{"{_KEY}": "{known}"}} to {companion(Path(model)).name} beside the model.'
            )
    return tokenizer
