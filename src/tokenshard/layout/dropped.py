"""Accounting for what a dataset or blend has dropped: the list, and the counts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenshard.config.source import OperationSettings
from tokenshard.curation.dropped import REASONS, DroppedList
from tokenshard.curation.verdicts import Dropped, Reason
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import Json
from tokenshard.layout.lengths import EncodedGroups
from tokenshard.layout.schedule import Schedule
from tokenshard.layout.spool import EncodeRange
from tokenshard.recipes.source import Entry, Source
from tokenshard.sources.chunks import Chunk, Mask
from tokenshard.sources.items import Items
from tokenshard.sources.streams import Stream, TrainingText
from tokenshard.units import plural

_MOST_MATCHED = 10
_OPERATIONS = set(OperationSettings.model_fields)


@dataclass(frozen=True)
class CountTokens(EncodeRange):
    """Encodes chunks of dropped documents, and keeps only their indexes."""

    def run(self, ledger: Ledger, threads: int) -> None:
        for chunk in self.chunks:
            if not self.spool.has(chunk):
                self.spool.index(chunk, threads)
                self.spool.discard(chunk)


class _Part(NamedTuple):
    """Documents of one source and span that were considered, and not listed before."""

    stream: Stream
    read: Chunk
    items: Items | None

    def dropped(self) -> tuple[Chunk, Dropped]:
        rows = self.stream.dropped(self.read, self.items)
        rows = rows[self.read.mask[rows["doc"]]]
        return self.read.masked(np.bincount(rows["doc"], minlength=self.read.span.docs) > 0), rows


class DroppedDocuments:
    """The dropped documents among those that the shards were taken from.

    Creating this may request the counting of their tokens.
    """

    def __init__(self, text: TrainingText, schedule: Schedule, encoded: EncodedGroups) -> None:
        self._text, self._spool = text, encoded.spool
        self._entries: dict[str, Entry] = {}
        self._parts: list[tuple[str, _Part]] = []
        listed: dict[object, Mask] = {}
        chunks, self.docs = [], Counter[Source]()
        for stream, read in _read(text, schedule, encoded):
            name = self._name(stream.entry)
            for chunk, items in sorted(read, key=lambda each: (each[0].file.name, each[0].first)):
                before = listed.get((name, chunk.position), np.zeros(chunk.span.docs, np.bool_))
                part = _Part(stream, chunk.masked(chunk.mask & ~before), items)
                lost, _ = part.dropped()
                if lost.docs:
                    listed[name, chunk.position] = lost.mask | before
                    self._parts.append((name, part))
                    chunks.append(lost)
                    self.docs[stream.entry.source] += lost.docs
        ranges = text.cache.chunk_ranges(c for c in chunks if not self._spool.has(c))
        text.cache.perform([CountTokens(self._spool, each, 1) for each in ranges])

    def __bool__(self) -> bool:
        recipe = self._text.recipe
        is_curated = any(entry.source.criteria.kinds for entry in recipe.entries)
        return bool(self._parts or is_curated or any(each.benchmarks for each in recipe.phases))

    def _name(self, entry: Entry) -> str:
        """Return a name that the entry shares only with those that are read and curated alike."""
        own, first = entry.source, self._entries.get(entry.name, entry).source
        is_same = (own.reading, own.criteria) == (first.reading, first.criteria)
        name = entry.name if is_same else f"{entry.name} ({len(self._entries) + 1})"
        self._entries.setdefault(name, entry)
        return name

    def write(self, path: Path) -> Json:
        """Write the list, and return the counts for the manifest."""
        with DroppedList(path) as listed:
            for name, part in self._parts:
                chunk, rows = part.dropped()
                tokens = np.diff(self._spool.index(chunk).offsets)
                lines, matched = chunk.facts()["line"], self._matched(part)
                listed.add(name, chunk.file.name, lines, tokens, rows, matched)
        names = {name for name, _ in self._parts}
        every = [stream.source.items for stream in self._text.streams.values()]
        items = max(filter(None, every), key=lambda each: each.count, default=None)
        sources = []
        for name, entry in self._entries.items():
            own = {key: value for key, value in entry.settings.items() if key in _OPERATIONS}
            if own or items or name in names:
                sources.append({"name": name, **own, "dropped": listed.counts(name)})
        if items is None:
            return {"sources": sources}
        ranked = sorted(listed.matched_items.items(), key=lambda item: (-item[1], item[0]))
        most = [{"file": f, "line": line, "docs": n} for (f, line), n in ranked[:_MOST_MATCHED]]
        counts = {"count": items.count, "ignored": items.ignored, "most_matched": most}
        return {"sources": sources, "items": counts}

    def _matched(self, part: _Part) -> Mapping[Reason, Sequence[str]]:
        copies = dict.fromkeys([Reason.EXACT_COPY, Reason.NEAR_COPY], part.stream.source.names)
        items = part.items.names if part.items else []
        return copies | {Reason.HELD_OUT: self._text.held.names, Reason.CONTAMINATED: items}


def _read(
    text: TrainingText, schedule: Schedule, encoded: EncodedGroups
) -> Iterator[tuple[Stream, list[tuple[Chunk, Items | None]]]]:
    """Yield each source with the documents that were considered, however far the jobs read."""
    for cursor in schedule.cursors.values():
        read, group = list(cursor.stream.read.values()), encoded.groups.get(cursor.range.group)
        if group and group.salt is None and not cursor.is_over:  # Stop at the last one taken.
            last = np.flatnonzero(group.chunks[0].mask)[: cursor.range.begin].max(initial=0)
            before = np.arange(group.chunks[0].span.docs) < last
            read = [
                (chunk.masked(chunk.mask & before), items)
                if chunk.position == group.chunks[0].position and not group.epoch
                else (chunk, items)
                for chunk, items in read
            ]
        yield cursor.stream, read
    for entry in text.held.whole:
        if entry.source.criteria.ops and entry.source not in text.streams:
            stream = Stream(text.cache, text.recipe, entry, text.held)
            files = map(text.cache.get, stream.source.files)
            yield stream, [(chunk, None) for scanned in files for chunk in scanned.chunks]


def sentence_of(counts: Json) -> str:
    docs = {r: sum(each["dropped"][r]["docs"] for each in counts["sources"]) for r in REASONS}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in docs.items() if count)
    return f"{plural(sum(docs.values()), 'document')} dropped" + (reasons and f" ({reasons})")
