"""Folders that `load_tokenizer` loads, and transformers too wherever it would give our ids."""

import os
from pathlib import Path
from typing import Any

from tokenshard import console, files
from tokenshard.errors import InputError
from tokenshard.hub.models import USUAL_NAMES
from tokenshard.tokenizers import delimiters, families, folders
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.bytelevel.model_files import for_tiktoken
from tokenshard.tokenizers.options import companion

_PADS = ("<pad>", "<|pad|>", "<|padding|>", "[PAD]")
_GENERIC_CLASS = "PreTrainedTokenizerFast"
"""The one class that takes a tokenizer.json as it is, in transformers 4 and 5."""
_CHOSEN_KEYS = {"bos_token": None, "eos_token": None}
_OWN_KEYS = {
    *("tokenizer_class", *_CHOSEN_KEYS, "pad_token", "unk_token"),
    *("clean_up_tokenization_spaces", "model_input_names", folders.CONVERSION),
}
_STOP = "load this with tokenshard; transformers would give other ids"
_IMPOSING_MODEL_TYPES = (
    *("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"),
    *("hyperclovax_vision_v2", "siglip2"),
)
"""Beside a config.json of these types, `AutoTokenizer` replaces a tokenizer's pattern."""


def save(tokenizer: Tokenizer, destination: str | os.PathLike[str]) -> None:
    folder, origin = Path(destination).expanduser(), tokenizer.origin
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"{file}: this is a file.\nName a folder to save the tokenizer in.")
    with origin.unpacked() as source, files.partial_folder(folder) as staging:
        # Under the name tokenizer.json, transformers would load a model without its transform.
        name = "tokenizer.model" if tokenizer.transform else families.identify(source)[0].usual_name
        if isinstance(source, str):
            source = families.export(source, staging / "built-in")[0]
        inherited = folders.settings_beside(source) if name == "tokenizer.json" else []
        refuse_other_tokenizer(folder / name, inherited)
        model = files.write_bytes(staging / name, source.read_bytes())
        written = [model, *origin.options.save(model)]
        written += [files.write_bytes(staging / path.name, path.read_bytes()) for path in inherited]
        written += write_for_transformers(tokenizer, model, folder)
        written += (ranks := for_tiktoken.write(tokenizer, staging, folder))
        if ranks and not (folder / name).exists() and (folder / ranks[0].name).exists():
            raise InputError(
                f"{folder / ranks[0].name}: saving would replace this file.\n"
                "Move it away, or save to another folder."
            )
        remove_leftovers(folder / name, [path.name for path in written])
        for path in reversed(dict.fromkeys(written)):
            path.replace(folder / path.name)


def refuse_other_tokenizer(model: Path, inherited: list[Path]) -> None:
    """Raise if writing `model` would replace another tokenizer's files, or mix with them.

    `inherited` are the settings files that will be copied beside it.
    """
    for parent in model.resolve().parents if model.exists() else ():
        if parent.name == "tokenizers" and parent.with_name("manifest.json").exists():
            raise InputError(
                f"{model}: the shards in {parent.parent} may have been made with this tokenizer.\n"
                "Write the new one to a folder of its own."
            )
    if model.name not in USUAL_NAMES:
        return
    same = {path.name: path for path in inherited}
    theirs = [
        path
        for path in folders.settings_beside(model)
        if not (_is_own_config(path) or _agree(path, same.get(path.name)))
    ]
    rivals = USUAL_NAMES[: max(USUAL_NAMES.index(model.name), 2)]  # We may write the first two.
    theirs += [
        p for p in map(model.with_name, rivals) if p.is_file() and folders.model_for(p) != model
    ]
    if theirs:
        raise InputError(
            f"{theirs[0]}: this belongs to another tokenizer, and would be loaded with the new one "
            "or in its place.\nWrite the new one to a folder of its own."
        )
    if not inherited and (kind := model_type(model.parent)) in _IMPOSING_MODEL_TYPES:
        raise InputError(
            f"{model.with_name('config.json')}: beside a model of type {kind}, transformers splits "
            "text by that model's own pattern.\nWrite the tokenizer to a folder of its own."
        )


