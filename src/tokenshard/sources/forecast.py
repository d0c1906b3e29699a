"""What a blend will take from each source, estimated before most of it is downloaded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath

from tokenshard.config.shuffle import ShuffleSettings
from tokenshard.documents.base import BLOCK_BYTES
from tokenshard.documents.formats import detect
from tokenshard.documents.spans import Findings
from tokenshard.errors import naming
from tokenshard.sources.blend import Phase
from tokenshard.sources.blend_file import Source
from tokenshard.sources.cache import MOST_GROWTH, SourceCache, covering
from tokenshard.sources.curated import judged_share
from tokenshard.sources.files import SourceFile
from tokenshard.sources.order import shuffled_files
from tokenshard.tokenizers import Tokenizer
from tokenshard.units import format_count, format_size

_SAMPLE_BYTES, _SAMPLE_FILES = 4 * 2**20, 16
_USUAL_COMPRESSION = {".gz": 2.7, ".gzip": 2.7, ".zst": 2.8, ".zstd": 2.8, ".parquet": 1.7}


@dataclass
class Supply:
    """An estimate of the tokens that a source can provide."""

    files: list[SourceFile]
    """The source's files, in the order of the first epoch."""
    tokens_per_byte: float
    """The tokens for each byte of the files as they are stored."""
    sampled: bool
    """True if `tokens_per_byte` was measured, and False if it is a rule of thumb."""
    held_tokens: float = 0
    kept: float = 1
    """The share of its text that curation is expected to keep."""
    judged: int | None = None
    """The number of judged files on which `kept` is based, or None if the source is not curated."""
    whole: bool = False
    """Whether taking any tokens requires all of the files, as a full shuffle does."""

    @property
    def tokens(self) -> float:
        total = self.kept * self.tokens_per_byte * sum(file.listed.size for file in self.files)
        return max(total - self.held_tokens, 1)

    def files_for(self, tokens: float) -> Iterator[SourceFile]:
        size = math.inf if self.whole else tokens / self.tokens_per_byte / self.kept
        return covering(self.files if tokens > 0 else (), size)

    def allow_for_curation(self, cache: SourceCache) -> None:
        if self.files[0].curator:
            self.judged, self.kept = judged_share(cache, self.files)

    def files_in_reach(self, tokens: float) -> list[SourceFile]:
        """Return `files_for(tokens)`, limited to about `MOST_GROWTH` times the judged files."""
        most = None if self.judged is None or self.whole else MOST_GROWTH * self.judged + 1
        return list(islice(self.files_for(tokens), most))


def usual_bytes_per_token(vocab_size: int) -> float:
    """Estimate the bytes in a token of English web text.

    The result is 1 for a byte vocabulary, 2.4 at 1,024 ids, and 4.4 at 32,768 ids or more.
    """
    return 1 if vocab_size < 300 else min(2.4 + 0.4 * (vocab_size.bit_length() - 11), 4.4)


def estimate(
    files: Sequence[SourceFile],
    settings: ShuffleSettings,
    val_docs: int,
    tokenizer: Tokenizer | int,
) -> Supply:
    """Estimate a source's supply by sampling the files that are already on this machine.

    For a tokenizer that does not exist yet, pass its vocabulary size as `tokenizer`.
    """
    files, whole = shuffled_files(files, settings.file_seed, 0), settings.shuffle == "full"
    tokens = docs = file_bytes = text_bytes = 0.0
    for file in islice((file for file in files if file.at_hand), _SAMPLE_FILES):
        path, reading, line = file.path, file.options.reading, 1
        with naming(file.where):
            for block in detect(path, reading).blocks(path, reading, 0, None, BLOCK_BYTES):
                parsed = block.parse()
                batch = parsed.batch
                if not (docs or len(batch)):  # Report a wrong `text_field` before any download.
                    Findings().add(parsed, path, line, reading)
                line += parsed.lines
                docs += len(batch)
                file_bytes += block.file_bytes
                text_bytes += batch.text_bytes
                if isinstance(tokenizer, int):
                    tokens += len(batch) + batch.text_bytes / usual_bytes_per_token(tokenizer)
                elif len(batch):
                    tokens += len(tokenizer.encode_batch(batch).ids)
                if max(text_bytes, file_bytes) >= _SAMPLE_BYTES:
                    break
        if max(text_bytes, file_bytes) >= _SAMPLE_BYTES:
            break
    if tokens and file_bytes:
        sampled = not isinstance(tokenizer, int)
        return Supply(files, tokens / file_bytes, sampled, val_docs * tokens / docs, whole=whole)
    vocab_size = tokenizer if isinstance(tokenizer, int) else tokenizer.vocab_size
    compression = _USUAL_COMPRESSION.get(PurePosixPath(files[0].listed.name.lower()).suffix, 1)
    return Supply(files, compression / usual_bytes_per_token(vocab_size), False, whole=whole)


