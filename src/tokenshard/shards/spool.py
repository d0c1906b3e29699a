"""Encoded spans, kept under names that say what they hold, until shards are cut from them."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Documents, Part, Span
from tokenshard.errors import InputError
from tokenshard.files import atomic, fingerprint
from tokenshard.shards.base import Piece
from tokenshard.shards.encoding import encode_documents
from tokenshard.tokenizers import Tokenizer
from tokenshard.tokenizers.base import id_dtype

_PIECE_TOKENS = 2**19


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

    crc32: int
    dropped_bytes: int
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
        return self._index_path(chunk).exists()

    def index(
        self, chunk: Chunk, threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> Index:
        """Encodes the chunk if it never was."""
        if not self.has(chunk):
            self._encode(chunk, threads, progress)
        numbers = np.fromfile(self._index_path(chunk), "<i8")
        return Index(int(numbers[0]), int(numbers[1]), numbers[2:])

    def read(self, chunk: Chunk, start: int, stop: int, threads: int = 1) -> Iterator[Piece]:
        """Tokens `start` to `stop`. They may be kept only if the iterator ends without error."""
        index, dtype, path = (
            self.index(chunk, threads),
            id_dtype(self.vocab_size),
            self.tokens_path(chunk),
        )
        while True:
            try:
                file = path.open("rb")
                break
            except FileNotFoundError:
                self._encode(chunk, threads, None)
        crc32 = 0
        with file:
            for first in range(0, index.tokens, _PIECE_TOKENS):
                ids = np.fromfile(file, dtype, _PIECE_TOKENS)
                crc32 = zlib.crc32(ids.data, crc32)
                low, high = max(start, first), min(stop, first + len(ids))
                if low < high:
                    within = slice(*np.searchsorted(index.offsets, [low, high]))
                    yield Piece(ids[low - first : high - first], index.offsets[within] - low)
        if crc32 != index.crc32:
            path.unlink(missing_ok=True)
            raise InputError(
                f"{path}: these tokens are not the ones that were encoded before.\n"
                f"Run the same command again; if this repeats, delete {self.folder}."
            )

    def whole(self, chunk: Chunk) -> Path:
        """The file of tokens, for reading out of order. Checked if it is newer than its index."""
        path, index = self.tokens_path(chunk), self._index_path(chunk)
        if not path.exists() or path.stat().st_mtime_ns > index.stat().st_mtime_ns:
            list(self.read(chunk, 0, 0))
            index.touch()
        return path

    def release(self, chunk: Chunk) -> None:
        self.tokens_path(chunk).unlink(missing_ok=True)

    def release_all(self) -> None:
        for path in self.folder.glob("*.tokens"):
            path.unlink(missing_ok=True)

    def _encode(self, chunk: Chunk, threads: int, progress: Callable[[int], None] | None) -> None:
        crc32, dropped_bytes, offsets = 0, 0, [np.zeros(1, np.int64)]
        batches = encode_documents(self.tokenizer(), Documents([chunk.part]), threads, progress)
        with atomic(self.tokens_path(chunk)) as temporary, temporary.open("wb") as file:
            for encoded in batches:
                file.write(encoded.ids.data)
                crc32 = zlib.crc32(encoded.ids.data, crc32)
                dropped_bytes += encoded.dropped_bytes
                offsets.append(encoded.offsets[1:] + offsets[-1][-1])
        if not self.has(chunk):
            with atomic(self._index_path(chunk)) as temporary:
                numbers = np.concatenate([[crc32, dropped_bytes], *offsets]).astype("<i8")
                temporary.write_bytes(numbers.data)
