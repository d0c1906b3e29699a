"""What a recipe will take from each source, estimated before most of it is downloaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.documents import Part, Rows
from tokenshard.documents.base import BLOCK_BYTES
from tokenshard.documents.formats import detect
from tokenshard.documents.spans import Findings
from tokenshard.errors import naming
from tokenshard.ops import Op, in_context
from tokenshard.ops.base import RefusedDocumentError
from tokenshard.recipes.blend_file import missing_categories
from tokenshard.recipes.recipe import Order, Phase, Recipe
from tokenshard.recipes.source import Source
from tokenshard.shards.encoding import Encoding
from tokenshard.sources import groups
from tokenshard.sources.cache import covering
from tokenshard.sources.files import SourceFile, stored_bytes, usual_text_bytes
from tokenshard.sources.views import Views
from tokenshard.tokenizers import Tokenizer
from tokenshard.units import format_count, format_size, plural

_SAMPLE_BYTES, _SAMPLE_FILES = 4 * 2**20, 16


@dataclass
class Supply:
    """An estimate of the tokens that a source can provide."""

    batches: list[list[SourceFile]]
    """The source's files, as the first epoch opens them."""
    tokens_per_byte: float
    """The tokens for each byte of the files as they are stored."""
    sampled: bool
    """True if `tokens_per_byte` was measured, and False if it is a rule of thumb."""
    held_tokens: float = 0

    @property
    def files(self) -> list[SourceFile]:
        return list(chain(*self.batches))

    @property
    def tokens(self) -> float:
        return max(self.tokens_per_byte * stored_bytes(self.files) - self.held_tokens, 1)

    def files_for(self, tokens: float) -> list[SourceFile]:
        size = (tokens + self.held_tokens) / self.tokens_per_byte
        return covering(self.batches, size) if tokens > 0 else []


def _three_figures(epochs: float) -> str:
    return f"{float(f'{epochs:.3g}'):,.12g}"


def usual_bytes_per_token(vocab_size: int) -> float:
    """Estimate the bytes in a token of English web text.

    The result is 1 for a byte vocabulary, 2.4 at 1,024 ids, and 4.4 at 32,768 ids or more.
    """
    return 1 if vocab_size < 300 else min(2.4 + 0.4 * (vocab_size.bit_length() - 11), 4.4)


def sampled_lengths(rows: Rows, tokenizer: Tokenizer, ops: Sequence[Op]) -> NDArray[np.int64]:
    """Count each document's tokens. An operation may refuse one that the build leaves out."""
    encoding = Encoding(tokenizer, ops)
    try:
        return np.diff(encoding.encode(rows).offsets)
    except RefusedDocumentError:
        return np.diff(tokenizer.encode_batch(rows.batch).offsets)


def estimate(
    files: Sequence[SourceFile],
    order: Order,
    tokenizer: Tokenizer | int,
    source: Source,
    context: Mapping[str, Any] | None,
    held_docs: int = 0,
) -> Supply:
    """Estimate a source's supply by sampling the files that are already on this machine.

    For a tokenizer that does not exist yet, pass its vocabulary size as `tokenizer`.
    """
    batches, tokens, fitting = groups.batches(order, files, 0), 0.0, 0.0
    vocab_size = tokenizer if isinstance(tokenizer, int) else tokenizer.vocab_size
    docs = file_bytes = read = 0
    at_hand = (file for file in chain(*batches) if file.at_hand and read < _SAMPLE_BYTES)
    for file in islice(at_hand, _SAMPLE_FILES):
        path, reading, line = file.path, file.reader.reading, 1
        with naming(file.place):
            for block in detect(path, reading).blocks(path, reading, 0, None, BLOCK_BYTES):
                batch = (parsed := block.parse()).batch
                if not (tokens or len(batch)):  # Report a wrong `text_field` before any download.
                    Findings().add(parsed, path, line, reading)
                rows = Rows.of(parsed, Part(path, None, reading), line)
                line += parsed.lines
                docs += len(batch)
                file_bytes += block.file_bytes
                if isinstance(tokenizer, int) or not len(batch):
                    lengths = 1 + np.diff(batch.offsets) / usual_bytes_per_token(vocab_size)
                else:
                    has_chats = rows.chats is not None
                    ops = in_context(source.encoding, context, has_chats) if context else ()
                    lengths = sampled_lengths(rows, tokenizer, ops).astype(float)
                tokens += lengths.sum()
                fitting += lengths[source.criteria.fits(lengths - 1)].sum()
                if (read := read + max(batch.text_bytes, block.file_bytes)) >= _SAMPLE_BYTES:
                    break
    if tokens and file_bytes:
        is_measured = not isinstance(tokenizer, int)
        if fitting:
            return Supply(batches, fitting / file_bytes, is_measured, held_docs * tokens / docs)
        return Supply(batches, tokens / file_bytes, False)
    compression = (usual_text_bytes(files) + 1) / (stored_bytes(files) + 1)
    return Supply(batches, compression / usual_bytes_per_token(vocab_size), False)


