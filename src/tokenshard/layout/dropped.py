"""Accounting for what a dataset or blend has dropped: the list, and the counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenshard.config.source import OperationSettings
from tokenshard.curation.dropped import REASONS, DroppedList
from tokenshard.curation.marks import Criteria
from tokenshard.curation.verdicts import Dropped, Reason
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import Json
from tokenshard.layout.spool import EncodeRange, Spool
from tokenshard.recipes.source import Entry, Source
from tokenshard.sources.chunks import Chunk, Mask
from tokenshard.sources.items import Items
from tokenshard.sources.streams import Stream, TrainingText
from tokenshard.sources.views import Views
from tokenshard.units import plural

_MOST_MATCHED = 10
_OPERATIONS = set(OperationSettings.model_fields) - {"parse_special"} | {"min_tokens", "max_tokens"}


@dataclass(frozen=True)
class CountTokens(EncodeRange):
    """Encodes chunks of dropped documents, and keeps only their indexes."""

    def run(self, ledger: Ledger, threads: int) -> None:
        for chunk in self.chunks:
            if not self.spool.is_counted(chunk):
                self.spool.index(chunk, threads)
                self.spool.discard(chunk)


class _Span(NamedTuple):
    """What a source considered of one span, in turn, with the items that it checked for."""

    name: str
    stream: Stream
    read: list[tuple[Chunk, Items | None]]


class DroppedDocuments:
    """The dropped documents among those that the shards were taken from.

    Creating this may request the counting of their tokens.
    """

    def __init__(self, text: TrainingText, spool: Spool) -> None:
        """`text` must have been laid out."""
        self._text, self._spool = text, spool
        self._entries: dict[str, Entry] = {}
        self._spans: list[_Span] = []
        self._item_names: list[str] = []
        self._first_items: dict[Items, int] = {}
        """Where the names of each phase's items begin in `_item_names`."""
        listed: dict[object, Mask] = {}
        chunks, self.docs = [], Counter[Source]()
        for stream in _streams(text):
            name = self._name(stream.entry)
            for read in _by_span(stream):
                place = name, read[0][0].position
                before = listed.get(place, np.zeros(read[0][0].span.docs, np.bool_))
                span = _Span(name, stream, [(c.masked(c.mask & ~before), i) for c, i in read])
                lost, rows = self._dropped(span)
                if lost.docs:
                    listed[place] = lost.mask | before
                    self._spans.append(span)
                    chunks += [chunk for chunk, _ in _to_count(stream, lost, rows)]
                    self.docs[stream.entry.source] += lost.docs
        ranges = text.cache.chunk_ranges(c for c in chunks if not self._spool.is_counted(c))
        text.cache.perform([CountTokens(self._spool, each, 1) for each in ranges])

    def _dropped(self, span: _Span) -> tuple[Chunk, Dropped]:
        """Return a span's dropped documents, each with the reason that it first had."""
        found = []
        for chunk, items in span.read:
            rows = span.stream.dropped(chunk, items)
            if items:
                rows["file"][rows["reason"] == Reason.CONTAMINATED] += self._first_item(items)
            found.append(rows[chunk.mask[rows["doc"]]])
        rows = np.concatenate(found)
        docs, firsts = np.unique(rows["doc"], return_index=True)
        return chunk.whole.select(docs), rows[firsts]

    def _first_item(self, items: Items) -> int:
        if items not in self._first_items:
            self._first_items[items] = len(self._item_names)
            self._item_names += items.names
        return self._first_items[items]

    def __bool__(self) -> bool:
        recipe = self._text.recipe
        is_curated = recipe.against or any(e.source.criteria != Criteria() for e in recipe.entries)
        return bool(self._spans or is_curated or any(each.benchmarks for each in recipe.phases))

    def _name(self, entry: Entry) -> str:
        """Return a name that the entry shares only with those that are read and curated alike."""
        own, first = entry.source, self._entries.get(entry.name, entry).source
        is_same = all(
            getattr(own, k) == getattr(first, k) for k in ("reading", "criteria", "against")
        )
        name = entry.name if is_same else f"{entry.name} ({len(self._entries) + 1})"
        self._entries.setdefault(name, entry)
        return name

    def write(self, path: Path) -> Json:
        """Write the list, and return the counts for the manifest."""
        with DroppedList(path) as listed:
            for span in self._spans:
                chunk, rows = self._dropped(span)
                tokens = np.empty(chunk.docs, np.int64)
                for part, mask in _to_count(span.stream, chunk, rows):
                    tokens[mask] = np.diff(self._spool.index(part).offsets)
                lines, matched = chunk.facts()["line"], self._matched(span.stream)
                listed.add(span.name, chunk.file.name, lines, tokens, rows, matched)
        names = {span.name for span in self._spans}
        last = (stream.source.items for stream in self._text.streams.values())
        items = max(
            [*self._first_items, *filter(None, last)], key=lambda each: each.count, default=None
        )
        sources = []
        for name, entry in self._entries.items():
            own = {key: value for key, value in entry.settings.items() if key in _OPERATIONS}
            if own or items or entry.source.against or name in names:
                sources.append({"name": name, **own, "dropped": listed.counts(name)})
        if items is None:
            return {"sources": sources}
        ranked = sorted(listed.matched_items.items(), key=lambda item: (-item[1], item[0]))
        most = [{"file": f, "line": line, "docs": n} for (f, line), n in ranked[:_MOST_MATCHED]]
        counts = {"count": items.count, "ignored": items.ignored, "most_matched": most}
        return {"sources": sources, "items": counts}

    def _matched(self, stream: Stream) -> Mapping[Reason, Sequence[str]]:
        return {
            Reason.HELD_OUT: self._text.held.names,
            Reason.CONTAMINATED: self._item_names,
            Reason.EXACT_COPY: stream.source.names,
            Reason.NEAR_COPY: stream.source.names,
        }


def _to_count(stream: Stream, lost: Chunk, rows: Dropped) -> Iterator[tuple[Chunk, Mask]]:
    """Yield the chunks that give these documents' tokens, each with its rows.

    Those of another length are encoded already, and are counted as they were then.
    """
    by_length = rows["reason"] == Reason.LENGTH
    if not by_length.all():
        yield lost.select(~by_length), ~by_length
    if by_length.any():
        yield stream.to_encode(stream.source.with_parents([lost.select(by_length)]))[0], by_length


def _streams(text: TrainingText) -> Iterator[Stream]:
    """Yield the streams, and one for each source that is filtered and then held out whole."""
    yield from text.streams.values()
    for entry in text.held.whole:
        criteria = entry.source.criteria
        if (criteria.ops or criteria.has_lengths) and entry.source not in text.streams:
            stream = Stream(text.cache, text.recipe, entry, text.held, text.encoder, Views())
            stream.consider_all()
            yield stream


def _by_span(stream: Stream) -> list[list[tuple[Chunk, Items | None]]]:
    """Return what a stream considered of each span that may have lost any, in file order."""
    spans = defaultdict[tuple[str, int], dict[object, tuple[Chunk, Items | None]]](dict)
    for chunks, items in stream.read:
        for chunk in chunks:
            if stream.may_drop(chunk, items):
                spans[chunk.file.name, chunk.first].setdefault((chunk.name, items), (chunk, items))
    return [list(spans[place].values()) for place in sorted(spans)]


def sentence_of(counts: Json) -> str:
    docs = {r: sum(each["dropped"][r]["docs"] for each in counts["sources"]) for r in REASONS}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in docs.items() if count)
    return f"{plural(sum(docs.values()), 'document')} dropped" + (reasons and f" ({reasons})")
