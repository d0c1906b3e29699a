"""The training documents of a recipe: one stream for each source, which runs through the phases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.verdicts import Dropped, Reason
from tokenshard.engine.keys import key
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.ops import in_context
from tokenshard.recipes.recipe import Phase, Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources import groups
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.curated import CuratedSource
from tokenshard.sources.files import ScannedFile, stored_bytes
from tokenshard.sources.held_out import HeldOutText, Selection
from tokenshard.sources.items import Items
from tokenshard.sources.sort_keys import sort_keys

Context = Mapping[str, Any] | None
"""The build's settings that operations on encoding may need, or None if nothing is encoded."""


def _to_encode(chunks: list[Chunk], entry: Entry, context: Context) -> list[Chunk]:
    if context is None:
        return chunks
    kinds = {chunk.file.has_chats for chunk in chunks}
    ops = {has_chats: in_context(entry.source.encoding, context, has_chats) for has_chats in kinds}
    return [replace(c, ops=own) if (own := ops[c.file.has_chats]) else c for c in chunks]


@dataclass(frozen=True)
class Group:
    """Documents that are permuted together. Each one's sort key is a hash of its number here."""

    source: str
    chunks: list[Chunk]
    salt: int | None = None
    """With None, the documents keep their order."""
    epoch: int = 0
    read: Sequence[Chunk] = ()
    """The documents from which curation and the hold-out have left `chunks`."""

    @cached_property
    def content(self) -> str:
        return fingerprint(self.salt, [(chunk.name, chunk.file.name) for chunk in self.chunks])

    @cached_property
    def key(self) -> str:
        return fingerprint(self.source, self.content)

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each chunk's first document, and then the count of documents."""
        return [0, *accumulate(chunk.docs for chunk in self.chunks)]

    def keys(self, chunk: int) -> NDArray[np.uint64]:
        return sort_keys(self.salt, *self.firsts[chunk : chunk + 2])


class Stream:
    """A source's training documents, epoch after epoch. Its files are opened as it needs them."""

    def __init__(
        self,
        cache: SourceCache,
        recipe: Recipe,
        entry: Entry,
        held: HeldOutText,
        context: Context = None,
    ) -> None:
        self._context = context
        self._cache, self._recipe, self._held, self.entry = cache, recipe, held, entry
        self.source, self._name = CuratedSource(cache, entry, recipe.order), key(entry.source)
        self.wanted: float = 0
        """The `size` of the documents that will be taken, if that is known."""
        self.opened: list[ScannedFile] = []
        self.batch: list[ScannedFile] = []
        """The files that the latest group comes from."""
        self.read: list[tuple[Sequence[Chunk], Items | None]] = []
        """What was considered for each group, with the items that it was checked for."""
        self._kept: dict[object, Chunk] = {}
        self._docs = self._stored = 0
        self.opened_size = self.held_docs = 0
        """The size that the opened files give, and their documents that are held out."""
        self._counted: set[str] = set()
        self._started = False
        self.groups = self._groups(count() if recipe.max_epochs else [0])

    def per_epoch(self) -> tuple[float, float]:
        """Return the documents and the size of an epoch. Unopened files are estimated by size."""
        scale = stored_bytes(self.source.files) / self._stored if self._stored else 1
        return self._docs * scale, self.opened_size * scale

    def begin(self, items: Items | None) -> None:
        """Go on into a phase that has these items."""
        if not self._started:
            self._started = True
            self.source.match_first(self._held.chunks("val", "test"))
        if items != self.source.items:
            self.source.items, self._kept = items, {}
            if self.batch:
                self.source.prepare([scanned.file for scanned in self.batch])

    def dropped(self, chunk: Chunk, items: Items | None) -> Dropped:
        """Return the dropped documents of a chunk's span, in order, each with its first reason."""
        rows = np.concatenate([self._held.copies(chunk), *self.source.dropped(chunk, items)])
        rows = rows[(rows["reason"] == Reason.WHERE) | ~self._held.own(chunk)[rows["doc"]]]
        rows = rows[np.lexsort((rows["reason"], rows["doc"]))]
        firsts: Dropped = rows[np.diff(rows["doc"], prepend=-1) > 0]
        return firsts

    def leave(self, group: Group, low: int) -> list[Chunk]:
        """Stop the latest group at the key `low`. Return the rest, with what was dropped of it."""
        taken = {chunk.position: np.zeros(chunk.span.docs, np.bool_) for chunk in group.read}
        for number, chunk in enumerate(group.chunks):
            taken[chunk.position] |= chunk.select(group.keys(number) < low).mask
        if group.salt is None:  # It has passed all up to the last one taken, and seen no more.
            [chunk], (_, items) = group.read, self.read.pop()
            taken[chunk.position] = np.logical_or.accumulate(taken[chunk.position][::-1])[::-1]
            self.read.append(([chunk.masked(chunk.mask & taken[chunk.position])], items))
        return [chunk.masked(chunk.mask & ~taken[chunk.position]) for chunk in group.read]

    def restart(self, epochs: Iterable[int]) -> None:
        """Leave the current epoch, and go through these."""
        self.groups = self._groups(epochs)

    def _groups(self, epochs: Iterable[int]) -> Iterator[Group]:
        order, source = self._recipe.order, self.source
        for epoch in epochs:
            found = False
            for files in source.opened(groups.batches(order, source.files, epoch), self._lacking):
                self.batch, self._kept = list(map(self._cache.get, files)), {}
                self._count([each for each in self.batch if each.file.key not in self._counted])
                for read, salt in groups.groups(order, self.batch, epoch):
                    if (group := self.group_of(read, salt, epoch)).chunks:
                        found = True
                        yield group
            if not found:
                raise self._nothing_left()

    def to_encode(self, chunks: list[Chunk]) -> list[Chunk]:
        return _to_encode(chunks, self.entry, self._context)

    def _count(self, batch: list[ScannedFile]) -> None:
        kept = [self._keep(chunk) for scanned in batch for chunk in scanned.chunks]
        self.opened += batch
        self._counted |= {scanned.file.key for scanned in batch}
        self.opened_size += sum(chunk.size for chunk in kept)
        self.held_docs += sum(int(self._held.own(chunk).sum()) for chunk in kept)
        self._stored += stored_bytes(scanned.file for scanned in batch)
        self._docs += sum(chunk.docs for chunk in kept)

    def _lacking(self) -> float:
        """Other files are expected to give as much as the opened ones, with what those hold out."""
        chunks = (chunk for scanned in self.opened for chunk in scanned.chunks)
        size = self.opened_size + sum(chunk.masked(self._held.own(chunk)).size for chunk in chunks)
        return (self.wanted - self.opened_size) / size if size else 0

    def _keep(self, chunk: Chunk) -> Chunk:
        if chunk.position not in self._kept:
            mask = ~self._held.barred(chunk)
            mask[self.dropped(chunk, self.source.items)["doc"]] = False
            self._kept[chunk.position] = chunk.masked(mask)
        kept = self._kept[chunk.position]
        return kept if chunk.keep is None else chunk.masked(chunk.mask & kept.mask)

    def group_of(self, read: list[Chunk], salt: int | None, epoch: int) -> Group:
        """Return the group of those of these documents that the current phase keeps."""
        self.read.append((read, self.source.items))
        kept = [chunk for chunk in map(self._keep, read) if chunk.docs]
        return Group(self._name, self.to_encode(kept), salt, epoch, read)

    def _nothing_left(self) -> InputError:
        entry = self.entry
        keys = [f"`{name}`" for name in ("where", "dedup") if name in entry.settings]
        if self.source.items:
            keys.append("`decontaminate`")
        remedy = f"Check {' and '.join(keys)}" if keys else "Give it more documents"
        return InputError(
            f"{entry.place or entry.source.location.path}: no document is left to train on, "
            f"after {'curation and ' if keys else ''}validation.\n"
            f"{remedy}, or hold out fewer for validation."
        )


