"""Keys, which are hashes of typed values.

A key covers every field of a value, so no setting can be forgotten. A field that must not count,
such as a line number for messages, is declared with `compare=False`.
"""

from dataclasses import fields, is_dataclass
from fractions import Fraction
from pathlib import PurePath

from tokenshard.files import fingerprint


def key(*values: object) -> str:
    return fingerprint(_plain(values))


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if is_dataclass(value):
        own = {f.name: _plain(getattr(value, f.name)) for f in fields(value) if f.compare}
        return [type(value).__name__, own]
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, PurePath | Fraction) else value
