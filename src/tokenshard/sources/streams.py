"""The training documents of a recipe: one stream for each source, which runs through the phases."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.marks import Criteria
from tokenshard.curation.verdicts import Dropped, Reason, dropped
from tokenshard.engine.keys import key
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.recipes.recipe import Phase, Recipe
from tokenshard.recipes.source import Entry, Source
from tokenshard.sources import groups
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk, union
from tokenshard.sources.curated import CuratedSource
from tokenshard.sources.encoder import Encoder
from tokenshard.sources.files import ScannedFile, stored_bytes
from tokenshard.sources.held_out import HeldOutText, Selection, Trained
from tokenshard.sources.items import Items
from tokenshard.sources.sort_keys import sort_keys
from tokenshard.sources.views import Views, views_of

_CHOOSING_KEYS = "where", "min_tokens", "max_tokens", "dedup", "dedup_against"


class RawGroup(NamedTuple):
    """The documents from which curation and the hold-out will leave a group."""

    chunks: list[Chunk]
    salt: int | None
    epoch: int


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

    def between(self, low: int, high: int) -> Iterator[Chunk]:
        """Yield the documents with `low <= key < high`."""
        for number, chunk in enumerate(self.chunks):
            keys = self.keys(number)
            yield chunk.select((low <= keys) & (keys < high))

    def rest(self, low: int) -> RawGroup:
        """Return all of `read` but the documents below the key `low`."""
        taken = {chunk.position: np.zeros(chunk.span.docs, np.bool_) for chunk in self.read}
        for chunk in self.between(0, low):
            taken[chunk.position] |= chunk.mask
        if self.salt is None:  # All up to the last one taken have been passed.
            taken = {at: np.logical_or.accumulate(own[::-1])[::-1] for at, own in taken.items()}
        rest = [chunk.masked(chunk.mask & ~taken[chunk.position]) for chunk in self.read]
        return RawGroup(rest, self.salt, self.epoch)


class Stream:
    """A source's training documents, epoch after epoch. Its files are opened as it needs them."""

    def __init__(
        self,
        cache: SourceCache,
        recipe: Recipe,
        entry: Entry,
        held: HeldOutText,
        encoder: Encoder,
        views: Views,
    ) -> None:
        self._cache, self._recipe, self._held, self.entry = cache, recipe, held, entry
        self._encoder, self.views, self._name = encoder, views, key(entry.source)
        self.source = CuratedSource(cache, entry, recipe.order, encoder)
        self.is_view = entry.source.criteria.has_lengths or len(views.sources) > 1
        """Whether its chunks are read in their parents, which other views may use too."""
        self._is_curated = entry.source.criteria != Criteria() or bool(entry.source.against)
        self.wanted: float = 0
        """The `size` of the documents that will be taken, if that is known."""
        self.opened: list[ScannedFile] = []
        self.batch: list[ScannedFile] = []
        """The files that the latest group comes from."""
        self.read: list[tuple[Sequence[Chunk], Items | None]] = []
        """What was considered for each group, with the items that it was checked for."""
        self._kept: dict[object, Chunk] = {}
        self._misfits: dict[object, Chunk] = {}
        """The documents of each span that were found too short or too long."""
        self._counted: dict[str, list[Chunk]] = {}
        """What a view keeps of each opened file, whatever the lengths."""
        self._docs = self._stored = self._held_size = 0
        self._all_stored = stored_bytes(self.source.files)
        self.opened_size = self.held_docs = 0
        """The size that the opened files give, and their documents that are held out."""
        self._started = self._found = False
        self.restart(count() if recipe.max_epochs else [0])

    def restart(self, epochs: Iterable[int]) -> None:
        """Leave the current epoch, and go through these."""
        self._raw, self._put_back = self._raw_groups(epochs), deque[RawGroup]()
        formed = (self.group_of(*raw) for raw in iter(self.next_raw, None))
        self.groups = (group for group in formed if group.chunks)

    def next_raw(self) -> RawGroup | None:
        return self._put_back.popleft() if self._put_back else next(self._raw, None)

    def put_back(self, *raw: RawGroup) -> None:
        self._put_back.extendleft(reversed(raw))

    def per_epoch(self) -> tuple[float, float]:
        """Return the documents and the size of an epoch. Unopened files are estimated by size."""
        scale = self._all_stored / self._stored if self._stored else 1
        return self._docs * scale, self.opened_size * scale

    def mean_uses(self) -> float:
        """Return how often any view has taken a document of this one, on average.

        Of the documents whose tokens it has not counted, as many are taken to fit as of the others.
        """
        considered: dict[object, Chunk] = {}
        for chunk in (chunk for chunks, _ in self.read for chunk in chunks):
            considered[chunk.position] = union([chunk, considered.get(chunk.position, chunk)])
        docs, uses = np.zeros((2, 3), np.int64)  # Not considered, fitting, and of other lengths.
        for chunk in chain(*self._counted.values()):
            kinds = np.zeros(chunk.span.docs, np.intp)
            if seen := considered.get(chunk.position):
                misfits = self._misfits.get(chunk.position)
                kinds[seen.mask] = 1 + misfits.mask[seen.mask] if misfits else 1
            np.add.at(docs, kinds[chunk.mask], 1)
            np.add.at(uses, kinds[chunk.mask], self.views.uses(chunk)[chunk.mask])
        share = docs[1] / (docs[1] + docs[2]) if docs[2] else 1
        total = docs[1] + share * (docs[0] + self.per_epoch()[0] - self._docs)
        return float((uses[1] + share * uses[0]) / (total or 1))

    def begin(self, items: Items | None) -> None:
        """Go on into a phase that has these items."""
        if not self._started:
            self.source.match_first(self._held.chunks("val", "test"))
            self._started = True
        if self.source.match_with(self.views.stages) or items != self.source.items:
            self.source.items, self._kept = items, {}
            waiting = (self.source.file_of(c) for raw in self._put_back for c in raw.chunks)
            if files := [*(scanned.file for scanned in self.batch), *waiting]:
                self.source.prepare(list(dict.fromkeys(files)))

    def may_drop(self, chunk: Chunk, items: Items | None) -> bool:
        """Say, with no reading, whether any document of a chunk's span may not be trained on."""
        return bool(self._is_curated or items or self._held.may_touch(chunk))

    def dropped(self, chunk: Chunk, items: Items | None) -> Dropped:
        """Return the dropped documents of a chunk's span, in order, each with its first reason."""
        misfits = self._misfits.get(chunk.position)
        others = [dropped(np.flatnonzero(misfits.mask), Reason.LENGTH)] if misfits else []
        return self._dropped(chunk, items, *others)

    def _dropped(self, chunk: Chunk, items: Items | None, *others: Dropped) -> Dropped:
        rows = np.concatenate(
            [self._held.copies(chunk), *self.source.dropped(chunk, items), *others]
        )
        rows = rows[(rows["reason"] == Reason.WHERE) | ~self._held.own(chunk)[rows["doc"]]]
        rows = rows[np.lexsort((rows["reason"], rows["doc"]))]
        firsts: Dropped = rows[np.diff(rows["doc"], prepend=-1) > 0]
        return firsts

    def leave(self, group: Group, low: int) -> RawGroup:
        """Stop the latest group at the key `low`. Return the rest, with what was dropped of it."""
        rest = group.rest(low)
        if group.salt is None:  # It has seen no more than it has passed.
            [chunk], items = self.read.pop()
            self.read.append(([chunk.masked(chunk.mask & ~rest.chunks[0].mask)], items))
        return rest

    def _raw_groups(self, epochs: Iterable[int]) -> Iterator[RawGroup]:
        order, source = self._recipe.order, self.source
        for epoch in epochs:
            self._found = False
            for files in source.opened(groups.batches(order, source.files, epoch), self._lacking):
                self.batch, self._kept = list(map(self._cache.get, files)), {}
                self._count([each for each in self.batch if each.file.key not in self._counted])
                if source.dedups:
                    self.views.opened_files = max(self.views.opened_files, source.leading(files))
                for chunks, salt in groups.groups(order, self.batch, epoch):
                    yield RawGroup(chunks, salt, epoch)
            if not self._found:
                raise self._nothing_left()

    def to_encode(self, chunks: list[Chunk]) -> list[Chunk]:
        return self._encoder.to_encode(self.entry.source, chunks)

    def _count(self, batch: list[ScannedFile]) -> None:
        self.opened += batch
        for scanned in batch:
            kept = list(map(self._keep, scanned.chunks))
            self._counted[scanned.file.key] = kept if self.is_view else []
            self.opened_size += sum(chunk.size for chunk in kept)
            held = [c.whole.select(docs) for c in kept if len(docs := self._held.own_docs(c))]
            self.held_docs += sum(chunk.docs for chunk in held)
            self._held_size += sum(chunk.size for chunk in held)
            self._stored += scanned.file.listed.size
            self._docs += sum(chunk.docs for chunk in kept)

    def _lacking(self) -> float:
        """Other files are expected to give as much as the opened ones, with what those hold out."""
        size = self.opened_size + self._held_size
        return (self.wanted - self.opened_size) / size if size else 0

    def _keep(self, chunk: Chunk) -> Chunk:
        if not self.may_drop(chunk, self.source.items):
            return chunk
        if chunk.position not in self._kept:
            mask = ~self._held.barred(chunk)
            mask[self._dropped(chunk, self.source.items)["doc"]] = False
            self._kept[chunk.position] = chunk.masked(mask)
        kept = self._kept[chunk.position]
        return kept if chunk.keep is None else chunk.masked(chunk.mask & kept.mask)

    def _unspent(self, chunk: Chunk, most_uses: int | None) -> Chunk:
        """Leave out what this source keeps, but has been used too often."""
        if most_uses is None:
            return chunk
        spent = self._keep(chunk).mask & (self.views.uses(chunk) > most_uses)
        self._found |= bool(spent.any())
        return chunk.masked(chunk.mask & ~spent)

    def candidates(self, chunks: list[Chunk], most_uses: int | None) -> list[Chunk]:
        """Return what a view must encode to form a group of these documents."""
        kept = (self._keep(self._unspent(chunk, most_uses)) for chunk in chunks)
        return self.to_encode(self.source.with_parents(chunk for chunk in kept if chunk.docs))

    def look_ahead(self) -> RawGroup | None:
        """Like `next_raw`, for a step that is about to raise `Request`, and so forms no group."""
        self._found = True
        return self.next_raw()

    def group_of(
        self, read: list[Chunk], salt: int | None, epoch: int, most_uses: int | None = None
    ) -> Group:
        """Return the group of those of these documents that the current phase keeps."""
        considered = [self._unspent(chunk, most_uses) for chunk in read]
        self.read.append((considered, self.source.items))
        kept = [chunk for chunk in map(self._keep, considered) if chunk.docs]
        if self.is_view:
            kept = self._fitting(self.source.with_parents(kept))
        self._found |= bool(kept)
        return Group(self._name, self.to_encode(kept), salt, epoch, read)

    def consider_all(self) -> None:
        """Note what the operations and the lengths leave out, of a source that is all held out."""
        self.read = [(self._cache.get(file).chunks, None) for file in self.source.files]
        self._fitting(self.source.with_parents(self.source.chosen(self.source.files)))

    def _fitting(self, chunks: list[Chunk]) -> list[Chunk]:
        fitting = self._encoder.fitting(self.entry.source, chunks)
        for chunk, own in zip(chunks, fitting, strict=True):
            if own.docs < chunk.docs:
                lost = chunk.masked(chunk.mask & ~own.mask)
                self._misfits[lost.position] = union([lost, self._misfits.get(lost.position, lost)])
        return [chunk for chunk in fitting if chunk.docs]

    def _nothing_left(self) -> InputError:
        entry = self.entry
        keys = [f"`{name}`" for name in _CHOOSING_KEYS if name in entry.settings]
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
        encoder: Encoder | None = None,
    ) -> None:
        """`sample` is what the tokenizer was trained on, which no later phase may hold out."""
        self.cache, self.recipe, self._sample = cache, recipe, sample
        self.encoder = encoder = encoder or Encoder()
        self.held = held or HeldOutText(cache, recipe, encoder=encoder, sample=sample)
        views = views_of((s, cache.files(entry)) for s, entry in recipe.trained_on.items())
        self.streams = {
            source: Stream(cache, recipe, entry, self.held, encoder, views[source])
            for source, entry in recipe.trained_on.items()
        }

    def written(self, *splits: str) -> list[Selection]:
        """Return what is held out for these splits, with its chunks as they are encoded."""
        return [
            each._replace(chunks=self.encoder.to_encode(each.entry.source, each.chunks))
            for each in self.held.selections.values()
            if each.split in splits
        ]

    def begin(self, phase: Phase) -> None:
        """Hold out what the next phase names, and have its sources curated as it says."""
        if phase is not self.recipe.phases[0]:
            self.held.add(phase, self._opened())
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
        for views, sources in self.by_views(phase).items():
            views.begin(sources)
        gathered(lambda source: self.streams[source].begin(items), phase.sources)

    def by_views(self, phase: Phase) -> dict[Views, list[Source]]:
        """Group a phase's sources by their files."""
        found: dict[Views, list[Source]] = {}
        for source in phase.sources:
            found.setdefault(self.streams[source].views, []).append(source)
        return found

    def _opened(self) -> Trained:
        """Yield all that the phases so far may have taken."""
        for stream in self.streams.values():
            chunks = (chunk for scanned in stream.opened for chunk in scanned.chunks)
            yield map(stream.source.choose, chunks), stream.source.fitting

    def _request_first_files(self) -> None:
        """Ask for every source's first files at once, and not source by source."""
        wanted = [stream for source, stream in self.streams.items() if self.recipe.demand(source)]
        firsts = (groups.batches(self.recipe.order, each.source.files, 0)[0] for each in wanted)
        if len(wanted) > 1 and self.recipe.order.shuffle != "full":
            self.cache.require(chain(*firsts))
