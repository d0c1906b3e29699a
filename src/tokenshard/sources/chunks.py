"""Chunks, and how they are read. Every shard's job imports this, so it must import quickly."""

import hashlib
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Batch, Documents, Part, Reading, Span
from tokenshard.engine import storage
from tokenshard.engine.keys import key
from tokenshard.files import discard, fingerprint
from tokenshard.ops import Op

if TYPE_CHECKING:
    from tokenshard.tokenizers import Tokenizer

Mask = NDArray[np.bool_]
Facts = NDArray[np.void]
FACTS = np.dtype([("hash", "<u8"), ("size", "<i8"), ("line", "<i8")])
"""What a scan records of each document: the hash and the size of its text, and its line."""


class Summary(NamedTuple):
    """What is known of a span's facts without reading them."""

    crc: int
    least_hash: int
    """The lowest hash of a document that has text. Most spans hold nothing out, as this shows."""

    @classmethod
    def of(cls, facts: Facts) -> "Summary":
        least = facts["hash"][facts["size"] > 0].min(initial=2**64 - 1)
        return cls(zlib.crc32(facts.data), int(least))


def hashes_of(batch: Batch) -> NDArray[np.uint64]:
    from tokenshard.curation.signatures import digests

    hashes: NDArray[np.uint64] = digests(batch)[0]
    return hashes


def facts_of(hashes: NDArray[np.uint64], batch: Batch, lines: NDArray[np.int64]) -> Facts:
    facts = np.empty(len(batch), FACTS)
    facts["hash"], facts["size"], facts["line"] = hashes, np.diff(batch.offsets), lines
    return facts


@dataclass(frozen=True)
class SavedTokenizer:
    """A tokenizer model in the data folder. It is loaded lazily, since most jobs never need it."""

    model: Path
    options: dict[str, str] = field(default_factory=dict)
    """Fields of `tokenizers.Options`."""

    @cached_property
    def loaded(self) -> "Tokenizer":
        from tokenshard.tokenizers import Options, load

        return load(self.model, storage.typed(self.options, Options))


@dataclass(frozen=True)
class Decoding:
    """Token shards that are read as documents, in order, and the tokenizer that made them."""

    paths: list[Path]
    tokenizer: SavedTokenizer


@dataclass(frozen=True)
class Reader:
    """How one file is read, in a form that a plan can hold."""

    options: Reading
    decoding: Path | None = None
    """The path of a saved `Decoding`. It lists every file, so it is kept out of the plans."""

    @cached_property
    def key(self) -> str:
        return key(self)

    @cached_property
    def meaning(self) -> str:
        """A hash of the options that decide what each document is."""
        return key(replace(self.options, skip_bad=False))

    @cached_property
    def reading(self) -> Reading:
        if self.decoding is None:
            return self.options
        from tokenshard.shards.source import TokenShards

        if (saved := storage.load(self.decoding, Decoding)) is None:
            raise discard(self.decoding)
        shards = TokenShards(saved.paths, lambda: saved.tokenizer.loaded)
        return replace(self.options, format=shards)


@dataclass(frozen=True)
class ChunkFile:
    """What a chunk knows of its file."""

    path: Path
    name: str
    content: str
    """A hash that changes with the documents, but not with the file's name, times or spans."""
    reader: Reader
    seekable: bool
    """False if reaching a span means decompressing all that comes before it."""
    facts: Path
    """A file with the `FACTS` of each document."""
    version: str | None
    """The times that a local file had when it was scanned."""
    has_chats: bool = False


