"""Laying out every shard of a recipe, from the lengths of its documents."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from tokenshard import console
from tokenshard.documents.names import listed
from tokenshard.engine.keys import key
from tokenshard.engine.storage import Json
from tokenshard.formats import ShardFormat
from tokenshard.layout.cursors import SourceCursor
from tokenshard.layout.estimate import too_many_epochs
from tokenshard.layout.folders import ShardName, require_few_enough
from tokenshard.layout.lengths import EncodedGroups
from tokenshard.layout.mixing import Cursor, KeyRange, Mixed, Mixture, mix
from tokenshard.layout.views import ViewCursor, reserve_shares, view_runs_out
from tokenshard.recipes.recipe import Phase, shares, whole_weights
from tokenshard.recipes.source import Entry, Source
from tokenshard.sources.streams import Group, TrainingText

Weights = dict[str, dict[str, list[tuple[float, ShardName]]]]
"""By phase, which is "" for a dataset, and then by split: the weight of each shard."""


class Series(NamedTuple):
    """Shards that are numbered one after another, and that continue each other's documents."""

    shards: dict[ShardName, Mixture]
    labels: dict[str, str]
    """The name of each source, by the `source` of its groups."""


def _side_by_side(parts: list[Mixed]) -> Mixed:
    """Join what was taken of each source alone. Several must each be in one uncut shard."""
    if len(parts) == 1:
        return parts[0]
    docs, tokens = [part.docs[0] for part in parts], [part.tokens[0] for part in parts]
    sources = [part.shards[0].sources[0] for part in parts]
    return Mixed(docs, tokens, [Mixture(sum(tokens), [], [], sources)])


