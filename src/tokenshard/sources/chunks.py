"""Chunks, and how they are read. Every shard's job imports this, so it must import quickly."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tokenshard.documents import Documents, Part, Reading, Span
from tokenshard.documents.names import format_name
from tokenshard.engine import storage
from tokenshard.files import discard, fingerprint

if TYPE_CHECKING:
    from tokenshard.tokenizers import Tokenizer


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
class ReadOptions:
    """The settings that decide which documents a file holds."""

    text_field: str
    skip_bad: bool
    decoding: Path | None = None
    """The path of a saved `Decoding`. It lists every file, so it is kept out of the plans."""
    text_separator: str | None = None
    as_text: bool = False
    """Whether a file of unknown format is read as plain text, because `include` is set."""

    def of_file(self, name: str) -> "ReadOptions":
        """Drop the options that do not affect this file, so changing them causes no rescan."""
        known = format_name(name)
        if known is None and self.as_text:
            return self
        separator = self.text_separator if known == "text" else None
        return replace(self, text_separator=separator, as_text=False)

    @cached_property
    def reading(self) -> Reading:
        if self.decoding is None:
            return Reading(
                self.text_field,
                self.skip_bad,
                text_separator=self.text_separator,
                include=("*",) if self.as_text else (),
            )
        from tokenshard.shards.source import TokenShards

        if (saved := storage.load(self.decoding, Decoding)) is None:
            raise discard(self.decoding)
        shards = TokenShards(saved.paths, lambda: saved.tokenizer.loaded)
        return Reading(self.text_field, self.skip_bad, shards)

    @property
    def interpretation(self) -> object:
        """The options that decide which documents a file holds, assuming that none is bad."""
        if not (self.text_separator or self.as_text):
            return self.text_field
        # A file that is taken for text by its name may yet be a table by its first bytes.
        field = [] if self.text_field == "text" else [self.text_field]
        return [self.text_separator, self.as_text, *field]

    def identity(self) -> list[object]:
        """Return the options for a key. Unset ones are omitted, so older scans keep their keys."""
        decoding = [self.decoding.name] if self.decoding else []
        return [self.interpretation, self.skip_bad, *decoding]


@dataclass(frozen=True)
class Chunk:
    """One span of a scanned file: the unit that is encoded, kept and deleted."""

    path: Path
    file_sha256: str
    options: ReadOptions
    span: Span
    seekable: bool = True
    """False if reaching it means decompressing all that comes before it in the file."""
    keep: bytes | None = None
    """Packed bits that say which documents curation keeps. The span counts only those."""

    @cached_property
    def name(self) -> str:
        span = self.span
        place = span.start, span.stop, span.checksum, span.first, span.docs
        kept = [] if self.keep is None else [self.keep.hex()]
        return fingerprint(self.file_sha256, self.options.interpretation, place, *kept)

    def part(self, first: int = 0, stop: int | None = None) -> Part:
        return Part(self.path, self.span.slice(first, stop), self.options.reading, self.keep)


class Excerpt(NamedTuple):
    """Documents `first` to `stop` of a chunk."""

    chunk: Chunk
    first: int
    stop: int


def documents_of(excerpts: Iterable[Excerpt]) -> Documents:
    return Documents([chunk.part(first, stop) for chunk, first, stop in excerpts])