def remove_leftovers(model: Path, names: list[str]) -> None:
    """Remove what we wrote for the model that is being replaced, unless it is among `names`."""
    left = [companion(model), *filter(_is_own_config, folders.settings_beside(model))]
    converted = model.with_name("tokenizer.json")
    ranks, arguments = map(model.with_name, folders.TIKTOKEN_FILES)
    if model == converted:
        left += [ranks, arguments] if arguments.exists() else []
    elif converted.is_file() and folders.model_for(converted) == model:
        left.append(converted)
    for path in left:
        if path.name not in names:
            path.unlink(missing_ok=True)


def write_for_transformers(tokenizer: Tokenizer, model: Path, destination: Path) -> list[Path]:
    """Write what `AutoTokenizer` needs beside `model`, or else say why it would give other ids.

    `model` has its family's usual name, and the files will be moved to `destination`. A config
    that lies there is kept, except for a start or end token that the user has chosen.
    """
    converted, path = model.with_name("tokenizer.json"), model.with_name(folders.CONFIG)
    if obstacle := _obstacle(tokenizer, model):
        console.say(
            f"{destination}: this is not for transformers, since {obstacle}. "
            "Load this tokenizer with tokenshard."
        )
        if not (tokenizer.transform or tokenizer.kind.startswith("sentencepiece")):
            return []
        # With no config, transformers loads the model anyway. It fails on this value, quoting it.
        stop = {"tokenizer_class": _GENERIC_CLASS, "padding_side": _STOP}
        files.write_json(path, _object_in(path) | stop)
        return [path]
    if model == converted and path.exists():
        declare_chosen_tokens(tokenizer, model)
        return [path]
    if tokenizer.eos_id < 0:
        console.warn(
            f"{destination}: transformers gets no start, end or padding token, since no special "
            "token has a well-known name. Name one of them as `delimiter`."
        )
    if model == converted:
        files.write_json(path, _config(tokenizer))
        return [path]
    from tokenshard.tokenizers.sentencepiece import conversion

    conversion.write(model, converted)
    mark = folders.conversion_mark(model, converted)
    files.write_json(path, _config(tokenizer) | {folders.CONVERSION: mark})
    return [converted, path]


def stops_transformers(config: Path) -> bool:
    """Return whether this is the config that keeps `AutoTokenizer` from giving other ids."""
    return _object_in(config).get("padding_side") == _STOP


def _obstacle(tokenizer: Tokenizer, model: Path) -> str | None:
    if tokenizer.transform:
        return f"it does not apply the text transform {tokenizer.transform.name}"
    if model.name == "tokenizer.json":
        return None
    if not tokenizer.kind.startswith("sentencepiece"):
        return "it cannot load this kind of tokenizer"
    from tokenshard.tokenizers.sentencepiece import conversion

    return conversion.difference(model)


def declare_chosen_tokens(tokenizer: Tokenizer, model: Path) -> None:
    """Make the config beside `model` name any start or end token that the user has chosen."""
    options = tokenizer.origin.options
    asked = {"bos_token": options.delimiter, "eos_token": options.end_token}
    chosen = {key: name for key, name in _config(tokenizer).items() if asked.get(key)}
    for path in folders.settings_beside(model) if chosen else ():
        if path.name in (folders.CONFIG, folders.SPECIAL_TOKENS):
            files.write_json(path, folders.read_object(path) | chosen)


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


def _is_own_config(path: Path) -> bool:
    """Return whether a tokenizer_config.json holds only what we write, so it may be replaced."""
    config = _object_in(path)
    own = _OWN_KEYS | ({"padding_side"} if stops_transformers(path) else set())
    return config.keys() <= own and config.get("tokenizer_class") == _GENERIC_CLASS


def _agree(one: Path, other: Path | None) -> bool:
    """Return whether two settings files are the same, but for the tokens that a user may choose."""
    if other is None or one.read_bytes() == other.read_bytes():
        return other is not None
    first, second = _object_in(one), _object_in(other)
    return bool(first) and first | _CHOSEN_KEYS == second | _CHOSEN_KEYS


def model_type(folder: Path) -> object:
    """Return the type of the language model that `folder` holds, or None."""
    return _object_in(folder / "config.json").get("model_type")


def _object_in(path: Path) -> dict[str, Any]:
    try:
        return folders.read_object(path)
    except (InputError, OSError):
        return {}