class Schedule:
    """Works out which documents each shard holds.

    It asks for document lengths as it goes, and so encodes or requests whatever the estimate
    missed.
    """

    def __init__(self, text: TrainingText, encoded: EncodedGroups, format_: ShardFormat) -> None:
        self._text, self._recipe, self._encoded = text, text.recipe, encoded
        self._by_source, self._phase = not format_.mixes_sources, self._recipe.phases[0]
        self._held_by_source = self._by_source or format_.scores_by_file
        self.series: list[Series] = []
        self._shards: dict[tuple[str, str, Source], dict[ShardName, int]] = {}
        """By phase, split and source, the tokens of each shard that has that source alone."""
        self._count = 0
        self.cursors = {
            source: (ViewCursor if stream.is_view else SourceCursor)(stream, encoded, self._check)
            for source, stream in text.streams.items()
        }
        phases = list(map(self._mix, self._recipe.phases))
        for cursor in self.cursors.values():
            cursor.stop()
        self.summary: Json = {split: self._hold_out(split) for split in ("val", "test")}
        self.summary["phases"] = phases
        self.series.sort(key=lambda series: any(name.split == "train" for name in series.shards))

    def _check(self, source: Source) -> None:
        cursor, most = self.cursors[source], self._recipe.epochs_allowed(source)
        if cursor.is_beyond(most):
            if isinstance(cursor, ViewCursor) and cursor.reserves:
                raise view_runs_out(self._phase, source, most, cursor.tokens)
            tokenizer, tokens = self._encoded.spool.tokenizer.loaded, cursor.tokens / cursor.epochs
            raise too_many_epochs(self._text, tokenizer, source, tokens, self._phase)

    def _add(self, first: ShardName, mixed: Mixed, labels: dict[str, str]) -> dict[ShardName, int]:
        """Number new shards, and return the tokens of each."""
        first = first._replace(prefix=self._recipe.naming.prefix)
        size = self._recipe.cutter.shard_size
        shards = {first._replace(number=number): each for number, each in enumerate(mixed.shards)}
        self.series.append(Series(shards, labels))
        self._count += len(shards)
        if mixed.shards:  # The last one stands for all that are beyond the limit.
            require_few_enough(self._count + max(mixed.shards[-1].tokens // size - 1, 0), size)
        return {name: mixture.tokens for name, mixture in shards.items()}

    def _in_turn(self, ranges: list[KeyRange], tokens: int | None = None) -> Mixed:
        return mix([Cursor(self._encoded.lengths, ranges)], [1], tokens, self._recipe.cutter)

    def _slugs(self, entries: list[Entry]) -> dict[Source, str]:
        """Return a distinct name for each source that is safe to use in a file name."""
        slugs, used = dict[Source, str](), set[str]()
        for entry in entries:
            stem = re.sub(r"[^A-Za-z0-9.+-]+|\.\.+", "-", entry.name)[:80]
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            slug = next(name for name in names if name.lower() not in used)
            used.add(slug.lower())
            slugs[entry.source] = slug if self._recipe.naming.with_source else ""
        return slugs

    def _hold_out(self, split: str) -> Json:
        found = [each for each in self._text.written(split) if each.chunks]
        slugs, before = self._slugs([each.entry for each in found]), self._count
        labels = {key(each.entry.source): each.entry.name for each in found}
        self._encoded.encode([chunk for each in found for chunk in each.chunks])
        everything, sources = list[KeyRange](), list[Json]()
        for _, entry, chunks in found:
            groups = (Group(key(entry.source), [chunk]) for chunk in chunks)
            ranges = [each for group in groups for each in self._encoded.add(group)]
            mixed, everything = self._in_turn(ranges), everything + ranges
            sources.append({"name": entry.name, "docs": mixed.docs[0], "tokens": mixed.tokens[0]})
            if self._held_by_source:
                first = ShardName(split, 0, source=slugs[entry.source])
                self._shards["", split, entry.source] = self._add(first, mixed, labels)
        if not self._held_by_source:
            self._add(ShardName(split, 0), self._in_turn(everything), labels)
        totals = {unit: sum(each[unit] for each in sources) for unit in ("docs", "tokens")}
        return {"shards": self._count - before, **totals, "sources": sources}

    def _mix(self, phase: Phase) -> Json:
        self._phase, before, cutter = phase, self._count, self._recipe.cutter
        self._text.begin(phase)
        cursors = [self.cursors[source] for source in phase.shares]
        rests = [(cursor, group) for cursor in cursors if (group := cursor.rest())]
        self._encoded.encode([chunk for _, group in rests for chunk in group.chunks])
        for cursor, group in rests:
            cursor.resume(group)
        views = reserve_shares(self._text, self._encoded, phase, self.cursors)
        labels = {key(source): phase.label(source) for source in phase.shares}
        uncut = replace(cutter, shard_size=2**62) if self._by_source else cutter
        if phase.tokens is None:
            mixed = _side_by_side([cursor.whole_epoch(uncut) for cursor in cursors])
        else:
            mixed = mix(cursors, whole_weights(phase.shares.values()), phase.tokens, uncut)
        for cursor in cursors:
            cursor.end_phase()
        for view in views:
            view.count_epochs()
        for source in phase.shares:
            self._check(source)
        if self._by_source:
            slugs = self._slugs([entries[0] for entries in phase.sources.values()])
            taken = mixed.shards[0].sources if mixed.shards else [[] for _ in cursors]
            for source, ranges, tokens in zip(phase.shares, taken, mixed.tokens, strict=True):
                first = ShardName("train", 0, source=slugs[source], phase=phase.name)
                own = self._add(first, self._in_turn(ranges, tokens), labels)
                self._shards[phase.name, "train", source] = own
        else:
            self._add(ShardName("train", 0, phase=phase.name), mixed, labels)
        return self._described(phase, mixed) | {"shards": self._count - before}

    def _described(self, phase: Phase, mixed: Mixed) -> Json:
        total, sources = sum(mixed.tokens), []
        for (source, share), docs, tokens in zip(
            phase.shares.items(), mixed.docs, mixed.tokens, strict=True
        ):
            entries = phase.sources[source]
            sources.append(
                {
                    "name": phase.label(source),
                    "entries": [
                        {"name": e.name, "weight": float(e.weight), **e.notes} for e in entries
                    ],
                    "planned_share": float(share),
                    "share": tokens / (total or 1),
                    "docs": docs,
                    "tokens": tokens,
                    "epochs": round(self.cursors[source].epochs, 6),
                }
            )
        if total and (missed := [str(each["name"]) for each in sources if not each["docs"]]):
            console.warn(
                f"The phase {phase.name} is too short to take any document from "
                f"{listed(missed, 5)}. Raise its `tokens`, or the weights in {phase.file}."
            )
        counts = {"docs": sum(mixed.docs), "tokens": total, "dropped_tokens": mixed.dropped_tokens}
        return {"name": phase.name, **counts, "sources": sources}

    def weights(self) -> Weights:
        """Return each shard's weight, for a trainer that does its own mixing."""
        weights = Weights()
        for phase in self._recipe.phases if self._by_source else ():
            weights[phase.name] = {"train": self._weighted(phase.name, "train", phase.entries)}
            for name, split in (("valid", "val"), ("test", "test")):
                named = (held.entry for held in phase.held_out if held.split == split)
                entries = [entry for entry in named if ("", split, entry.source) in self._shards]
                weights[phase.name][name] = self._weighted("", split, entries)
        return weights

    def _weighted(
        self, phase: str, split: str, entries: Iterable[Entry]
    ) -> list[tuple[float, ShardName]]:
        """Divide each source's share among its shards, by their tokens."""
        found = []
        for source, share in shares(entries).items():
            total = sum((shards := self._shards[phase, split, source]).values())
            found += [(float(share * tokens / total), name) for name, tokens in shards.items()]
        return found
