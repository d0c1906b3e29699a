"""Folders that transformers' `AutoTokenizer` loads, with our ids."""

import os
from pathlib import Path
from typing import Any

from tokenshard import console, files
from tokenshard.errors import InputError
from tokenshard.hub.models import USUAL_NAMES
from tokenshard.tokenizers import delimiters, families, folders, transforms
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.options import Options

_PADS = ("<pad>", "<|pad|>", "<|padding|>", "[PAD]")
_GENERIC_CLASS = "PreTrainedTokenizerFast"
"""The one class that takes a tokenizer.json as it is, in transformers 4 and 5."""
_OWN_KEYS = {
    *("tokenizer_class", "bos_token", "eos_token", "pad_token", "unk_token"),
    *("clean_up_tokenization_spaces", "model_input_names", folders.CONVERSION),
}
IMPOSING_MODEL_TYPES = (
    *("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"),
    *("hyperclovax_vision_v2", "siglip2"),
)
"""Beside a config.json of these types, `AutoTokenizer` replaces a tokenizer's pattern."""


def save(tokenizer: Tokenizer, destination: str | os.PathLike[str]) -> None:
    folder, origin = Path(destination).expanduser(), tokenizer.origin
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"{file}: this is a file.\nName a folder to save the tokenizer in.")
    with origin.unpacked() as source, files.partial_folder(folder) as staging:
        family = families.identify(source)[0]
        if isinstance(source, str):
            source = families.export(source, staging / "built-in")[0]
        written = [files.write_bytes(staging / family.usual_name, source.read_bytes())]
        if tokenizer.transform:
            written.append(transforms.save(tokenizer.transform.name, written[0]))
        if family.usual_name == "tokenizer.json":
            for path in folders.settings_beside(source):
                written.append(files.write_bytes(staging / path.name, path.read_bytes()))
        written = list(dict.fromkeys(written + write_for_transformers(tokenizer, written[0])))
        _refuse_other_tokenizer(folder, [path.name for path in written])
        for path in reversed(written):
            path.replace(folder / path.name)
    if not tokenizer.transform:
        transforms.companion(folder / family.usual_name).unlink(missing_ok=True)
    for caveat in caveats(tokenizer, folder):
        console.warn(f"{folder}: {caveat}")
    warn_of_unsaved_choices(folder, origin.options)


def warn_of_unsaved_choices(model: Path, options: Options) -> None:
    """Say that the start and end tokens which the user chose are not read back from `model`."""
    chosen = {"delimiter": options.delimiter, "end_token": options.end_token}
    if keys := [f"`{key}`" for key, token in chosen.items() if token is not None]:
        console.warn(
            f"{model}: a model file has no place for {' or '.join(keys)}. Wherever tokenshard "
            "loads this tokenizer, make the same choice again."
        )


def _refuse_other_tokenizer(folder: Path, names: list[str]) -> None:
    """Raise if a file in `folder` would be loaded instead of ours; warn of leftovers."""
    preferred = USUAL_NAMES[: USUAL_NAMES.index(names[0])]
    for name in preferred:
        if name not in names and (folder / name).exists():
            raise InputError(
                f"{folder / name}: this would be loaded in place of the tokenizer being saved.\n"
                "Remove it, or save to another folder."
            )
    for name in (folders.SPECIAL_TOKENS, folders.ADDED_TOKENS, folders.CHAT_TEMPLATE):
        if name not in names and (folder / name).exists():
            console.warn(
                f"{folder / name} was there before, and transformers will read it. "
                "Delete it if it belongs to another tokenizer."
            )


def write_for_transformers(tokenizer: Tokenizer, model: Path) -> list[Path]:
    """Write what `AutoTokenizer` needs beside `model`, which has its family's usual name.

    A config that lies there is kept, except for a start or end token that the user has chosen.
    """
    converted, path = model.with_name("tokenizer.json"), model.with_name(folders.CONFIG)
    if model == converted and path.exists():
        declare_chosen_tokens(tokenizer, model)
        return [path]
    if model == converted:
        files.write_json(path, _config(tokenizer))
        return [path]
    if not _is_convertible(tokenizer):
        return []
    from tokenshard.tokenizers.sentencepiece import conversion

    conversion.write(model, converted)
    mark = folders.conversion_mark(model, converted)
    files.write_json(path, _config(tokenizer) | {folders.CONVERSION: mark})
    return [converted, path]


def declare_chosen_tokens(tokenizer: Tokenizer, model: Path) -> None:
    """Make the config beside `model` name any start or end token that the user has chosen."""
    options = tokenizer.origin.options
    asked = {"bos_token": options.delimiter, "eos_token": options.end_token}
    chosen = {key: name for key, name in _config(tokenizer).items() if asked.get(key)}
    for path in folders.settings_beside(model) if chosen else ():
        if path.suffix == ".json":
            files.write_json(path, folders.read_object(path) | chosen)


def _is_convertible(tokenizer: Tokenizer) -> bool:
    return tokenizer.kind in ("sentencepiece_bpe", "sentencepiece_unigram", "sentencepiece_char")


def _config(tokenizer: Tokenizer) -> dict[str, Any]:
    special = tokenizer.special_tokens
    pad = next((special[name] for name in _PADS if name in special), tokenizer.eos_id)
    ids = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id, "pad": pad}
    ids["unk"] = special.get("<unk>", -1)
    return {
        "tokenizer_class": _GENERIC_CLASS,
        **{f"{role}_token": delimiters.name_of(tokenizer, n) for role, n in ids.items() if n >= 0},
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def is_own_config(path: Path) -> bool:
    """Return whether a tokenizer_config.json holds only what we write, so it may be replaced."""
    try:
        config = files.read_json(path)
        return bool(config.keys() <= _OWN_KEYS and config["tokenizer_class"] == _GENERIC_CLASS)
    except (InputError, AttributeError, KeyError):
        return False


def caveats(tokenizer: Tokenizer, folder: Path, destination: Path | None = None) -> list[str]:
    """Return warnings of how transformers will differ from us on the files in `folder`.

    `destination` is the folder to which they will be moved, if any.
    """
    if not (folder / "tokenizer.json").exists():
        return ["transformers cannot load this kind of tokenizer; load it with tokenshard."]
    found = []
    if tokenizer.eos_id < 0 and not folders.read_config(folder / "tokenizer.json").get("eos_token"):
        found.append(
            "transformers gets no start, end or padding token, since no special token has a "
            "well-known name. Name one of them as `delimiter`."
        )
    if tokenizer.transform:
        found.append(
            f"transformers knows nothing of the text transform {tokenizer.transform.name}, so it "
            "gives our ids only for text that is transformed already."
        )
    if _is_convertible(tokenizer):
        from tokenshard.tokenizers.sentencepiece import conversion

        reasons = conversion.differences(folder / "tokenizer.model")
        found += [f"transformers may give other ids, since {reason}." for reason in reasons]
    if (model_type := _model_type(destination or folder)) in IMPOSING_MODEL_TYPES:
        found.append(
            f"beside a config.json of type {model_type}, AutoTokenizer splits text by that model's "
            f"own pattern. Load this tokenizer with {_GENERIC_CLASS}.from_pretrained."
        )
    return found


def _model_type(folder: Path) -> object:
    try:
        return files.read_json(folder / "config.json").get("model_type")
    except (InputError, OSError, AttributeError):
        return None