class TrainingText:
    """The streams of a recipe, and what it holds out. A phase depends on no phase after it."""

    def __init__(
        self,
        cache: SourceCache,
        recipe: Recipe,
        held: HeldOutText | None = None,
        sample: Sequence[Chunk] = (),
        context: Context = None,
    ) -> None:
        """`sample` is what the tokenizer was trained on, which no later phase may hold out."""
        self.cache, self.recipe, self._sample = cache, recipe, sample
        self.context = context
        self.held = held or HeldOutText(cache, recipe)
        self.streams = {
            source: Stream(cache, recipe, entry, self.held, context)
            for source, entry in recipe.trained_on.items()
        }

    def written(self, *splits: str) -> list[Selection]:
        """Return what is held out for these splits, with its chunks as they are encoded."""
        return [
            each._replace(chunks=_to_encode(each.chunks, each.entry, self.context))
            for each in self.held.selections.values()
            if each.split in splits
        ]

    def begin(self, phase: Phase) -> None:
        """Hold out what the next phase names, and have its sources curated as it says."""
        if phase is not self.recipe.phases[0]:
            self.held.add(phase, chain(self._sample, self._opened()))
        else:
            self._request_first_files()
            self.held.add(phase, None)
            if self.held.occurs_in(self._sample):
                raise InputError(
                    "The tokenizer's sample has documents that this build holds out.\n"
                    "List its variant under `variants`, so that its sample leaves them out."
                )
        items = None
        if phase.benchmarks:
            items = Items(self.cache, phase.benchmarks, self.held.chunks("val", "test"))
        gathered(lambda source: self.streams[source].begin(items), phase.sources)

    def _opened(self) -> Iterator[Chunk]:
        """Yield all that the phases so far may have taken."""
        for stream in self.streams.values():
            for scanned in stream.opened:
                yield from map(stream.source.choose, scanned.chunks)

    def _request_first_files(self) -> None:
        """Ask for every source's first files at once, and not source by source."""
        wanted = [stream for source, stream in self.streams.items() if self.recipe.demand(source)]
        firsts = (groups.batches(self.recipe.order, each.source.files, 0)[0] for each in wanted)
        if len(wanted) > 1 and self.recipe.order.shuffle != "full":
            self.cache.require(chain(*firsts))
