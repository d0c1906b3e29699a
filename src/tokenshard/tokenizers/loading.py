"""Loading a tokenizer from a name, a path or an hf:// path."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenshard import console
from tokenshard.tokenizers import delimiters, folders, saving, transforms
from tokenshard.tokenizers.base import Origin, Tokenizer
from tokenshard.tokenizers.families import Location, export, identify
from tokenshard.tokenizers.options import DEFAULTS, Options


def load_tokenizer(name_or_path: Location, delimiter: str | int | None = None) -> Tokenizer:
    """Load a model file, a folder, an `hf://` path, or a built-in name such as `byte260`.

    `delimiter` names the token that goes before each document, in place of the model's own.
    """
    return load(name_or_path, Options(None if delimiter is None else str(delimiter)))


def load(location: Location, options: Options = DEFAULTS) -> Tokenizer:
    family, source = identify(location)
    options = options.over_saved(source)
    if family.converts or options.additions or family.completed(source):
        with TemporaryDirectory() as folder:
            model = export(source, Path(folder), options, with_settings=True)[0]
            with folders.blaming(source, model):
                return load(model)
    tokenizer = family.module.load(source, options.delimiter)
    if options.end_token is not None:
        tokens, special = tokenizer.token_bytes(), tokenizer.special_tokens
        tokenizer.eos_id = delimiters.find(source, options.end_token, special, tokens, "end_token")
    if min(tokenizer.bos_id, tokenizer.eos_id) < 0:  # Either stands in for the other.
        tokenizer.bos_id = tokenizer.eos_id = max(tokenizer.bos_id, tokenizer.eos_id)
    tokenizer = transforms.wrap(tokenizer, source, options.text_transform)
    if not (tokenizer.transform or transforms.missing(tokenizer)):
        options = replace(options, text_transform=None)
    paths = [source, *folders.settings_beside(source)] if isinstance(source, Path) else []
    contents = tuple((path.name, path.read_bytes()) for path in paths)
    tokenizer.origin = tokenizer.plain.origin = _Origin(Path(source).name, contents, options)
    return tokenizer


class _Origin(Origin):
    def load(self) -> Tokenizer:
        return _restored(self)

    def save(self, tokenizer: Tokenizer, folder: str | os.PathLike[str]) -> None:
        saving.save(tokenizer, folder)


@lru_cache(maxsize=2)
def _restored(origin: Origin) -> Tokenizer:
    """Load a tokenizer from its origin. It is cached, since a pool sends it with every task.

    The cache is not on `_Origin.load`, since dill would pickle a new cache along with that.
    """
    with origin.unpacked() as source, console.muted(True):
        return load(source, origin.options)
