"""Megatron's indexed datasets: bare tokens in a .bin, and each document's place in an .idx."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError
from tokenshard.shards.base import Piece, Vocabulary

_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, dtype, sequences, documents + 1.
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPES: dict[int, np.dtype[Any]] = {8: np.dtype("<u2"), 4: np.dtype("<i4")}
_UINT16_BELOW = 65_500  # Megatron's own threshold.
_MAX_PREFIXES = 32_766


class Megatron:
    suffixes: tuple[str, ...] = (".bin", ".idx")
    whole_documents = True

    def delimiter(self, vocabulary: Vocabulary) -> int:
        return vocabulary.eos_id

    def write(self, paths: Sequence[Path], pieces: Iterable[Piece], vocabulary: Vocabulary) -> int:
        """The delimiter before each document becomes the end token of the one before it."""
        code = 8 if vocabulary.size < _UINT16_BELOW else 4
        dtype, tokens, starts = _DTYPES[code], 0, []
        with paths[0].open("wb") as file:
            for piece in pieces:
                ids = piece.ids.astype(dtype)
                ids[piece.starts] = vocabulary.eos_id
                file.write(ids[0 if tokens else 1 :].data)
                starts.append(piece.starts + tokens)
                tokens += len(ids)
            file.write(np.array([vocabulary.eos_id], dtype).data)
        bounds = np.concatenate([*starts, [tokens]]).astype("<i8")
        with paths[1].open("wb") as file:
            file.write(_HEADER.pack(_MAGIC, _VERSION, code, len(bounds) - 1, len(bounds)))
            file.write(np.diff(bounds).astype("<i4").data)
            file.write((bounds[:-1] * dtype.itemsize).data)
            file.write(np.arange(len(bounds), dtype="<i8").data)
        return tokens


class Indexed(NamedTuple):
    ids: NDArray[np.integer[Any]]
    lengths: NDArray[np.int32]
    """Of each document, with its end token."""


def read_indexed(path: Path) -> Indexed:
    """The memory-mapped tokens of a pair of files, given either, once the two agree."""
    index, tokens = path.with_suffix(".idx"), path.with_suffix(".bin")
    data = index.read_bytes()
    magic, version, code, count, bounds = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    remedy = "Delete both files, and build them again."
    known = (magic, version) == (_MAGIC, _VERSION) and code in _DTYPES
    if not known or len(data) != _HEADER.size + 12 * count + 8 * bounds:
        raise InputError(f"{index}: not a Megatron index, or a damaged one.\n{remedy}")
    lengths = np.frombuffer(data, "<i4", count, _HEADER.size)
    offsets = np.frombuffer(data, "<i8", count, _HEADER.size + 4 * count)
    ends = np.cumsum([0, *lengths], dtype=np.int64) * _DTYPES[code].itemsize
    size = tokens.stat().st_size
    if not 0 < size == ends[-1] or (lengths < 0).any() or (offsets != ends[:-1]).any():
        raise InputError(f"{tokens}: its {size:,} bytes are not what {index.name} lists.\n{remedy}")
    return Indexed(np.memmap(tokens, _DTYPES[code], "r"), lengths)


def blend_file(splits: Mapping[str, Sequence[tuple[float, Path]]]) -> dict[str, list[str] | None]:
    """The content of blend.json, given each split's weights and prefixes.

    Megatron reads prefixes from its own working directory, so they are absolute.
    """
    if any(len(entries) > _MAX_PREFIXES for entries in splits.values()):
        raise InputError(f"Megatron blends at most {_MAX_PREFIXES:,} files.\nRaise shard_size.")
    return {
        split: [
            text
            for weight, prefix in splits.get(split, ())
            for text in (repr(weight), str(prefix.resolve()))
        ]
        or None
        for split in ("train", "valid", "test")
    }