@dataclass(frozen=True)
class Chunk:
    """Some or all documents of one span of a file: the unit that is encoded, kept and deleted."""

    file: ChunkFile
    span: Span
    first: int
    """How many documents of the file come before the span."""
    summary: Summary
    docs: int
    text_bytes: int
    keep: bytes | None = None
    """Packed bits that say which of the span's documents it has, unless it has them all."""
    ops: tuple[Op, ...] = ()
    """What changes how its documents are encoded. Chunks have these once they reach the layout."""
    parent_keep: bytes | None = None
    """The `keep` of its `parent`, if it has one. It is empty if that is the whole span."""

    @cached_property
    def name(self) -> str:
        kept = self.keep and hashlib.sha256(self.keep).hexdigest()
        ops = ((op.setting, op.value, op.context) for op in self.ops)
        return fingerprint(self.file.content, self.first, self.span.docs, kept, *ops)

    @property
    def position(self) -> tuple[Path, int]:
        """Where the span is. All the chunks of a span have the same position."""
        return self.file.path, self.first

    @property
    def size(self) -> int:
        """The bytes of text, and one for each document's delimiter."""
        return self.text_bytes + self.docs

    @property
    def mask(self) -> Mask:
        """Which of the span's documents it has."""
        if self.keep is None:
            return np.ones(self.span.docs, np.bool_)
        bits = np.frombuffer(self.keep, np.uint8)
        return np.unpackbits(bits, count=self.span.docs).view(np.bool_)

    @property
    def whole(self) -> "Chunk":
        if self.keep is None:
            return self
        return replace(self, docs=self.span.docs, text_bytes=self.span.text_bytes, keep=None)

    @cached_property
    def parent(self) -> "Chunk | None":
        """A chunk that has all its documents. If that is encoded, this one need not be."""
        if self.parent_keep is None:
            return None
        whole = replace(self.whole, parent_keep=None)
        return whole.masked(replace(whole, keep=self.parent_keep or None).mask)

    def masked(self, mask: Mask) -> "Chunk":
        """Return the chunk of these documents of the span."""
        if mask.all():
            return self.whole
        if (keep := np.packbits(mask).tobytes()) == self.keep:
            return self
        text_bytes = int(self.span_facts()["size"] @ mask) if mask.any() else 0
        return replace(self, docs=int(mask.sum()), text_bytes=text_bytes, keep=keep)

    def select(self, chosen: Mask | slice | NDArray[np.intp]) -> "Chunk":
        """Return the chunk of some of this chunk's own documents."""
        mask = np.zeros(self.span.docs, np.bool_)
        mask[np.flatnonzero(self.mask)[chosen]] = True
        return self.masked(mask)

    def facts(self) -> Facts:
        return self.span_facts() if self.keep is None else self.span_facts()[self.mask]

    def span_facts(self) -> Facts:
        """Return the facts of all the span's documents. If those are damaged, read it again."""
        offset = self.first * FACTS.itemsize
        with suppress(FileNotFoundError), self.file.facts.open("rb") as file:
            file.seek(offset)
            data = file.read(self.span.docs * FACTS.itemsize)
            if zlib.crc32(data) == self.summary.crc:
                return np.frombuffer(data, FACTS)
        rows = documents_of([self.whole]).rows()
        facts = np.concatenate([facts_of(hashes_of(r.batch), r.batch, r.lines) for r in rows])
        with suppress(OSError), self.file.facts.open("r+b") as mended:
            mended.seek(offset)
            mended.write(facts.data)
        return facts

    def part(self, first: int = 0, stop: int | None = None) -> Part:
        span = replace(self.span, docs=self.docs, text_bytes=self.text_bytes).slice(first, stop)
        return Part(self.file.path, span, self.file.reader.reading, self.keep)


def documents_of(chunks: Iterable[Chunk]) -> Documents:
    return Documents([chunk.part() for chunk in chunks])


def by_span(chunks: Iterable[Chunk]) -> list[list[Chunk]]:
    """Group the distinct chunks by span and operations, with each file's spans in order."""
    files: dict[object, dict[tuple[int, int], dict[str, Chunk]]] = {}
    for chunk in chunks:
        spans = files.setdefault((chunk.file.content, chunk.ops), {})
        spans.setdefault((chunk.first, chunk.span.docs), {}).setdefault(chunk.name, chunk)
    return [[*spans[at].values()] for spans in files.values() for at in sorted(spans)]


def union(chunks: list[Chunk]) -> Chunk:
    """Return the chunk that has the documents of all these chunks of one span."""
    return chunks[0].masked(np.logical_or.reduce([chunk.mask for chunk in chunks]))
