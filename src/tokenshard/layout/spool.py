"""The spool: encoded chunks, named by their content and kept until the shards are written."""

import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.documents import Documents
from tokenshard.engine import storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import DamagedError, InputError
from tokenshard.files import atomic, read_checked, write_checked
from tokenshard.formats import Delimiters, Piece
from tokenshard.ids import id_dtype
from tokenshard.sources.chunks import Chunk, SavedTokenizer

_BLOCK_BYTES = 2**20
_UNKNOWN = -1


class _Steps(NamedTuple):
    """A sparse encoding of the documents' line numbers.

    It lists each document that is not exactly one line after the previous one, with the difference.
    """

    documents: list[int]
    lines: list[int]


class Index(NamedTuple):
    """The metadata of an encoded chunk, which is kept after its tokens are deleted."""

    dropped_bytes: int
    checksums: NDArray[np.int64]
    """The CRC-32 of each block of tokens, so that a shard reads only the blocks that it uses."""
    offsets: NDArray[np.int64]
    """The position of each document's first token, and then the token count."""

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])


@dataclass(frozen=True)
class Spool:
    """The chunks of one tokenizer. Whatever is missing or damaged is encoded again."""

    folder: Path
    vocab_size: int
    tokenizer: SavedTokenizer
    bytes_per_second: float
    """How many bytes of text one thread of a slow node encodes in a second."""
    delimiters: Delimiters | None = None
    """The tokens that go before and after each document.

    None reserves one position before each document, for the format to fill. If there is neither a
    start nor an end token, an empty document has no tokens, and a whole chunk may have none.
    """

    def tokens_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.tokens"

    def _index_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.offsets"

    def has(self, chunk: Chunk) -> bool:
        """Return whether the chunk was ever encoded, even if its tokens have since been deleted."""
        path = self._index_path(chunk)
        return path.exists() or path.with_suffix(".index").exists()

    def index(
        self, chunk: Chunk, threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> Index:
        """Return the chunk's index, encoding it if need be."""
        saved = self._saved_index(chunk)
        if saved and (self._index_path(chunk).exists() or self._fits_tokens(chunk, saved)):
            return saved
        return self._encode(chunk, threads, progress)

    def _fits_tokens(self, chunk: Chunk, index: Index) -> bool:
        """Check a version 1 index against the delimiters in the chunk's tokens.

        If they agree, save the index again with a checksum.
        """
        if index.offsets[0] or (np.diff(index.offsets) <= 0).any():
            return False
        try:
            ids = np.fromfile(self.tokens_path(chunk), id_dtype(self.vocab_size))
        except FileNotFoundError:
            return True  # The index is checked if the chunk is ever encoded again.
        if len(ids) != index.tokens or (ids[index.offsets[:-1]] != ids[0]).any():
            return False
        self._save(chunk, index)
        return True

    def _saved_index(self, chunk: Chunk) -> Index | None:
        path = self._index_path(chunk)
        if path.exists():
            try:
                data = read_checked(path)
            except DamagedError:
                return None
        elif (former := path.with_suffix(".index")).exists():  # Version 1, which has no checksum.
            data = former.read_bytes()
        else:
            return None
        numbers = np.frombuffer(data, "<i8", len(data) // 8)
        blocks = len(numbers) - 2 - (chunk.span.docs + 1)
        if blocks < 0 or numbers[1] != blocks:
            return None
        index = Index(int(numbers[0]), numbers[2 : 2 + blocks], numbers[2 + blocks :])
        size = index.tokens * id_dtype(self.vocab_size).itemsize
        return index if -(-size // _BLOCK_BYTES) == blocks else None

    def lines(self, chunk: Chunk) -> NDArray[np.int64]:
        """Return each document's line number, rereading the chunk if version 1 encoded it."""
        if (steps := storage.load(self._lines_path(chunk), _Steps)) is None:
            steps = self._save_lines(chunk, [row.lines for row in Documents([chunk.part()]).rows()])
        differences = np.ones(chunk.span.docs, np.int64)
        differences[steps.documents] = steps.lines
        return np.cumsum(differences)

    def _save_lines(self, chunk: Chunk, lines: list[NDArray[np.int64]]) -> _Steps:
        differences = np.diff(np.concatenate([[0], *lines]))
        places = np.flatnonzero(differences != 1)
        steps = _Steps(places.tolist(), differences[places].tolist())
        storage.save(self._lines_path(chunk), steps)
        return steps

    def _lines_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.lines"

    def read(self, chunk: Chunk, start: int, stop: int, threads: int = 1) -> Iterator[Piece]:
        """Yield tokens `start` to `stop`, each block checked against the index."""
        index, dtype = self.index(chunk, threads), id_dtype(self.vocab_size)
        block_tokens = _BLOCK_BYTES // dtype.itemsize
        if _UNKNOWN in index.checksums:
            index = self._encode(chunk, threads, None)
        for first in range(start // block_tokens * block_tokens, stop, block_tokens):
            data = self._block(chunk, index, first // block_tokens, threads)
            low, high = max(start, first), min(stop, first + block_tokens)
            ids = np.frombuffer(data, dtype)[low - first : high - first]
            within = slice(*np.searchsorted(index.offsets, [low, high]))
            yield Piece(ids, index.offsets[within] - low)

    def _block(self, chunk: Chunk, index: Index, number: int, threads: int) -> bytes:
        for _ in range(2):
            with self.open(chunk, threads) as file:
                file.seek(number * _BLOCK_BYTES)
                data = file.read(_BLOCK_BYTES)
            if zlib.crc32(data) == index.checksums[number]:
                return data
            self.release(chunk)
        raise self._differs(chunk)

    def open(self, chunk: Chunk, threads: int = 1) -> BinaryIO:
        """Open the chunk's token file. Only the ranges that `read` has yielded are verified."""
        while True:  # Another job may release the chunk at any moment.
            try:
                return self.tokens_path(chunk).open("rb")
            except FileNotFoundError:
                self._encode(chunk, threads, None)

    def release(self, chunk: Chunk) -> None:
        self.tokens_path(chunk).unlink(missing_ok=True)

    def release_all(self) -> None:
        for path in self.folder.glob("*.tokens"):
            path.unlink(missing_ok=True)

    def remove_predecessors(self) -> None:
        """Remove the sibling spools, whose tokenizer or reading options have been replaced."""
        for folder in self.folder.parent.glob("*"):
            if folder != self.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _encode(self, chunk: Chunk, threads: int, progress: Callable[[int], None] | None) -> Index:
        from tokenshard.shards import encode_documents  # A shard's job seldom needs it.

        dropped_bytes, offsets = 0, [np.zeros(1, np.int64)]
        documents, lines = Documents([chunk.part()]), list[NDArray[np.int64]]()
        batches = encode_documents(
            self.tokenizer.loaded, documents, threads, progress, lines.append, self.delimiters
        )
        with atomic(self.tokens_path(chunk)) as temporary, temporary.open("w+b") as file:
            for encoded in batches:
                file.write(encoded.ids.data)
                dropped_bytes += encoded.dropped_bytes
                offsets.append(encoded.offsets[1:] + offsets[-1][-1])
            file.seek(0)
            checksums = [zlib.crc32(block) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]
        self._save_lines(chunk, lines)
        index = Index(dropped_bytes, np.array(checksums, np.int64), np.concatenate(offsets))
        saved = self._saved_index(chunk)
        if saved and not np.array_equal(saved.offsets, index.offsets):
            raise self._differs(chunk)
        return saved if saved and _UNKNOWN not in saved.checksums else self._save(chunk, index)

    def _save(self, chunk: Chunk, index: Index) -> Index:
        numbers = np.concatenate([[index.dropped_bytes, len(index.checksums)], *index[1:]])
        write_checked(self._index_path(chunk), numbers.astype("<i8").tobytes())
        return index

    def _differs(self, chunk: Chunk) -> InputError:
        return InputError(
            f"{self.tokens_path(chunk)}: these tokens are not the ones that were encoded before.\n"
            "Delete the folders spool and plans under .build/, and run the same command again."
        )

    def join_former_halves(self, chunk: Chunk, val_docs: int) -> None:
        """Join the two indexes that version 1 kept for the chunk in which validation ends.

        Do nothing unless both exist.
        """
        spans = chunk.span.slice(0, val_docs), chunk.span.slice(val_docs)
        val, train = (self._saved_index(replace(chunk, span=span)) for span in spans)
        if val and train and not self.has(chunk):
            offsets = np.concatenate([val.offsets, train.offsets[1:] + val.tokens])
            blocks = -(-offsets[-1] * id_dtype(self.vocab_size).itemsize // _BLOCK_BYTES)
            dropped_bytes = val.dropped_bytes + train.dropped_bytes
            self._save(chunk, Index(dropped_bytes, np.full(blocks, _UNKNOWN), offsets))


@dataclass(frozen=True)
class EncodeRange(Plan):
    rule = "encode"

    spool: Spool
    chunks: list[Chunk]
    threads: int

    @property
    def text_bytes(self) -> int:
        return sum(chunk.span.text_bytes for chunk in self.chunks)

    def resources(self) -> Reservation:
        return Reservation(self.text_bytes / self.spool.bytes_per_second, threads=self.threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        progress = console.Progress(f"Encoding {self.chunks[0].path.name}", self.text_bytes)
        for chunk in self.chunks:
            self.spool.index(chunk, threads, progress.advance)
