"""From a name, a path or an hf:// path to a tokenizer."""

import importlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from tokenshard.errors import InputError, suggest
from tokenshard.files import refuse_lfs_pointer
from tokenshard.tokenizers.base import Tokenizer

Source = Path | str
"""A local model file, or a built-in name."""


class FamilyModule(Protocol):
    """What the module of each family defines."""

    def load(self, source: Source, delimiter: str | None) -> Tokenizer: ...

    def export(self, source: Source, folder: Path) -> list[Path]: ...


@dataclass(frozen=True)
class Family:
    module: str
    """Imported on first use, so that a job pays for its own family alone."""
    signature: bytes
    """A regular expression that matches the start of this family's files."""
    names: tuple[str, ...] = ()


FAMILIES = (  # The first match wins.
    Family("byte260", rb'\s*\{.{0,400}"pure_byte"', names=("byte260",)),
    # A protobuf whose first field is a piece, whose own first field is its text.
    Family("sentencepiece", rb"\n[\x80-\xff]?[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][^{]"),
    Family("bytelevel.boundless", rb"BoundlessBPE "),
    Family(
        "bytelevel.ranked",
        rb'[A-Za-z0-9+/]+=*[ \t]+\d+\r?\n|\{\s*"tiktoken_bundle"',
        names=("gpt2", "cl100k", "o200k"),
    ),
    Family("huggingface", rb"\s*\{"),
)
NAMES = tuple(name for family in FAMILIES for name in family.names)

_HEAD_BYTES = 4096
_FILES_IN_FOLDER = ("tokenizer.model", "spiece.model", "tokenizer.json")


def load_tokenizer(name_or_path: str | os.PathLike[str], delimiter: str | None = None) -> Tokenizer:
    """Load a model file, an `hf://` path, or a built-in name such as `byte260`.

    `delimiter` names the token that goes before each document, in place of the model's own.
    """
    module, source = _identify(name_or_path)
    return module.load(source, delimiter)


def export(name_or_path: str | os.PathLike[str], folder: Path) -> list[Path]:
    """Write a tokenizer's files to `folder`, model first. The model alone loads offline."""
    module, source = _identify(name_or_path)
    return module.export(source, folder)


def locate(location: str | os.PathLike[str]) -> Path:
    """The local model file for a path, a folder that holds a model, or an `hf://` path."""
    location = os.fspath(location)
    if location.startswith("hf://"):
        return cast(Path, importlib.import_module("tokenshard.hub").model_file(location))
    path = Path(location).expanduser()
    for candidate in (path, *(path / name for name in _FILES_IN_FOLDER)):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise InputError(
            f"{path}: this folder has no {' or '.join(_FILES_IN_FOLDER)}.\nName the model file."
        )
    raise InputError(
        f"{path}: no such tokenizer.\n"
        f"Give a model file, an hf:// path or a built-in name. {suggest(location, NAMES)}"
    )


def _identify(name_or_path: str | os.PathLike[str]) -> tuple[FamilyModule, Source]:
    for family in FAMILIES:
        if name_or_path in family.names:
            return _module(family), str(name_or_path)
    path = locate(name_or_path)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    refuse_lfs_pointer(path, head)
    for family in FAMILIES:
        if re.match(family.signature, head, re.DOTALL):
            return _module(family), path
    raise InputError(
        f"{path}: not a tokenizer, or a damaged one.\n"
        "Give a SentencePiece .model, a tokenizer.json, a tiktoken rank file"
        " or a BoundlessBPE model."
    )


def _module(family: Family) -> FamilyModule:
    return cast(FamilyModule, importlib.import_module(f"tokenshard.tokenizers.{family.module}"))
