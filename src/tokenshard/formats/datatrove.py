"""datatrove's files, which nanotron reads: bare tokens, where each document ends, and counts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokenshard.errors import InputError
from tokenshard.formats.base import REBUILD, Bounds, Piece, Shard, ShardFormat, VocabularyFacts
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype

_METADATA = re.compile(rb".*\|([24])\r?\n([0-9]{1,18})\r?\n")


class Datatrove(ShardFormat):
    name = title = "datatrove"
    summary = (
        "A shard in datatrove's format, which nanotron reads, has bare little-endian tokens in "
        "`.ds`, the end of each document in `.ds.index`, and the bytes a token in `.ds.metadata`."
    )
    suffixes = (".ds", ".ds.index", ".ds.metadata")
    delimiter_first, whole_documents, folder_per_split = False, True, True

    def stated(self, vocabulary: VocabularyFacts, names: Sequence[tuple[str, str]]) -> object:
        return vocabulary.name

    def write(
        self,
        files: Sequence[BinaryIO],
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        origins: Origins | None = None,
    ) -> None:
        dtype = id_dtype(vocabulary.size)
        bounds = self._write_documents(files[0], pieces, tokens, vocabulary, dtype)
        files[1].write(bounds[1:].data)
        lines = f"{vocabulary.name}|{dtype.itemsize}", str(tokens), _metric(tokens)
        files[2].write("\n".join(lines).encode())

    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        path, _, metadata = self._files_beside(path)
        if not (stated := _METADATA.match(metadata.read_bytes())):
            raise InputError(f"{metadata}: not datatrove's metadata, or damaged.\n{REBUILD}")
        width, tokens = map(int, stated.groups())
        if (size := path.stat().st_size) != width * tokens:
            raise InputError(
                f"{path}: its {size:,} bytes are not what {metadata.name} lists.\n{REBUILD}"
            )
        return Shard(self, path, np.dtype(f"<u{width}"), tokens)

    def tokenizer_name(self, shard: Shard) -> str:
        first_line = self._files_beside(shard.path)[2].read_bytes().partition(b"\n")[0]
        return first_line.rpartition(b"|")[0].decode(errors="replace")

    def bounds(self, shard: Shard) -> Bounds:
        index = self._files_beside(shard.path)[1]
        bounds = np.append(0, np.fromfile(index, "<i8"))
        ordered = (bounds[1:] >= bounds[:-1]).all()
        if index.stat().st_size % 8 or bounds[-1] != shard.tokens or not ordered:
            raise InputError(f"{index}: not the index of {shard.path.name}.\n{REBUILD}")
        return bounds


def _metric(tokens: int) -> str:
    """Write a count as datatrove does, with three digits: `1.50 MT`."""
    power = (len(str(tokens)) - 1) // 3
    value = tokens / 1000**power
    decimals = 3 - len(str(int(value)))
    if round(value, decimals) >= 1000:
        power, value, decimals = power + 1, value / 1000, 2
    return f"{value:.{decimals}f} {' kMGTPE'[power].strip()}T"
