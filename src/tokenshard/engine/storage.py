"""The JSON files under `.build/`. Each carries a checksum, and a damaged one counts as absent."""

import json
import zlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tokenshard.files import atomic, sync

Json = dict[str, Any]
T = TypeVar("T")
PRIVATE = ".build"
"""The part of a data folder that only tokenshard writes to."""
VERSION = 3
"""The version of `.build/`. It seeds the checksums, so another version's files count as absent."""
_HEAD = b'{"crc32": "%08x", "value": '
_HEAD_BYTES, _TAIL = len(_HEAD % 0), b"}\n"


def plain(value: object) -> Any:
    """Turn dataclasses and paths into what JSON can hold."""
    return msgspec.to_builtins(value, enc_hook=Path.as_posix)


def typed(value: object, kind: type[T]) -> T:
    """Undo `plain`, checking the type of every field."""
    return msgspec.convert(value, kind, dec_hook=lambda path_type, text: path_type(text))


def save(path: Path, value: object, *, durable: bool = False) -> None:
    """Write `value`. A durable file is forced to disk before it takes its name."""
    text = json.dumps(plain(value)).encode()
    with atomic(path) as temporary:
        temporary.write_bytes(_HEAD % zlib.crc32(text, VERSION) + text + _TAIL)
        if durable:
            sync(temporary)


def load(path: Path, kind: type[T]) -> T | None:
    """Return what `save` wrote, or None if the file is absent or damaged."""
    try:
        stored = path.read_bytes()
        head, text = stored[:_HEAD_BYTES], stored[_HEAD_BYTES : -len(_TAIL)]
        return typed(json.loads(text), kind) if head == _HEAD % zlib.crc32(text, VERSION) else None
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return None


def is_intact(path: Path) -> bool:
    """Say whether a file is as this version or an earlier one wrote it."""
    stored = path.read_bytes()
    head, text = stored[:_HEAD_BYTES], stored[_HEAD_BYTES : -len(_TAIL)]
    try:
        has_checksum = "crc32" in json.loads(stored)  # Version 1 wrote none.
    except ValueError:
        return False
    return not has_checksum or any(head == _HEAD % zlib.crc32(text, n) for n in range(VERSION + 1))
