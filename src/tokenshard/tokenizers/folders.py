"""Which file of a folder is its tokenizer, and which of the files beside that one belong to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.hub.models import USUAL_NAMES
from tokenshard.tokenizers.options import companion

CONFIG = "tokenizer_config.json"
ADDED_TOKENS = "added_tokens.json"
SPECIAL_TOKENS = "special_tokens_map.json"
CHAT_TEMPLATE = "chat_template.jinja"
SETTINGS = (CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, CHAT_TEMPLATE)
"""What transformers keeps beside a tokenizer."""
TIKTOKEN_FILES = ("tokenizer.tiktoken", "tiktoken_config.json")
CONVERSION = "tokenshard_conversion"
"""The config key for the `conversion_mark` of a tokenizer.json made from the model beside it."""

_PAIRS = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}
"""How the names of a vocabulary and of its merges end."""


class ListedToken(msgspec.Struct, frozen=True):
    """An added token, as a tokenizer.json and a tokenizer_config.json both describe it."""

    content: str
    id: int = 0
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


def model_in(folder: Path) -> Path | None:
    return next((folder / name for name in USUAL_NAMES if (folder / name).is_file()), None)


def model_for(path: Path) -> Path:
    """Return the file to read when `path` is given, which is nearly always `path` itself.

    A merges.txt stands for its vocab.json. A tokenizer.json that we converted for transformers
    stands for the SentencePiece model beside it, for as long as neither has changed.
    """
    if (vocab := _renamed(path, {v: k for k, v in _PAIRS.items()})) and vocab.is_file():
        return vocab
    model = path.with_name("tokenizer.model")
    if path.name == "tokenizer.json" and model.is_file():
        mark = _conversion(path)
        return model if mark and mark == conversion_mark(model, path) else path
    return path


def conversion_mark(model: Path, converted: Path) -> str:
    return files.fingerprint(files.sha256_file(model), files.sha256_file(converted))


def _conversion(path: Path) -> object:
    try:
        return read_config(path).get(CONVERSION)
    except InputError:  # Then it is not ours, and the model does not need it.
        return None


def merges_beside(vocab: Path) -> Path:
    merges = _renamed(vocab, _PAIRS)
    if merges is None or not merges.is_file():
        raise InputError(
            f"{vocab}: this holds a vocabulary, but no merges lie beside it.\n"
            "Put vocab.json and merges.txt in one folder, or give the model's tokenizer.json."
        )
    return merges


def whole_beside(vocab: Path) -> Path | None:
    """Return the tokenizer.json that is named as this vocab.json's, if it exists."""
    whole = _renamed(vocab, {"-vocab.json": ".json", "vocab.json": "tokenizer.json"})
    return whole if whole and whole.is_file() else None


def _renamed(path: Path, endings: dict[str, str]) -> Path | None:
    for old, new in endings.items():
        if path.name.endswith(old):
            return path.with_name(path.name.removesuffix(old) + new)
    return None


def companion_names(path: Path) -> Iterator[str]:
    """Yield the files that loading `path` may read. Each is fetched before the next is named."""
    if path.name in (*USUAL_NAMES, "merges.txt"):
        yield from SETTINGS
    if other := _renamed(path, _PAIRS | {v: k for k, v in _PAIRS.items()}):
        yield other.name
    if path.name == "tokenizer.json" and _conversion(path):
        yield "tokenizer.model"
    yield companion(model_for(path)).name


def settings_beside(model: Path) -> list[Path]:
    """Return transformers' settings files beside `model`, if it has one of the usual names."""
    names = SETTINGS if model.name in USUAL_NAMES else ()
    return [path for name in names if (path := model.with_name(name)).is_file()]


def read_config(model: Path) -> dict[str, Any]:
    """Read the model's tokenizer_config.json; it is empty if there is none.

    As in transformers, a special_tokens_map.json overrides a config that lists no added tokens.
    """
    config: dict[str, Any] = {}
    for path in settings_beside(model):
        if path.name in (CONFIG, SPECIAL_TOKENS) and "added_tokens_decoder" not in config:
            config |= read_object(path)
    return config


def read_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := files.read_json(path), dict):
        raise InputError(f"{path}: this is not a JSON object.\nFetch it again.")
    return content


def token_name(entry: object) -> str | None:
    """Return the text of a token in a config, given as a string or as an object's `content`."""
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


def added_tokens(model: Path) -> list[ListedToken]:
    """Return the added tokens that the settings beside `model` list, in the order of their ids.

    As in transformers, added_tokens.json counts only if the config has no list of its own.
    """
    config, path = read_config(model), model.with_name(CONFIG)
    try:
        listed = config.get("added_tokens_decoder") or {}
        if not listed and (path := model.with_name(ADDED_TOKENS)) in settings_beside(model):
            special = _special_names(config)
            listed = {
                index: {
                    "content": text,
                    "special": text in special,
                    "normalized": text not in special,
                }
                for text, index in read_object(path).items()
            }
        tokens = [msgspec.convert(t | {"id": int(n)}, ListedToken) for n, t in listed.items()]
        return sorted((t for t in tokens if t.content.encode()), key=lambda token: token.id)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: its added tokens are damaged ({error}).\nFetch it again."
        ) from error


def _special_names(config: dict[str, Any]) -> set[str]:
    entries = [value for key, value in config.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = config.get(key) or []
        entries += listed.values() if isinstance(listed, dict) else listed
    return set(filter(None, map(token_name, entries)))


@contextmanager
def blaming(given: object, copy: Path) -> Iterator[None]:
    """Make errors about a temporary copy name the file that the user gave."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(copy), str(given))) from error
