"""llm.c shards: 256 int32 (magic, version, token count, zeros), then the tokens."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokenshard.errors import InputError
from tokenshard.files import refuse_lfs_pointer
from tokenshard.formats.base import REBUILD, Piece, Shard, ShardFormat, VocabularyFacts
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype

HEADER_BYTES = 1024
MAX_TOKENS = 2**31 - 1
_FIELDS = struct.Struct("<3i")
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}
"""The header's magic number and version, by the number of bytes in a token."""
_BATCHES = (4 * 1024, 8 * 64 * 1024)
"""llm.c's batch size (processes x B x T) by default, and when it trains GPT-2 on eight GPUs."""


class Llmc(ShardFormat):
    name, title = "llmc", "llm.c"
    summary = (
        "A shard in llm.c's format has 256 little-endian int32 (magic, version, token count, "
        "zeros), then the tokens, as uint16 under the magic 20240520 and as uint32 under 20240801. "
        "Documents run across shards, and by default a delimiter (`bos_id`) comes before each."
    )
    suffixes = (".bin",)
    delimiter_first, whole_documents = True, False

    def recognises(self, path: Path) -> bool:
        """Check the header and not the name, since `tokenshard encode` accepts any output name."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_FIELDS.size).ljust(_FIELDS.size, b"\0")
        return _FIELDS.unpack(head)[:2] in _MAGIC_AND_VERSION.values()

    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        """Read a shard's header, and check that the file's size agrees with it."""
        if path.is_fifo() or path.is_char_device():
            raise InputError(f"{path}: not a regular file.\nSave the shard to a file first.")
        with path.open("rb") as file:
            head, size = file.read(HEADER_BYTES), os.fstat(file.fileno()).st_size
        magic, version, tokens = _FIELDS.unpack_from(head.ljust(_FIELDS.size, b"\0"))
        widths = [width for width, known in _MAGIC_AND_VERSION.items() if known == (magic, version)]
        if not widths:
            refuse_lfs_pointer(path, head)
            raise InputError(
                f"{path}: not an llm.c shard (magic {magic}, version {version}).\n"
                "A shard starts with 20240520, 1 or with 20240801, 7."
            )
        if tokens < 0 or size != HEADER_BYTES + tokens * widths[0]:
            raise InputError(
                f"{path}: its header promises {tokens:,} tokens, so "
                f"{HEADER_BYTES + tokens * widths[0]:,} bytes, but it has {size:,}.\n{REBUILD}"
            )
        return Shard(self, path, np.dtype(f"<u{widths[0]}"), tokens, HEADER_BYTES)

    def tokens_in(self, size: int, vocab_size: int) -> int:
        return super().tokens_in(size - HEADER_BYTES, vocab_size)

    def describe(self, shard: Shard) -> str:
        magic, version = _MAGIC_AND_VERSION[shard.dtype.itemsize]
        return f"{self.title}, magic {magic}, version {version}, {shard.dtype.name}"

    def warnings(self, tokens: Mapping[Path, int]) -> list[str]:
        """Warn if the last shard is too small for a usual batch that the first shard could fill."""
        sizes = list(tokens.values())
        if not sizes or not any(sizes[-1] <= batch < sizes[0] for batch in _BATCHES):
            return []
        return [
            f"{list(tokens)[-1]}: this last shard has only {sizes[-1]:,} tokens, and llm.c's "
            "loader aborts on a shard with fewer than processes x B x T + 1. For llm.c, choose "
            "another shard_size or leave this file out of its glob. Other trainers can read it."
        ]

    def write(
        self,
        files: Sequence[BinaryIO],
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        origins: Origins | None = None,
    ) -> None:
        dtype = id_dtype(vocabulary.size)
        header = _FIELDS.pack(*_MAGIC_AND_VERSION[dtype.itemsize], _within_limit(tokens))
        files[0].write(header.ljust(HEADER_BYTES, b"\0"))
        for piece in pieces:
            files[0].write(piece.ids.astype(dtype, casting="safe", copy=False).data)

    def write_uncounted(
        self, path: Path, pieces: Iterable[Piece], vocabulary: VocabularyFacts
    ) -> int:
        """Write a shard whose token count shows only at its end, and return that count."""
        tokens = 0

        def counted() -> Iterator[Piece]:
            nonlocal tokens
            for piece in pieces:
                tokens = _within_limit(tokens + len(piece.ids))
                yield piece

        with path.open("wb") as file:
            self.write([file], counted(), 0, vocabulary)
            file.seek(0)
            self.write([file], (), tokens, vocabulary)
        return tokens


def _within_limit(tokens: int) -> int:
    if tokens > MAX_TOKENS:
        raise InputError(
            f"One shard holds at most {MAX_TOKENS:,} tokens.\n"
            "Use the workflow (`tokenshard run`), which writes many."
        )
    return tokens
