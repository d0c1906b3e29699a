"""The families of tokenizers: finding a model, telling its family, and copying its files."""

import codecs
import importlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, cast

from tokenshard import files, hub
from tokenshard.errors import InputError, suggest
from tokenshard.hub.models import USUAL_NAMES
from tokenshard.tokenizers import folders
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.options import DEFAULTS, Options, companion

Location = str | os.PathLike[str]
"""A built-in name, a file, a folder or an hf:// path."""
Source = Path | str
"""A local model file, or a built-in name."""


class FamilyModule(Protocol):
    """What the module of each family defines."""

    def load(self, source: Source, delimiter: str | None) -> Tokenizer: ...

    def export(self, source: Source, folder: Path, **additions: Any) -> list[Path]: ...

    def with_added_tokens(self, model: Path, listed: list[folders.ListedToken]) -> bytes | None: ...


@dataclass(frozen=True)
class Family:
    module_name: str
    """The module is imported on first use, so that a job loads only its own family."""
    signature: bytes
    """A regular expression that matches the start of this family's files."""
    names: tuple[str, ...] = ()
    usual_name: str = "tokenizer.model"
    """What its model is called in a folder of its own."""
    lacks: tuple[str, ...] = ()
    """The options that its files do not hold, and that its `export` takes."""
    converts: bool = False
    """Whether it has no `load`, since its `export` writes another family's file."""
    copied: bool = False
    """Whether it has no `export`, since its model is one file that is copied as it is."""
    takes_added: bool = False
    """Whether it has `with_added_tokens`, for the tokens that transformers lists beside a model."""

    @property
    def module(self) -> FamilyModule:
        return cast(FamilyModule, importlib.import_module(f"{__package__}.{self.module_name}"))

    def completed(self, source: Source) -> bytes | None:
        """Return the model with the added tokens that only its settings list, if there are any."""
        listed = folders.added_tokens(Path(source)) if self.takes_added else []
        return self.module.with_added_tokens(Path(source), listed) if listed else None

    def export(self, source: Source, folder: Path, **additions: Any) -> list[Path]:
        if completed := self.completed(source):
            with TemporaryDirectory() as scratch:
                model = files.write_bytes(Path(scratch, Path(source).name), completed)
                with folders.blaming(source, model):
                    return self.export(model, folder, **additions)
        if not self.copied:
            return self.module.export(source, folder, **additions)
        self.module.load(source, None)  # A damaged model is refused.
        return [files.write_bytes(folder / Path(source).name, Path(source).read_bytes())]


_VOCAB_ENTRY = rb'\s*"(?:[^"\\]|\\.)*"\s*:\s*\d+\s*'

FAMILIES = (  # The first match wins.
    Family("byte260", rb'\s*\{.{0,400}"pure_byte"', names=("byte260",)),
    # A protobuf whose first field is a piece, whose own first field is its text.
    Family(
        "sentencepiece.tokenizer",
        rb"\n[\x80-\xff]?[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][^{]",
        takes_added=True,
    ),
    Family("bytelevel.boundless.tokenizer", rb"BoundlessBPE ", copied=True),
    Family(
        "bytelevel.model_files.ranked",
        rb'\s*[A-Za-z0-9+/=]+[ \t]+\d+[ \t]*[\r\n]|\{\s*"tiktoken_bundle"',
        names=("gpt2", "cl100k", "o200k"),
        lacks=("pattern", "special_tokens", "normalizer"),
    ),
    Family(
        "bytelevel.model_files.vocab_and_merges",
        rb"\s*\{%s,%s[,}]" % (_VOCAB_ENTRY, _VOCAB_ENTRY),
        lacks=("pattern", "normalizer"),
        converts=True,
    ),
    Family(
        "bytelevel.model_files.tekken",
        rb'\s*\{.*("default_num_special_tokens"\s*:|"token_(str|bytes)"\s*:\s*")',
        usual_name="tekken.json",
        copied=True,
    ),
    Family("huggingface", rb"\s*\{", usual_name="tokenizer.json", copied=True, takes_added=True),
)
NAMES = tuple(name for family in FAMILIES for name in family.names)

_HEAD_BYTES = 4096


def export(
    location: Location, folder: Path, options: Options = DEFAULTS, with_settings: bool = False
) -> list[Path]:
    """Write a tokenizer's files to `folder`, model first. From there the model loads offline.

    `with_settings` adds the files that transformers keeps beside it.
    """
    family, source = identify(location)
    if key := min(options.additions.keys() - set(family.lacks), default=None):
        raise InputError(
            f"{source}: this model has its own {key.replace('_', ' ')}, or none.\nRemove `{key}`."
        )
    written = family.export(source, folder, **options.additions)
    written += options.over_saved(source).save(written[0])
    if with_settings and isinstance(source, Path):
        for path in folders.settings_beside(source):
            written.append(files.write_bytes(folder / path.name, path.read_bytes()))
    return written


def locate(location: Location) -> Path:
    """Return the local model file for a path, a folder that holds a model, or an `hf://` path."""
    location = os.fspath(location)
    if hub.is_hub_path(location):
        return folders.model_for(hub.model_file(location, folders.companion_names))
    path = Path(location).expanduser()
    if found := path if path.is_file() else folders.model_in(path):
        return folders.model_for(found)
    if path.is_dir():
        raise InputError(
            f"{path}: this folder has no tokenizer under any of the usual names: "
            f"{', '.join(USUAL_NAMES)}.\nName the model file."
        )
    raise InputError(
        f"{path}: no such tokenizer.\n"
        f"Give a model file, an hf:// path or a built-in name. {suggest(location, NAMES)}"
    )


def content_hash(location: Location) -> str:
    """Hash every local file that loading a tokenizer reads."""
    model = locate(location)
    others = [companion(model), *folders.settings_beside(model)]
    if (family := _family_of(model)) and family.converts:
        others += filter(None, [folders.merges_beside(model), folders.whole_beside(model)])
    hashes = [files.sha256_file(path) for path in (model, *others) if path.is_file()]
    return files.fingerprint(hashes) if hashes[1:] else hashes[0]


def identify(location: Location) -> tuple[Family, Source]:
    for family in FAMILIES:
        if location in family.names:
            return family, str(location)
    path = locate(location)
    if found := _family_of(path):
        return found, path
    raise InputError(
        f"{path}: not a tokenizer, or a damaged one.\n"
        "Give a SentencePiece .model, a tokenizer.json, a tekken.json, a tiktoken rank file, "
        "a merges.txt with its vocab.json, or a BoundlessBPE model."
    )


def _family_of(path: Path) -> Family | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    files.refuse_lfs_pointer(path, head)
    return next((each for each in FAMILIES if re.match(each.signature, head, re.DOTALL)), None)
