"""Reversible changes to text that come before a tokenizer, and are saved with it.

To add one, write a module here whose `TRANSFORM` is a `Transform`, and enter the module's name in
`config.transforms.TRANSFORMS`.
"""

from collections.abc import Set as AbstractSet
from importlib import import_module
from pathlib import Path

from tokenshard.config.transforms import IDENTITY, TRANSFORMS, transform_name
from tokenshard.errors import InputError
from tokenshard.tokenizers.base import Tokenizer, Transform
from tokenshard.tokenizers.options import Options, companion
from tokenshard.tokenizers.transforms.tokenizer import TransformedTokenizer

__all__ = ["companion", "find", "marked_by", "missing", "saved", "wrap"]


def find(name: str) -> Transform:
    """Return the transform that has this key in `TRANSFORMS`."""
    if name not in TRANSFORMS:
        raise InputError(
            f"The text transform {name!r} is not implemented, so this tokenizer cannot be used.\n"
            f"tokenshard has: {', '.join(TRANSFORMS)}."
        )
    transform: Transform = import_module(f"{__name__}.{name}").TRANSFORM
    return transform


def saved(model: Path) -> str | None:
    """Return the name of the transform that is recorded beside `model`, if any is."""
    return transform_name(Options().over_saved(model).text_transform)


def wrap(tokenizer: Tokenizer, model: Path | str, name: str | None) -> Tokenizer:
    """Put the transform `name` in front of the tokenizer that was loaded from `model`.

    `IDENTITY` asks for no transform. None means that the setting was left out.
    """
    if name is None and (marked := missing(tokenizer)):
        raise InputError(
            f"{model}: this model has the markers of {marked}, but nothing says whether to apply "
            f"that transform.\nSet text_transform to {marked}, or write "
            f'{{"text_transform": "{marked}"}} to {companion(Path(model)).name} beside the model. '
            f"For text that is transformed already, give {IDENTITY} instead."
        )
    if name is None or name == IDENTITY:
        return tokenizer
    return TransformedTokenizer(tokenizer, find(name))


def missing(tokenizer: Tokenizer) -> str | None:
    """Return the transform whose markers a tokenizer reserves, if it lacks that transform."""
    return marked_by(tokenizer.reserved_symbols)


def marked_by(symbols: AbstractSet[str]) -> str | None:
    """Return the transform whose markers are all among `symbols`."""
    return next((name for name in TRANSFORMS if symbols and symbols >= {*find(name).markers}), None)
