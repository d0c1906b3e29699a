"""The layouts in which trainers read tokens. This package needs only NumPy, so it imports fast."""

import os
import re
from pathlib import Path, PurePath

from tokenshard.formats.base import Delimiters, Piece, Shard, ShardFormat, Tokens, VocabularyFacts
from tokenshard.formats.datatrove import Datatrove
from tokenshard.formats.llmc import Llmc
from tokenshard.formats.megatron import Megatron
from tokenshard.formats.olmo import Olmo

DEFAULT_FORMAT: ShardFormat = Llmc()
"""This is also the format of `tokenshard encode`, `val_bytes` and parameter-golf's export."""

FORMATS: dict[str, ShardFormat] = {
    each.name: each for each in (DEFAULT_FORMAT, Megatron(), Datatrove(), Olmo())
}

__all__ = [
    "DEFAULT_FORMAT",
    "FORMATS",
    "Delimiters",
    "Piece",
    "Shard",
    "ShardFormat",
    "Tokens",
    "VocabularyFacts",
    "format_of",
    "holds_byte_counts",
    "is_trainer_file",
    "open_shard",
    "read_shard",
]


def format_of(path: Path) -> ShardFormat:
    """Tell a shard's format from any of its files."""
    return next((each for each in FORMATS.values() if each.recognises(path)), DEFAULT_FORMAT)


def is_trainer_file(path: PurePath) -> bool:
    """Say whether a trainer of any format could take this file for part of its data."""
    return any(each.owns(path) for each in FORMATS.values())


def holds_byte_counts(path: Path) -> bool:
    """Say whether this is a file of `val_bytes` or a byte sidecar, which only look like shards."""
    # If it has an `.idx`, it is a real shard of a blend's source that is named `bytes`.
    named = re.fullmatch(r"(.*_)?bytes_[0-9]{6}\.bin", path.name)
    return bool(named) and not path.with_suffix(".idx").exists()


def open_shard(path: Path) -> Shard:
    """Open a shard of any format, given any of its files."""
    return format_of(path).open(path)


def read_shard(path: str | os.PathLike[str]) -> Tokens:
    """Return the tokens of a shard of any format, memory-mapped and read-only."""
    shard = open_shard(Path(path))
    shard.bounds()  # Refuses an index that disagrees with the tokens.
    return shard.ids()
