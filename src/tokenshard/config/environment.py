"""parameter-golf's environment variables. Threads and batch sizes never change a byte."""

import os

from tokenshard.errors import InputError

_PREFIX = "MATCHED_FINEWEB_"


def repo_id() -> str:
    return os.environ.get(f"{_PREFIX}REPO_ID") or "willdepueoai/parameter-golf"


def remote_root() -> str:
    return os.environ.get(f"{_PREFIX}REMOTE_ROOT_PREFIX", "datasets")


def encoder_threads(kind: str) -> int | None:
    """Return the thread count that the environment sets for this kind of tokenizer, or None."""
    byte_level = kind != "byte" and not kind.startswith("sentencepiece")
    return (_number("TIKTOKEN_THREADS") if byte_level else None) or _number("TOKENIZER_THREADS")


def encode_batch_size(kind: str) -> int | None:
    """Return the environment's limit on documents encoded in one call, or None."""
    return _number("SP_BATCH_SIZE") if kind.startswith("sentencepiece") else None


def decode_batch_size() -> int | None:
    """Return the environment's limit on documents decoded in one call, or None."""
    return _number("GPT2_DECODE_BATCH_SIZE")


def _number(name: str) -> int | None:
    text = os.environ.get(_PREFIX + name, "").strip()
    try:
        return max(1, int(text)) if text else None
    except ValueError:
        raise InputError(
            f"{_PREFIX}{name} is {text!r}, which is not a whole number.\nCorrect it, or unset it."
        ) from None
