"""From a shard set's recipe to the plan of each of its shards."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokenshard.advice import remedies
from tokenshard.engine.keys import key
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.layout.dropped import DroppedDocuments
from tokenshard.layout.folders import ShardName, ShardPlan
from tokenshard.layout.lengths import EncodedGroups, spill_in
from tokenshard.layout.mixing import KeyRange
from tokenshard.layout.schedule import Schedule, Series
from tokenshard.layout.sequential import SequentialShard, Slice, divide
from tokenshard.layout.shuffled import ShuffledShard
from tokenshard.layout.sorting import RUN_BYTES, Sorter, joined
from tokenshard.shards.encoding import Encoding
from tokenshard.sources.chunks import Chunk, documents_of
from tokenshard.steps.origins import PlannedOrigins
from tokenshard.steps.shard_set import ShardSet
from tokenshard.units import plural


class Arrangement:
    """Which tokens each shard holds. Creating this requests whatever the estimate missed."""

    def __init__(self, shards: ShardSet) -> None:
        self._shards = shards
        with spill_in(shards.cache.scratch) as spill:
            self._encoded = encoded = EncodedGroups(shards.cache, shards.spool, spill)
            text = shards.training_text(encoded)
            schedule = Schedule(text, encoded, shards.format)
        self._check_enough(schedule.summary["phases"])
        self.dropped = DroppedDocuments(text, encoded.spool)
        self._check_balance(schedule)
        self.weights = schedule.weights()
        validation = text.written("val")
        self.validation = {each.entry.name: each.chunks for each in validation}
        ops = {op for each in encoded.groups.values() for chunk in each.chunks for op in chunk.ops}
        read = [*text.held.files, *(s.file for each in text.streams.values() for s in each.opened)]
        self.summary: Json = schedule.summary | {
            "read": sorted({file.key for file in read}),
            "dropped_bytes": sum(encoded.dropped_bytes.values()),
            "validation_bytes": sum(
                self._text_bytes(c) for each in validation for c in each.chunks
            ),
            "operations": dict(sorted({op.setting: json.loads(op.context) for op in ops}.items())),
        }
        self.needed = {file.path for file in read if not file.listed.local}
        """The files under `.build/` that the plans read, and that a shard's job cannot make."""
        self.needed |= {file.reader.decoding for file in read if file.reader.decoding}
        shuffled = [each for each in schedule.series if not self._is_sequential(each)]
        self.plans: dict[ShardName, ShardPlan] = {}
        for series in filter(self._is_sequential, schedule.series):
            self.plans |= self._sequential(series)
        self.plans |= self._shuffled(shuffled)
        self.plans = {name: self.plans[name] for each in schedule.series for name in each.shards}

    def _text_bytes(self, chunk: Chunk) -> int:
        """Return the size of the text that a chunk's tokens stand for."""
        if not chunk.ops:
            return chunk.text_bytes
        encoding = Encoding(self._shards.spool.tokenizer.loaded, chunk.ops)
        return sum(encoding.pieces(rows).texts.text_bytes for rows in documents_of([chunk]).rows())

    def _check_enough(self, phases: list[Json]) -> None:
        tokens, shards = (sum(phase[unit] for phase in phases) for unit in ("tokens", "shards"))
        if tokens < self._shards.recipe.least_tokens:
            raise InputError(
                f"{self._shards.name}: the documents give only {tokens:,} training tokens, in "
                f"{plural(shards, 'shard')}.\n"
                + remedies("ask for no more with <max_train_tokens>", "with <train_shards>")
            )

    def _check_balance(self, schedule: Schedule) -> None:
        """Raise if a source was read to its end, and any of its documents is unaccounted for."""
        for source, cursor in schedule.cursors.items():
            read = sum(scanned.scan.docs for scanned in cursor.stream.opened)
            accounted = cursor.docs + cursor.stream.held_docs + self.dropped.docs[source]
            if cursor.is_over and not self._shards.recipe.max_epochs and read != accounted:
                raise unbalanced(
                    self._shards, f"{read:,} were read, but {accounted:,} written or dropped"
                )

    def _is_sequential(self, series: Series) -> bool:
        groups = self._encoded.groups
        return all(
            len(mixture.sources) == 1 and all(groups[r.group].salt is None for r in mixture.ranges)
            for mixture in series.shards.values()
        )

    def _fields(
        self, name: ShardName, content: object, tokens: int, names: list[tuple[str, str]]
    ) -> dict[str, Any]:
        """Return the fields that every plan has. `content` says which tokens the shard holds."""
        shards, names = self._shards, list(dict.fromkeys(names))
        format_, vocabulary = shards.format, shards.vocabulary
        made_with = shards.tokenizer.content, format_.name, format_.stated(vocabulary, names)
        return {
            "stem": shards.stem(name),
            "build_key": key(made_with, shards.added, content),
            "format": format_.name,
            "vocabulary": vocabulary,
            "tokens": tokens,
            "spool": shards.spool,
            "names": names,
        }

    def _sequential(self, series: Series) -> Iterator[tuple[ShardName, ShardPlan]]:
        def slices() -> Iterator[Slice]:
            for docs in (each for mixture in series.shards.values() for each in mixture.sources[0]):
                group = self._encoded.groups[docs.group]
                offsets = self._shards.spool.index(chunk := group.chunks[0]).offsets
                start, stop = offsets[[docs.begin, docs.end]].tolist()
                yield Slice(chunk, start, stop, series.labels[group.source])

        sizes = [mixture.tokens for mixture in series.shards.values()]
        for name, size, own in zip(series.shards, sizes, divide(slices(), sizes), strict=True):
            content = [(each.chunk.name, each.start, each.stop) for each in own]
            names = [(each.source, each.chunk.file.name) for each in own]
            yield name, SequentialShard(**self._fields(name, content, size, names), slices=own)

    def _shuffled(self, every: list[Series]) -> Iterator[tuple[ShardName, ShardPlan]]:
        """Plan these shards, and make or request the sorted runs of those yet to be written."""
        shards, groups, runs = self._shards, self._encoded.groups, self._shards.sorted_runs
        found = [(n, joined(mixture), s.labels) for s in every for n, mixture in s.shards.items()]
        run_bytes = min(shards.build.settings.range_size or RUN_BYTES, RUN_BYTES)
        sorter = Sorter(runs, self._encoded, [mixture for _, mixture, _ in found], run_bytes)
        wanted: set[str] = set()

        def by_content(docs: KeyRange) -> KeyRange:
            return docs._replace(group=groups[docs.group].content)

        for name, mixture, labels in found:
            inputs = list(map(sorter.inputs, ranges := mixture.ranges))
            sources = [labels[groups[docs.group].source] for docs in ranges]
            own = [number for number, docs in enumerate(ranges) if sorter.reads[docs.group] == 1]
            stated = replace(
                mixture,
                sources=[list(map(by_content, each)) for each in mixture.sources],
                carried=mixture.carried and by_content(mixture.carried),
            )
            names = list(zip(sources, (docs.group for docs in stated.ranges), strict=True))
            fields = self._fields(name, stated, mixture.tokens, names)
            plan = ShuffledShard(
                **fields, mixture=stated, sources=sources, runs=runs, inputs=inputs, own=own
            )
            yield name, plan
            if read := {run for each in inputs for run in each.runs}:
                self.needed |= {path for run in read for path in runs.paths(run)}
                wanted |= set() if self._is_written(plan) else read
        sorter.prepare(wanted, shards.cache)

    def _is_written(self, plan: ShardPlan) -> bool:
        """Say whether the shard and its origins are there, and current."""
        ledger = self._shards.build.ledger
        origins = PlannedOrigins.of(ledger, plan)
        files = [(path, plan.build_key) for path in plan.paths]
        files.append((ledger.root / origins.name, origins.build_key))
        return all(ledger.confirm(*file) for file in files)


def unbalanced(shards: ShardSet, cause: str) -> InputError:
    return InputError(
        f"{shards.folder}: the documents do not add up: {cause}.\n"
        f"Delete this folder, and steps and spool under {shards.build.private}, and run the same "
        "command again. If this repeats, it is a fault in tokenshard: please report it."
    )