def demand(phases: Sequence[Phase], source: Source) -> float:
    return float(sum(phase.shares.get(source, 0) * phase.tokens for phase in phases))


@dataclass
class Forecast:
    """A blend's demand on each source. `supplies` omits sources that could not be listed."""

    phases: Sequence[Phase]
    supplies: dict[Source, Supply]
    held_files: dict[Source, list[SourceFile]] = field(default_factory=dict)
    """The files of each source that validation needs."""

    def epochs(self, source: Source, phases: int | None = None) -> float:
        """Return the epochs of `source` used by the first `phases` phases, or by all of them."""
        return demand(self.phases[:phases], source) / self.supplies[source].tokens

    def first_beyond(self, source: Source, epochs: float) -> Phase:
        """Return the first phase in which a source exceeds `epochs`. There must be such a phase."""
        numbered = enumerate(self.phases, start=1)
        return next(phase for count, phase in numbered if self.epochs(source, count) > epochs)

    def too_many_epochs(self, source: Source, most: float, phase: Phase) -> str:
        """Return the cause and the remedy, for a source that passes `most` epochs in `phase`."""
        return (
            f"{phase.entries(source)[0].where}: this source runs out in the phase {phase.name}. "
            f"In all, about {self.epochs(source):,.3g} epochs are needed, and max_epochs is "
            f"{most:g}.\nLower its weight, the tokens or val_docs, or raise max_epochs."
        )

    def downloads(self, source: Source, phases: int | None = None) -> set[SourceFile]:
        """Return the unfetched files needed by the first `phases` phases, or by all of them."""
        tokens = demand(self.phases[:phases], source)
        files = {*self.supplies[source].files_for(tokens), *self.held_files.get(source, ())}
        return {file for file in files if tokens and not file.at_hand}

    def lines(self) -> Iterator[str]:
        for number, phase in enumerate(self.phases):
            budget = f"{format_count(phase.tokens)} tokens of " if phase.tokens else ""
            yield f"{phase.name}: {budget}{phase.file.path}"
            rows = [["source", "share", "tokens", "available", "epochs", "download"]]
            rows += [self._row(number, source) for source in phase.shares]
            rows += [[e.name, "0%", "0", "", "", ""] for e in phase.file.train if not e.weight]
            yield from _table(rows if phase.tokens else [[*row[:2], row[3]] for row in rows])
            if missing := phase.file.missing_categories():
                yield "  The file says that these parts of the whole recipe are missing:"
            for name, share, description in missing:
                part = "share not given" if share is None else f"{float(share):.1%}"
                yield f"    {name} ({part}): {description}".removesuffix(": ")
            yield ""

    def _row(self, number: int, source: Source) -> list[str]:
        phase = self.phases[number]
        names = " + ".join(entry.name for entry in phase.entries(source))
        share = float(phase.shares[source])
        row = [names, f"{share:.2%}", format_count(share * phase.tokens)]
        if source not in self.supplies:
            return [*row, "?", "?", "?"]
        supply = self.supplies[source]
        rough = "" if supply.sampled else "~"
        files = self.downloads(source, number + 1) - self.downloads(source, number)
        return [
            *row,
            rough + format_count(supply.tokens),
            f"{rough}{self.epochs(source, number + 1):,.3g}",
            format_size(sum(file.listed.size for file in files)) if files else "-",
        ]


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        line = "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield line.rstrip()
