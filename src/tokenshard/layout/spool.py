"""The spool: encoded chunks, named by their content and kept until the shards are written."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import DamagedError, InputError
from tokenshard.files import atomic
from tokenshard.formats import Delimiters, Piece
from tokenshard.ids import Ids
from tokenshard.layout.token_files import Index, Writer, read_runs, runs
from tokenshard.sources.chunks import Chunk, SavedTokenizer, by_span, documents_of, union

MOST_THREADS = 8
"""The most that one encoding job is given."""
_SECONDS_A_CHAT = 1e-3
"""What a slow node takes to render a chat, which more threads do not shorten."""


@dataclass(frozen=True)
class Spool:
    """The chunks of one tokenizer. Whatever is missing or damaged is encoded again.

    A chunk needs no files of its own if its parent, or its whole span, has been encoded.
    """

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

    def index_path(self, chunk: Chunk) -> Path:
        return self.folder / f"{chunk.name}.offsets"

    def has(self, chunk: Chunk) -> bool:
        """Return whether the chunk was ever encoded, even if its tokens have since been deleted.

        A small part of a span does not count, since the span is deleted with its main part.
        """
        if self.index_path(chunk).exists():
            return True
        return bool(chunk.parent or _is_main_part(chunk)) and self.is_counted(chunk)

    def is_counted(self, chunk: Chunk) -> bool:
        """Return whether the chunk's index is known."""
        return any(self._hosts(chunk))

    def index(self, chunk: Chunk, threads: int = 1) -> Index:
        """Return the chunk's index, encoding it if need be."""
        return self._known_index(chunk) or self.encode([chunk], threads)[0]

    def token_counts(self, chunk: Chunk) -> NDArray[np.int64]:
        """Return each document's tokens, without its delimiters."""
        added = 1 if self.delimiters is None else 2 - self.delimiters.count(None)
        return np.diff(self.index(chunk).offsets) - added

    def _hosts(self, chunk: Chunk) -> Iterator[tuple[Chunk, Index]]:
        """Yield each encoded chunk that has all this one's documents, from the smallest.

        Another's dropped bytes are of no known document, so one that has any is of no use.
        """
        if own := Index.load(self.index_path(chunk), chunk.docs):
            yield chunk, own
        for host in filter(None, [chunk.parent, chunk.whole] if chunk.keep else ()):
            if (index := Index.load(self.index_path(host), host.docs)) and not index.dropped_bytes:
                yield host, index

    def _known_index(self, chunk: Chunk) -> Index | None:
        for host, index in self._hosts(chunk):
            if host is chunk:
                return index
            lengths = np.diff(index.offsets)[chunk.mask[host.mask]]
            return Index(0, index.checksums[:0], np.append(0, np.cumsum(lengths)))
        return None

    def read(self, chunk: Chunk, start: int, stop: int, threads: int = 1) -> Iterator[Piece]:
        """Yield tokens `start` to `stop`, each block checked against the index."""
        offsets = self.index(chunk, threads).offsets
        for _ in range(3):  # Another job may release the chunk at any moment.
            for ids in self._stored(chunk, start, stop):
                within = slice(*offsets.searchsorted([start, start + len(ids)]))
                yield Piece(ids, offsets[within] - start)
                start += len(ids)
            if start >= stop:
                return
            self.encode([chunk], threads)
        raise self._differs(chunk)

    def _stored(self, chunk: Chunk, start: int, stop: int) -> Iterator[Ids]:
        """Yield tokens `start` to `stop`, as far as any file has them undamaged."""
        for host, index in self._hosts(chunk) if start < stop else ():
            starts, stops = runs(index.offsets, chunk.mask[host.mask])
            ends = np.cumsum(stops - starts)  # Where each run ends in the chunk.
            starts = np.maximum(starts, stops - ends + start)
            stops = np.minimum(stops, stops - ends + stop)
            wanted = starts[starts < stops], stops[starts < stops]
            with suppress(FileNotFoundError, DamagedError):
                for ids in read_runs(self.tokens_path(host), index, self.vocab_size, *wanted):
                    yield ids
                    start += len(ids)
                return

    def copy_out(self, chunk: Chunk) -> bool:
        """Give a chunk its own files, if its span's tokens are there. Return whether they were."""
        if not (known := self._known_index(chunk)):
            return False
        with suppress(DamagedError), atomic(path := self.tokens_path(chunk)) as temporary:
            with temporary.open("wb") as file:
                writer = Writer(file, self.vocab_size)
                writer.add_lengths(np.diff(known.offsets))
                for ids in self._stored(chunk, 0, known.tokens):
                    writer.add_tokens(ids)
                if writer.tokens < known.tokens:
                    raise DamagedError(path)
                index = writer.finish(0)
            index.save(self.index_path(chunk))
        return path.exists()

    def discard(self, chunk: Chunk) -> None:
        self.tokens_path(chunk).unlink(missing_ok=True)

    def release(self, chunk: Chunk) -> None:
        """Delete tokens that no other shard needs. A span goes with its main part."""
        if not self.is_kept:
            self.discard(chunk)
            if chunk.keep and not chunk.parent and _is_main_part(chunk):
                self.discard(chunk.whole)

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
            files = [stack.enter_context(path.open("wb")) for path in paths]
            writers = [Writer(file, self.vocab_size) for file in files]
            masks = [chunk.mask[together.mask] for chunk in chunks]
            for encoded in encode_documents(
                tokenizer,
                documents,
                threads,
                progress,
                delimiters=self.delimiters,
                ops=together.ops,
            ):
                docs = slice(at, at := at + len(encoded.offsets) - 1)
                for writer, mask in zip(writers, masks, strict=True):
                    writer.add_documents(encoded.ids, encoded.offsets, mask[docs])
                dropped_bytes += encoded.dropped_bytes
            indexes = [writer.finish(dropped_bytes) for writer in writers]
        if dropped_bytes and len(chunks) > 1:  # They are counted by the batch, not by the document.
            return [self.encode([chunk], threads)[0] for chunk in chunks]
        return [self._save(chunk, index) for chunk, index in zip(chunks, indexes, strict=True)]

    def _save(self, chunk: Chunk, index: Index) -> Index:
        if (known := self._known_index(chunk)) and not np.array_equal(known.offsets, index.offsets):
            raise self._differs(chunk)
        if not (known and len(known.checksums)):
            index.save(self.index_path(chunk))
        return index

    def _differs(self, chunk: Chunk) -> InputError:
        return InputError(
            f"{self.tokens_path(chunk)}: these tokens are not the ones that were encoded before.\n"
            "Delete the folders spool and plans under .build/, and run the same command again."
        )


def _is_main_part(chunk: Chunk) -> bool:
    return 2 * chunk.text_bytes > chunk.span.text_bytes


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