def cost_of_full(files: Sequence[SourceFile]) -> str:
    """Return the sentence that tells the cost of `shuffle: full`, given all the files."""
    absent = format_size(size := stored_bytes(file for file in files if not file.at_hand))
    fetched = f"{absent} is still to download" if size else "nothing is left to download"
    return (
        f"`shuffle: full` encodes all of {plural(len(files), 'file')} "
        f"({format_size(stored_bytes(files))}), however few tokens are wanted; {fetched}. "
        "`shuffle: window` takes only what is needed."
    )


@dataclass
class Forecast:
    """A recipe's demand on each source. `supplies` omits sources that could not be listed."""

    recipe: Recipe
    supplies: dict[Source, Supply] = field(default_factory=dict)
    held_files: dict[Source, list[SourceFile]] = field(default_factory=dict)
    """The files of each source that validation needs."""
    views: dict[Source, Views] = field(default_factory=dict)

    def epochs(self, source: Source, phases: int | None = None) -> float:
        """Return the epochs of `source` used by the first `phases` phases, or by all of them."""
        epochs = self._own_epochs(source, phases) + self._shared_epochs(source, phases)
        return epochs if self.recipe.max_epochs else min(epochs, 1)

    def _own_epochs(self, source: Source, phases: int | None) -> float:
        return self.recipe.demand(source, phases, tokens := self.supplies[source].tokens) / tokens

    def _shared_epochs(self, source: Source, phases: int | None) -> float:
        """Return what other views add, as far as one that has all the documents lets it be known.

        Such a view has all that the others take. Before another begins, it takes evenly from that.
        """
        own = [n for n, phase in enumerate(self.recipe.phases[:phases]) if source in phase.sources]
        if not (own and source in self.views):
            return 0
        views = self.views[source]
        if source not in views.unfiltered:
            return sum(self._own_epochs(other, own[0]) for other in views.unfiltered)
        most = self.recipe.epochs_allowed(source)
        tokens = (
            min(self._own_epochs(other, own[-1] + 1), most) * self.supplies[other].tokens
            for other in views.sources
            if other != source
        )
        return sum(tokens) / self.supplies[source].tokens

    def too_many_epochs(self, source: Source, phase: Phase | None = None) -> str:
        """Return the cause and the remedy, for a source that passes its limit of epochs."""
        most, numbered = self.recipe.epochs_allowed(source), enumerate(self.recipe.phases, start=1)
        phase = phase or next(each for n, each in numbered if self.epochs(source, n) > most)
        return (
            f"{phase.sources[source][0].place}: this source runs out in the phase {phase.name}. "
            f"In all, about {_three_figures(self.epochs(source))} epochs are needed, and "
            f"max_epochs is {most:g}.\nLower its weight, the tokens or val_docs, or raise "
            "max_epochs."
        )

    def downloads(self, source: Source, phases: int | None = None) -> set[SourceFile]:
        """Return the unfetched files needed by the first `phases` phases, or by all of them."""
        tokens = self.recipe.demand(source, phases)
        files = {*self.supplies[source].files_for(tokens), *self.held_files.get(source, ())}
        return {file for file in files if tokens and not file.at_hand}

    def lines(self) -> Iterator[str]:
        for number, phase in enumerate(self.recipe.phases):
            budget = f"{format_count(phase.tokens)} tokens of " if phase.tokens else ""
            yield f"{phase.name or 'train'}: {budget}{phase.file or 'docs'}"
            rows = [["source", "share", "tokens", "available", "epochs", "download"]]
            rows += [self._row(number, source) for source in phase.shares]
            rows += [[e.name, "0%", "0", "", "", ""] for e in phase.entries if not e.weight]
            rows = rows if phase.tokens != 0 else [[*row[:2], row[3]] for row in rows]
            yield from (f"  {line}" for line in console.table(rows))
            if missing := missing_categories(phase):
                yield "  The file says that these parts of the whole recipe are missing:"
            for name, share, description in missing:
                part = "share not given" if share is None else f"{float(share):.1%}"
                yield f"    {name} ({part}): {description}".removesuffix(": ")
            yield ""

    def _row(self, number: int, source: Source) -> list[str]:
        phase = self.recipe.phases[number]
        share = float(phase.shares[source])
        tokens = "all" if phase.tokens is None else format_count(share * phase.tokens)
        row = [phase.label(source), f"{share:.2%}", tokens]
        if source not in self.supplies:
            return [*row, "?", "?", "?"]
        supply = self.supplies[source]
        rough = "" if supply.sampled else "~"
        files = self.downloads(source, number + 1) - self.downloads(source, number)
        return [
            *row,
            rough + format_count(supply.tokens),
            rough + _three_figures(self.epochs(source, number + 1)),
            format_size(stored_bytes(files)) if files else "-",
        ]
