"""What a variant's name stands for, and what its files are called."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.errors import InputError
from tokenshard.files import inside

_TRAINED = {"sp": "sentencepiece", "bpe": "bpe", "superbpe": "superbpe", "boundless": "boundless"}
_READY = ("byte260", "gpt2", "cl100k", "o200k")


@dataclass(frozen=True)
class Variant:
    """A named tokenizer: it has a `model`, or else a `kind` and a `vocab_size` to train."""

    name: str
    settings: TokenizerSettings
    tokenizer_name: str
    """Its name in the manifest."""
    stem: str | None
    """Its files are tokenizers/<stem>.*, as parameter-golf names them; else tokenizers/<name>/*."""

    @property
    def source_spec(self) -> dict[str, Any]:
        """Its entry in a tokenizer config of parameter-golf's."""
        if self.settings.source_spec is not None:
            return self.settings.source_spec
        spec = {"name": self.tokenizer_name, "dataset_suffix": self.name}
        return spec | self.settings.model_dump(include={"kind", "vocab_size"}, exclude_none=True)

    def file_name(self, made: Path) -> str:
        """Under tokenizers/, of a file that its trainer or exporter has made."""
        if self.stem is None:
            return f"{self.name}/{made.name}"
        chosen = self.source_spec.get("filename") if self.settings.kind == "byte" else None
        return str(chosen or f"{self.stem}{made.suffix}")


def variant(settings: Settings, name: str) -> Variant:
    """What `name` implies, refined by its entry under `tokenizers`."""
    entry = settings.tokenizers.get(name, TokenizerSettings())
    if entry.text_transform:
        raise InputError(f"tokenizers.{name}: the workflow takes no `text_transform`.\nRemove it.")
    if entry.source_spec is not None:
        return _named_by_spec(name, entry, entry.source_spec)
    implied: dict[str, Any] = {}
    if sized := re.fullmatch(rf"({'|'.join(_TRAINED)})([1-9][0-9]*)", name):
        implied = {"kind": _TRAINED[sized[1]], "vocab_size": int(sized[2])}
    elif name in _READY:
        implied = {"model": name} | ({"kind": "byte"} if name == "byte260" else {})
    elif name not in settings.tokenizers:
        known = [*settings.tokenizers, *(f"{family}<N>" for family in _TRAINED), *_READY]
        raise InputError(
            f"Unknown variant {name!r}.\n"
            f"Choose from {', '.join(known)}; or define it under `tokenizers` in the config."
        )
    for key in ("kind", "vocab_size"):
        if key in implied and getattr(entry, key) not in (None, implied[key]):
            raise InputError(
                f"tokenizers.{name}: {key} is {getattr(entry, key)}, but the name says "
                f"{implied[key]}.\nRemove {key}, or give the tokenizer another name."
            )
    if entry.kind == "byte":
        implied["model"] = "byte260"
    entry = entry.model_copy(update={k: v for k, v in implied.items() if getattr(entry, k) is None})
    if entry.model is None and (entry.kind is None or entry.vocab_size is None):
        raise InputError(
            f"tokenizers.{name}: nothing says what this tokenizer is.\n"
            "Give it a `model`, or a `kind` and a `vocab_size` to train."
        )
    for_rank_files = ("pattern", "special_tokens", "normalizer")
    unused = "train_on" if entry.train_on else entry.misplaced(for_rank_files)
    if entry.model and unused:
        raise InputError(
            f"tokenizers.{name}: `{unused}` is for training, and a `model` is used as it is.\n"
            "Remove one of them. To train on from a model, name it as `extend`."
        )
    default_tokens = TokenizerSettings().special_tokens
    if entry.model and entry.pattern is None and entry.special_tokens != default_tokens:
        raise InputError(
            f"tokenizers.{name}: a model brings its own special tokens.\n"
            "Remove special_tokens; or, for a tiktoken rank file, give its pattern too."
        )
    if name == "byte260":
        return Variant(name, entry, "pure_byte_260", f"{settings.prefix}_pure_byte_260")
    if sized and sized[1] == "sp":
        return Variant(name, entry, f"sp_bpe_{sized[2]}", f"{settings.prefix}_{sized[2]}_bpe")
    return Variant(name, entry, name, None)


def _named_by_spec(name: str, entry: TokenizerSettings, spec: dict[str, Any]) -> Variant:
    if entry.kind == "byte":
        entry = entry.model_copy(update={"model": "byte260"})
        title, file = "pure_byte_260", spec.get("filename", "fineweb_pure_byte_260.json")
    elif entry.kind == "sentencepiece" and entry.vocab_size:
        size = spec.get("vocab_size", entry.vocab_size)
        title, file = f"sp_bpe_{size}", spec.get("model_prefix", f"fineweb_{size}_bpe")
    else:
        raise InputError(
            f"tokenizers.{name}: source_spec is for kind byte, or sentencepiece with a "
            "vocab_size.\nRemove it."
        )
    path = inside(Path("tokenizers"), str(file), f"tokenizer {name}").relative_to("tokenizers")
    return Variant(name, entry, str(spec.get("name", title)), path.with_suffix("").as_posix())


def owner_of_tokenizer_file(settings: Settings, name: str) -> Variant:
    """The variant whose file or folder, directly under tokenizers/, is called `name`."""
    prefix = re.escape(settings.prefix)
    if sized := re.fullmatch(rf"{prefix}_([0-9]+)_bpe\.(model|vocab)", name):
        name = f"sp{sized[1]}"
    elif name == f"{settings.prefix}_pure_byte_260.json":
        name = "byte260"
    return variant(settings, name)
