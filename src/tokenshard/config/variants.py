"""What a variant's name stands for, and what its files are called."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.config.transforms import COMPANION_SUFFIX, TRANSFORMS, manifest_name, transform_name
from tokenshard.errors import InputError
from tokenshard.files import inside

_TRAINED = {"sp": "sentencepiece", "bpe": "bpe", "superbpe": "superbpe", "boundless": "boundless"}
_READY = ("byte260", "gpt2", "cl100k", "o200k")
_WITH_TRANSFORM = rf"(sp)([1-9][0-9]*)_({'|'.join(TRANSFORMS)})"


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
        """This variant's entry in a parameter-golf tokenizer config."""
        if self.settings.source_spec is not None:
            return self.settings.source_spec
        spec: dict[str, Any] = {"name": self.tokenizer_name, "dataset_suffix": self.name}
        spec |= self.settings.model_dump(include={"kind", "vocab_size"}, exclude_none=True)
        if transform := self.settings.transform:
            spec |= {"model_prefix": self.stem} if self.settings.kind == "sentencepiece" else {}
            spec["text_transform"] = manifest_name(transform)
            spec["reserve_text_transform_controls"] = True
        return {key: value for key, value in spec.items() if value is not None}

    def file_name(self, made: Path) -> str:
        """Return the name under tokenizers/ for a file that the trainer or exporter has made."""
        if made.suffix == COMPANION_SUFFIX:
            return self.file_name(made.with_suffix("")) + COMPANION_SUFFIX
        if self.stem is None:
            return f"{self.name}/{made.name}"
        chosen = self.source_spec.get("filename") if self.settings.kind == "byte" else None
        return str(chosen or f"{self.stem}{made.suffix}")


def variant(settings: Settings, name: str) -> Variant:
    """Return the variant that `name` implies, refined by its entry under `tokenizers`."""
    entry = settings.tokenizers.get(name, TokenizerSettings())
    if entry.source_spec is not None:
        return _named_by_spec(name, entry, entry.source_spec)
    implied: dict[str, Any] = {}
    # An entry with a model or a kind defines a variant of the user's own, whatever its name.
    marked = None if entry.model or entry.kind else re.fullmatch(_WITH_TRANSFORM, name)
    if sized := marked or re.fullmatch(rf"({'|'.join(_TRAINED)})([1-9][0-9]*)", name):
        implied = {"kind": _TRAINED[sized[1]], "vocab_size": int(sized[2])}
        implied |= {"text_transform": marked[3]} if marked else {}
    elif name in _READY:
        implied = {"model": name} | ({"kind": "byte"} if name == "byte260" else {})
    elif name not in settings.tokenizers:
        known = [*settings.tokenizers, *(f"{family}<N>" for family in _TRAINED)]
        known += [*(f"sp<N>_{transform}" for transform in TRANSFORMS), *_READY]
        raise InputError(
            f"Unknown variant {name!r}.\n"
            f"Choose from {', '.join(known)}; or define it under `tokenizers` in the config."
        )
    for key in ("kind", "vocab_size", "text_transform"):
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
    of_sample = {"train_on", "train_bytes", "train_docs", "train_on_val"}
    sample = entry.model_dump(include=of_sample, exclude_defaults=True)
    unused = next(iter(sample), None) or entry.misplaced(for_rank_files)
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
        size, tail = sized[2], name[sized.end(2) :]
        return Variant(name, entry, f"sp_bpe_{size}{tail}", f"{settings.prefix}_{size}_bpe{tail}")
    return Variant(name, entry, name, None)


def _named_by_spec(name: str, entry: TokenizerSettings, spec: dict[str, Any]) -> Variant:
    if "text_transform" in spec:
        try:
            transform = transform_name(spec["text_transform"])
            if entry.text_transform and entry.transform != transform:
                raise ValueError(f"its text_transform is not {entry.text_transform}; keep one")
        except ValueError as error:
            raise InputError(f"tokenizers.{name}.source_spec: {error}.") from None
        entry = entry.model_copy(update={"text_transform": entry.text_transform or transform})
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
    """Return the variant whose file or folder, directly under tokenizers/, is called `name`."""
    prefix = re.escape(settings.prefix)
    file = name.removesuffix(COMPANION_SUFFIX)
    if sized := re.fullmatch(rf"{prefix}_([0-9]+)_bpe(_\w+|)\.(model|vocab)", file):
        name = f"sp{sized[1]}{sized[2]}"
    elif file == f"{settings.prefix}_pure_byte_260.json":
        name = "byte260"
    return variant(settings, name)
