"""The spool: encoded chunks, named by their content and kept until the shards are written."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import DamagedError, InputError
from tokenshard.files import atomic, read_checked, write_checked
from tokenshard.formats import Delimiters, Piece
from tokenshard.ids import Ids, id_dtype
from tokenshard.sources.chunks import Chunk, Mask, SavedTokenizer, by_span, documents_of, union

_BLOCK_BYTES = 2**20
_SECONDS_A_CHAT = 1e-3
"""What a slow node takes to render a chat, which more threads do not shorten."""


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
    is_kept: bool = False
    """Whether tokens stay after the shards have them, for other phases and blends to use."""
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
        return self._index_path(chunk).exists() or bool(self._index_in_parent(chunk))

    def index(self, chunk: Chunk, threads: int = 1) -> Index:
        """Return the chunk's index, encoding it if need be."""
        found = self._saved_index(chunk) or self._index_in_parent(chunk)
        return found or self.encode([chunk], threads)[0]

    def token_counts(self, chunk: Chunk) -> NDArray[np.int64]:
        """Return each document's tokens, without its delimiters."""
        added = 1 if self.delimiters is None else 2 - self.delimiters.count(None)
        return np.diff(self.index(chunk).offsets) - added

    def _index_in_parent(self, chunk: Chunk) -> Index | None:
        """Derive an index, unless the parent has dropped bytes, which are of no known document."""
        if not (chunk.parent and (outer := self._saved_index(chunk.parent))) or outer.dropped_bytes:
            return None
        lengths = np.diff(outer.offsets)[chunk.mask[chunk.parent.mask]]
        return Index(0, np.zeros(0, np.int64), np.append(0, np.cumsum(lengths)))

    def _saved_index(self, chunk: Chunk) -> Index | None:
        try:
            data = read_checked(self._index_path(chunk))
        except (FileNotFoundError, DamagedError):
            return None
        numbers = np.frombuffer(data, "<i8")
        return Index(int(numbers[0]), numbers[1 : -chunk.docs - 1], numbers[-chunk.docs - 1 :])

    def read(self, chunk: Chunk, start: int, stop: int, threads: int = 1) -> Iterator[Piece]:
        """Yield tokens `start` to `stop`, each block checked against the index."""
        index, dtype = self.index(chunk, threads), id_dtype(self.vocab_size)
        if start >= stop:
            return
        if not len(index.checksums) and chunk.parent:
            yield from self._read_in(chunk.parent, chunk, index, start, stop, threads)
            return
        block_tokens = _BLOCK_BYTES // dtype.itemsize
        for first in range(start // block_tokens * block_tokens, stop, block_tokens):
            data = self._block(chunk, index, first // block_tokens, threads)
            low, high = max(start, first), min(stop, first + block_tokens)
            ids = np.frombuffer(data, dtype)[low - first : high - first]
            within = slice(*np.searchsorted(index.offsets, [low, high]))
            yield Piece(ids, index.offsets[within] - low)

    def _read_in(
        self, parent: Chunk, chunk: Chunk, index: Index, start: int, stop: int, threads: int
    ) -> Iterator[Piece]:
        mask, outer = chunk.mask[parent.mask], self.index(parent, threads).offsets
        ends = np.array([start, stop - 1])
        docs = index.offsets.searchsorted(ends, "right") - 1
        at, last = (outer[:-1][mask][docs] + ends - index.offsets[docs]).tolist()
        for piece in self.read(parent, at, last + 1, threads):
            lengths: NDArray[np.int64] = np.diff(outer.clip(at, at + len(piece.ids)))
            if len(ids := piece.ids[np.repeat(mask, lengths)]):
                within = slice(*np.searchsorted(index.offsets, [start, start + len(ids)]))
                yield Piece(ids, index.offsets[within] - start)
            at, start = at + len(piece.ids), start + len(ids)

    def _block(self, chunk: Chunk, index: Index, number: int, threads: int) -> bytes:
        for _ in range(3):  # Another job may release the chunk at any moment.
            with suppress(FileNotFoundError), self.tokens_path(chunk).open("rb") as file:
                file.seek(number * _BLOCK_BYTES)
                if crc32(data := file.read(_BLOCK_BYTES)) == index.checksums[number]:
                    return data
            self.encode([chunk], threads)
        raise self._differs(chunk)

    def discard(self, chunk: Chunk) -> None:
        self.tokens_path(chunk).unlink(missing_ok=True)

    def release(self, chunk: Chunk) -> None:
        if not self.is_kept:
            self.discard(chunk)

    def release_all(self) -> None:
        for path in () if self.is_kept else self.folder.glob("*.tokens"):
            path.unlink(missing_ok=True)

    def remove_predecessors(self) -> None:
        """Remove the sibling spools, whose tokenizer or reading options have been replaced."""
        for folder in self.folder.parent.glob("*"):
            if folder != self.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def encode(
        self, chunks: list[Chunk], threads: int, progress: Callable[[int], None] | None = None
    ) -> list[Index]:
        """Encode chunks of one span, which is read only once for them all."""
        from tokenshard.shards import encode_documents  # A shard's job seldom needs it.

        together, dropped_bytes, at = union(chunks), 0, 0
        documents, tokenizer = documents_of([together]), self.tokenizer.loaded
        with ExitStack() as stack:
            paths = [stack.enter_context(atomic(self.tokens_path(chunk))) for chunk in chunks]
            writers = [
                _Writer(stack.enter_context(path.open("wb")), chunk.mask[together.mask])
                for chunk, path in zip(chunks, paths, strict=True)
            ]
            for encoded in encode_documents(
                tokenizer,
                documents,
                threads,
                progress,
                delimiters=self.delimiters,
                ops=together.ops,
            ):
                for writer in writers:
                    writer.add(encoded.ids, encoded.offsets, at)
                dropped_bytes += encoded.dropped_bytes
                at += len(encoded.offsets) - 1
        if dropped_bytes and len(chunks) > 1:  # They are counted by the batch, not by the document.
            return [self.encode([chunk], threads)[0] for chunk in chunks]
        indexes = (writer.index(dropped_bytes) for writer in writers)
        return [self._save(chunk, index) for chunk, index in zip(chunks, indexes, strict=True)]

    def _save(self, chunk: Chunk, index: Index) -> Index:
        if not (saved := self._saved_index(chunk)):
            numbers = np.concatenate([[index.dropped_bytes], *index[1:]])
            write_checked(self._index_path(chunk), numbers.astype("<i8").tobytes())
        elif not np.array_equal(saved.offsets, index.offsets):
            raise self._differs(chunk)
        return saved or index

    def _differs(self, chunk: Chunk) -> InputError:
        return InputError(
            f"{self.tokens_path(chunk)}: these tokens are not the ones that were encoded before.\n"
            "Delete the folders spool and plans under .build/, and run the same command again."
        )


class _Writer:
    """Writes the tokens of some of a span's documents, and works out their index."""

    def __init__(self, file: BinaryIO, mask: Mask) -> None:
        self._file, self._mask = file, mask
        self._lengths = [np.zeros(1, np.int64)]
        self._checksums: list[int] = []
        self._room = 0

    def add(self, ids: Ids, offsets: NDArray[np.int64], first: int) -> None:
        mask = self._mask[first : first + len(offsets) - 1]
        self._lengths.append(np.diff(offsets)[mask])
        edges = offsets[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
        for start, stop in edges.reshape(-1, 2).tolist():
            self._file.write(data := ids[start:stop].view(np.uint8).data)
            while data:
                if not self._room:
                    self._checksums.append(0)
                    self._room = _BLOCK_BYTES
                head, data = data[: self._room], data[self._room :]
                self._checksums[-1] = crc32(head, self._checksums[-1])
                self._room -= len(head)

    def index(self, dropped_bytes: int) -> Index:
        offsets = np.cumsum(np.concatenate(self._lengths))
        return Index(dropped_bytes, np.array(self._checksums, np.int64), offsets)


@dataclass(frozen=True)
class EncodeRange(Plan):
    rule = "encode"

    spool: Spool
    chunks: list[Chunk]
    threads: int

    @property
    def text_bytes(self) -> int:
        return sum(chunk.text_bytes for chunk in self.chunks)

    def resources(self) -> Reservation:
        chats = sum(chunk.docs for chunk in self.chunks if chunk.file.has_chats)
        seconds = self.text_bytes / self.spool.bytes_per_second
        return Reservation(seconds + chats * self.threads * _SECONDS_A_CHAT, threads=self.threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        progress = console.Progress(f"Encoding {self.chunks[0].file.path.name}", self.text_bytes)
        for chunks in by_span(chunk for chunk in self.chunks if not self.spool.has(chunk)):
            self.spool.encode(chunks, threads, progress.advance)
