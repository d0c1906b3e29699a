"""Reversible changes to text that come before a tokenizer, and are saved with it.

To add one, write a module here whose `TRANSFORM` is a `Transform`, and enter the module's name in
`config.transforms.TRANSFORMS`.
"""

import json
from importlib import import_module
from pathlib import Path

from tokenshard import console, files
from tokenshard.config.transforms import COMPANION_SUFFIX, IDENTITY, TRANSFORMS, transform_name
from tokenshard.errors import InputError
from tokenshard.tokenizers.base import Tokenizer, Transform
from tokenshard.tokenizers.transforms.tokenizer import TransformedTokenizer

__all__ = [
    "Transform",
    "companion",
    "content",
    "find",
    "missing",
    "save",
    "saved",
    "unused",
    "wrap",
]

_KEY = "text_transform"


def find(name: str) -> Transform:
    """Return the transform that has this key in `TRANSFORMS`."""
    if name not in TRANSFORMS:
        raise InputError(
            f"The text transform {name!r} is not implemented, so this tokenizer cannot be used.\n"
            f"tokenshard has: {', '.join(TRANSFORMS)}."
        )
    transform: Transform = import_module(f"{__name__}.{name}").TRANSFORM
    return transform


def companion(model: Path) -> Path:
    """Return the path of the file that names a model's transform, whether or not it exists."""
    return model.with_name(model.name + COMPANION_SUFFIX)


def save(name: str, model: Path) -> Path:
    """Record beside `model` that it takes transformed text, and return the new file."""
    return files.write_bytes(companion(model), content(name))


def content(name: str) -> bytes:
    """Return the bytes of the companion file that names this transform."""
    return f"{json.dumps({_KEY: name}, indent=2)}\n".encode()


def saved(model: Path) -> str | None:
    """Return the name of the transform that is recorded beside `model`, if any is."""
    path = companion(model)
    if not path.exists():
        return None
    stated = files.read_json(path)
    try:
        if not isinstance(stated, dict) or stated.keys() != {_KEY}:
            raise ValueError(f"this file must hold {_KEY}, and no other key")
        return transform_name(stated[_KEY])
    except ValueError as error:
        raise InputError(
            f"{path}: {error}.\nCorrect it; if a newer tokenshard wrote it, upgrade."
        ) from None


def wrap(tokenizer: Tokenizer, model: Path | str, name: str | None = None) -> Tokenizer:
    """Put the transform `name`, or else the one saved with `model`, in front of its tokenizer.

    `model` is the file that `tokenizer` was loaded from, or a built-in name. The name `IDENTITY`
    says that the caller knows there to be no transform.
    """
    if name == IDENTITY:
        return tokenizer
    if name := name or (saved(model) if isinstance(model, Path) else None):
        return TransformedTokenizer(tokenizer, find(name))
    if name := missing(tokenizer):
        console.warn(
            f"{model} {unused(name)} Set text_transform to {name}, or write "
            f'{{"{_KEY}": "{name}"}} to {companion(Path(model)).name} beside the model.'
        )
    return tokenizer


def missing(tokenizer: Tokenizer) -> str | None:
    """Return the transform whose markers a tokenizer reserves, if it lacks that transform."""
    symbols = tokenizer.reserved_symbols
    return next((name for name in TRANSFORMS if symbols and symbols >= {*find(name).markers}), None)


def unused(name: str) -> str:
    """Return what every warning says of a model whose transform is `missing`."""
    return (
        f"has the markers of {name}, but is used without that transform, so its ids are not "
        "those that it was trained for."
    )
