"""Estimating which chunks a recipe will use. A wrong estimate costs time, and changes no byte."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain

from tokenshard import console
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.layout import folders
from tokenshard.recipes.recipe import Phase
from tokenshard.recipes.source import Source
from tokenshard.sources.chunks import Chunk, SavedTokenizer, documents_of
from tokenshard.sources.curated import MOST_GROWTH
from tokenshard.sources.files import stored_bytes
from tokenshard.sources.forecast import Forecast, cost_of_full, estimate, sampled_lengths
from tokenshard.sources.held_out import AlreadyTrainedOnError
from tokenshard.sources.streams import Stream, TrainingText
from tokenshard.tokenizers import Tokenizer

_MARGIN = 1.03
"""Demand is raised by this factor, since an extra chunk costs less than a missing one."""
_SAMPLED_CHUNKS, _SAMPLED_BYTES = 16, 2**18
_LARGE_DOWNLOAD = 2**30
_CLEARLY_TOO_MANY = 1.5
"""An estimate of epochs stops a large download only if it is this far beyond the limit."""


def expected_chunks(text: TrainingText, tokenizer: SavedTokenizer) -> Iterator[Chunk]:
    """Walk the streams as the layout will, and request the files that this needs."""
    recipe = text.recipe
    walks = [_Walk(text, stream, tokenizer) for stream in text.streams.values()]
    files = [file for walk in walks for file in walk.stream.source.files]
    if recipe.order.shuffle == "full" and not all(file.at_hand for file in files):
        console.say(cost_of_full(files))
    for number, phase in enumerate(recipe.phases, start=1):
        try:
            text.begin(phase)
        except AlreadyTrainedOnError:  # Only the layout knows which files the earlier phases open.
            return
        own = [walk for walk in walks if walk.source in phase.sources]
        gathered(_Walk.start, own)
        yield from chain(*gathered(partial(_Walk.through, phases=number), own))
    for each in text.written("val", "test"):  # Only the layout knows what a bucket holds out.
        yield from () if each.entry.source.criteria.has_lengths else each.chunks


def too_many_epochs(
    text: TrainingText, tokenizer: Tokenizer, source: Source, tokens: float, phase: Phase | None
) -> InputError:
    """Return the error for a source that has about this many tokens, and needs more."""
    forecast = Forecast(text.recipe)
    for each, stream in text.streams.items():
        forecast.supplies[each] = estimate(
            stream.source.files, text.recipe.order, tokenizer, each, text.encoder.context
        )
    supply = forecast.supplies[source]
    supply.tokens_per_byte *= tokens / supply.tokens
    plan = "\n".join(forecast.lines()).rstrip()
    return InputError(f"{forecast.too_many_epochs(source, phase)} The plan:\n\n{plan}")


class _Walk:
    """Takes the groups of one stream, with tokens that are estimated from their size."""

    def __init__(self, text: TrainingText, stream: Stream, tokenizer: SavedTokenizer) -> None:
        self._text, self._recipe, self._tokenizer = text, text.recipe, tokenizer
        self.stream, self.source = stream, stream.entry.source
        self._chunks: list[Chunk] = []
        self._size, self._rate, self._is_over = 0, 0.0, False

    def start(self) -> None:
        """Read the first group, and raise if it shows that the recipe cannot be built."""
        recipe, stream = self._recipe, self.stream
        if self._rate or not (demand := recipe.demand(self.source)):
            return
        self._take()
        size, shard_size = stream.per_epoch()[1], recipe.cutter.shard_size
        is_small = demand == math.inf and size < folders.MAX_SHARDS * shard_size
        self._rate = 1 if is_small else _tokens_per_byte(stream, self._tokenizer.loaded)
        stream.wanted, tokens = _MARGIN * demand / self._rate, self._rate * size
        if stream.source.drops_much and len(stream.opened) < MOST_GROWTH:
            return  # So few files say too little of what curation keeps.
        if (about := min(demand, tokens) / shard_size) > _MARGIN * folders.MAX_SHARDS:
            folders.require_few_enough(math.ceil(about), shard_size, about=True)
        absent = stored_bytes(file for file in stream.source.files if not file.at_hand)
        most = _CLEARLY_TOO_MANY * recipe.epochs_allowed(self.source) * tokens
        if recipe.demand(self.source, epoch=tokens) > most and absent > _LARGE_DOWNLOAD:
            raise too_many_epochs(self._text, self._tokenizer.loaded, self.source, tokens, None)

    def through(self, phases: int) -> list[Chunk]:
        """Return the further chunks that the first `phases` phases need."""
        demand = _MARGIN * self._recipe.demand(self.source, phases)
        while not self._is_over and self._rate * self._size < demand:
            self._take()
        chunks, self._chunks = self._chunks, []
        return chunks

    def _take(self) -> None:
        if (group := next(self.stream.groups, None)) is None or group.epoch:
            self._is_over = True
        else:
            self._chunks += [chunk.parent or chunk for chunk in group.chunks]
            self._size += sum(chunk.size for chunk in group.chunks)


def _tokens_per_byte(stream: Stream, tokenizer: Tokenizer) -> float:
    """Encode the start of a few chunks that are spread over the latest files."""
    files = stream.batch
    chunks = [chunk for each in files for chunk in each.chunks[: None if each.seekable else 1]]
    tokens = size = 0
    for chunk in stream.to_encode(chunks[:: len(chunks) // _SAMPLED_CHUNKS + 1]):
        rows = next(documents_of([chunk]).rows())
        docs = len(rows.batch) * _SAMPLED_BYTES // (rows.batch.text_bytes + 1)
        rows = rows.slice(0, max(docs, 1))
        weight = chunk.size / (rows.batch.text_bytes + len(rows.batch))
        tokens += round(weight * int(sampled_lengths(rows, tokenizer, chunk.ops).sum()))
        size += chunk.size
    return max(tokens, 1) / size
