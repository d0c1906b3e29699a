"""Megatron's indexed datasets: bare tokens in a .bin, and each document's place in an .idx."""

import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tokenshard.errors import InputError
from tokenshard.files import read_json
from tokenshard.formats.base import (
    Bounds,
    Piece,
    Shard,
    ShardFormat,
    VocabularyFacts,
    Weights,
)
from tokenshard.formats.origins import Origins

_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, dtype, sequences, documents + 1.
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPES: dict[int, np.dtype[Any]] = {8: np.dtype("<u2"), 4: np.dtype("<i4")}
_UINT16_BELOW = 65_500  # Megatron's own threshold.
_MAX_PREFIXES = 32_766
_WEIGHT = re.compile(r"[0-9.e+-]+")
_REMEDY = "Delete both files, and build them again."


class Megatron(ShardFormat):
    name, title = "megatron", "Megatron"
    summary = (
        "A shard in Megatron's format is an indexed dataset: a `.bin` and an `.idx`. `blend.json` "
        "holds absolute paths, so it is not published, and `tokenshard download` writes it."
    )
    suffixes = (".bin", ".idx")
    delimiter_first, whole_documents, mixes_sources = False, True, False
    companions = ("blend.json", "blend.weighted.json")

    def recognises(self, path: Path) -> bool:
        return super().recognises(path) and path.with_suffix(".idx").exists()

    def write(
        self,
        files: Sequence[BinaryIO],
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        origins: Origins | None = None,
    ) -> None:
        code = _type_code(vocabulary.size)
        bounds = self._write_documents(files[0], pieces, tokens, vocabulary, _DTYPES[code])
        files[1].write(_HEADER.pack(_MAGIC, _VERSION, code, len(bounds) - 1, len(bounds)))
        files[1].write(np.diff(bounds).astype("<i4").data)
        files[1].write((bounds[:-1] * _DTYPES[code].itemsize).data)
        files[1].write(np.arange(len(bounds), dtype="<i8").data)

    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        path = path.with_suffix(".bin")
        dtype, lengths, offsets = _map_index(path.with_suffix(".idx"))
        size = path.stat().st_size
        if not len(lengths) or not 0 < size == int(offsets[-1]) + int(lengths[-1]) * dtype.itemsize:
            raise _disagreement(path)
        return Shard(self, path, dtype, size // dtype.itemsize)

    def tokens_in(self, size: int, vocab_size: int) -> int:
        return size // _DTYPES[_type_code(vocab_size)].itemsize

    def bounds(self, shard: Shard) -> Bounds:
        dtype, lengths, offsets = _map_index(shard.path.with_suffix(".idx"))
        bounds = np.append(0, np.cumsum(lengths, dtype=np.int64))
        if (lengths < 0).any() or (offsets != bounds[:-1] * dtype.itemsize).any():
            raise _disagreement(shard.path)
        return bounds

    def companion_files(self, weights: Weights) -> dict[str, Any]:
        """Return the content of `blend.json` and `blend.weighted.json`.

        The stems must be absolute, because Megatron resolves them from its own working directory.

        Only the second file has weights on "valid". Megatron's --full-validation refuses such
        weights, but without them Megatron never repeats a sample.
        """
        if any(len(entries) > _MAX_PREFIXES for entries in weights.values()):
            raise InputError(f"Megatron blends at most {_MAX_PREFIXES:,} files.\nRaise shard_size.")
        weighted = {
            split: [
                text
                for weight, stem in weights.get(split, ())
                for text in (repr(weight), str(stem))
            ]
            or None
            for split in ("train", "valid", "test")
        }
        plain = weighted | {"valid": weighted["valid"] and weighted["valid"][1::2]}
        return dict(zip(self.companions, [plain, weighted], strict=True))

    def companion_stems(self, path: Path) -> list[Path]:
        splits = read_json(path)
        if not isinstance(splits, dict) or not isinstance(splits.get("train"), list | None):
            raise InputError(
                f"{path}: not a blend file of Megatron's.\nDelete it, and build again."
            )
        texts = (str(text) for each in splits.values() if isinstance(each, list) for text in each)
        return [Path(text) for text in texts if not _WEIGHT.fullmatch(text)]


def _type_code(vocab_size: int) -> int:
    return 8 if vocab_size < _UINT16_BELOW else 4


def _map_index(index: Path) -> tuple[np.dtype[Any], np.ndarray, np.ndarray]:
    """Return the type of token, and each sequence's length in tokens and offset in bytes."""
    with index.open("rb") as file:
        head = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    magic, version, code, count, documents = _HEADER.unpack(head)
    known = (magic, version) == (_MAGIC, _VERSION) and code in _DTYPES
    if not known or index.stat().st_size != _HEADER.size + 12 * count + 8 * documents:
        raise InputError(f"{index}: not a Megatron index, or a damaged one.\n{_REMEDY}")
    data = np.memmap(index, np.uint8, "r")
    lengths = np.frombuffer(data, "<i4", count, _HEADER.size)
    return _DTYPES[code], lengths, np.frombuffer(data, "<i8", count, _HEADER.size + 4 * count)


def _disagreement(path: Path) -> InputError:
    size, index = path.stat().st_size, path.with_suffix(".idx").name
    return InputError(f"{path}: its {size:,} bytes are not what {index} lists.\n{_REMEDY}")
