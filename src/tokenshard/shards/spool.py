"""Encoded spans, kept under names that say what they hold, until shards are cut from them."""

import shutil
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Documents, Part, Span
from tokenshard.errors import InputError
from tokenshard.files import atomic, fingerprint
from tokenshard.formats.base import Piece
from tokenshard.shards.encoding import encode_documents
from tokenshard.tokenizers import Tokenizer
from tokenshard.tokenizers.base import id_dtype

_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Chunk:
    """One span of documents: the unit that is encoded, kept and deleted."""

    part: Part
    file_sha256: str

    @property
    def span(self) -> Span:
        if self.part.span is None:
            raise ValueError("only surveyed documents can be spooled")
        return self.part.span

    @property
    def text_bytes(self) -> int:
        return self.span.text_bytes

    @cached_property
    def name(self) -> str:
        span = self.span
        place = span.start, span.stop, span.checksum, span.first, span.docs
        return fingerprint(self.file_sha256, self.part.reading.text_field, place)


class Index(NamedTuple):
    """What stays known of a chunk after its tokens are deleted."""

    dropped_bytes: int
    checksums: NDArray[np.int64]
    """The CRC-32 of each block of its tokens, so that a shard reads only its own."""
    offsets: NDArray[np.int64]
    """Where each document's delimiter is, and then the token count."""

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])


@dataclass(frozen=True)
class Spool:
    """The chunks of one tokenizer. Tokens that are missing are encoded again, and checked."""

    folder: Path
    vocab_size: int
    tokenizer: Callable[[], Tokenizer]
    """Called only if something must be encoded."""

    def tokens_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.tokens"

    def _index_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.index"

    def has(self, chunk: Chunk) -> bool:
        """Whether it was ever encoded."""
        path = self._index_path(chunk)
        return path.exists() and path.stat().st_size > 0  # Empty after a power cut.

    def index(
        self, chunk: Chunk, threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> Index:
        """Encodes the chunk if it never was."""
        if not self.has(chunk):
            self._encode(chunk, threads, progress)
        numbers = np.fromfile(self._index_path(chunk), "<i8")
        dropped_bytes, blocks = numbers[:2].tolist()
        return Index(dropped_bytes, numbers[2 : 2 + blocks], numbers[2 + blocks :])

    def read(self, chunk: Chunk, start: int, stop: int, threads: int = 1) -> Iterator[Piece]:
        """Tokens `start` to `stop`."""
        index, dtype = self.index(chunk, threads), id_dtype(self.vocab_size)
        block_tokens = _BLOCK_BYTES // dtype.itemsize
        with self._open(chunk, threads) as file:
            file.seek(start // block_tokens * _BLOCK_BYTES)
            for first in range(start // block_tokens * block_tokens, stop, block_tokens):
                data = file.read(_BLOCK_BYTES)
                if zlib.crc32(data) != index.checksums[first // block_tokens]:
                    self.release(chunk)
                    raise InputError(
                        f"{file.name}: these tokens are not the ones that were encoded before.\n"
                        f"Run the same command again; if this repeats, delete {self.folder}."
                    )
                low, high = max(start, first), min(stop, first + block_tokens)
                ids = np.frombuffer(data, dtype)[low - first : high - first]
                within = slice(*np.searchsorted(index.offsets, [low, high]))
                yield Piece(ids, index.offsets[within] - low)

    def whole(self, chunk: Chunk) -> Path:
        """The file of tokens, for reading out of order. Checked if it is newer than its index."""
        path, index = self.tokens_path(chunk), self._index_path(chunk)
        if not path.exists() or path.stat().st_mtime_ns > index.stat().st_mtime_ns:
            deque(self.read(chunk, 0, self.index(chunk).tokens), maxlen=0)
            index.touch()
        return path

    def release(self, chunk: Chunk) -> None:
        self.tokens_path(chunk).unlink(missing_ok=True)

    def release_all(self) -> None:
        for path in self.folder.glob("*.tokens"):
            path.unlink(missing_ok=True)

    def remove_predecessors(self) -> None:
        """The spools beside this one, which are of a tokenizer or a reading since replaced."""
        for folder in self.folder.parent.glob("*"):
            if folder != self.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _open(self, chunk: Chunk, threads: int) -> BinaryIO:
        while True:  # Another job may release the chunk at any moment.
            try:
                return self.tokens_path(chunk).open("rb")
            except FileNotFoundError:
                self._encode(chunk, threads, None)

    def _encode(self, chunk: Chunk, threads: int, progress: Callable[[int], None] | None) -> None:
        dropped_bytes, offsets = 0, [np.zeros(1, np.int64)]
        batches = encode_documents(self.tokenizer(), Documents([chunk.part]), threads, progress)
        with atomic(self.tokens_path(chunk)) as temporary, temporary.open("w+b") as file:
            for encoded in batches:
                file.write(encoded.ids.data)
                dropped_bytes += encoded.dropped_bytes
                offsets.append(encoded.offsets[1:] + offsets[-1][-1])
            file.seek(0)
            checksums = [zlib.crc32(block) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]
        if not self.has(chunk):
            numbers = np.concatenate([[dropped_bytes, len(checksums)], checksums, *offsets])
            with atomic(self._index_path(chunk)) as temporary:
                temporary.write_bytes(numbers.astype("<i8").data)
