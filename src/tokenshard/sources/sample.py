"""`train_on`: a tokenizer's training text, drawn from a blend file by weight.

There are no tokens yet, so a weight is a share of the sample's bytes.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.documents import READER_VERSION, Documents, is_remote
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.sources import order
from tokenshard.sources.blend import BlendSources, HeldOut, blend_file_at
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curated import CuratedSources
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.sources.items import item_entries
from tokenshard.units import format_size

MOST_REPEATS = 4
_NO_LIMIT = 2**62


class DocumentRun(NamedTuple):
    """Documents `first` to `stop` of the file with this key."""

    file: str
    first: int
    stop: int


class _Taken(NamedTuple):
    runs: list[DocumentRun]
    docs: int
    text_bytes: int
    exhausted: bool
    """Whether the documents ran out before a limit was met."""


def _take(
    cache: SourceCache, runs: Iterable[DocumentRun], most_docs: int, most_bytes: int
) -> _Taken:
    """Take the leading whole documents that keep within both limits, and at least one."""
    taken, docs, text_bytes, full = [], 0, 0, False
    for run in runs:
        count = 0
        for chunk, first, stop in cache.scanned[run.file].excerpts(run.first, run.stop):
            fits = docs + stop <= most_docs and text_bytes + chunk.span.text_bytes <= most_bytes
            kept, size = stop - first, chunk.span.text_bytes
            if kept < chunk.span.docs or not fits:
                sizes = Documents([chunk.part()]).map(lambda batch: np.diff(batch.offsets))
                ends = np.cumsum([0, *np.concatenate(list(sizes))[first:stop]])
                within = int(np.searchsorted(ends, most_bytes - text_bytes, "right")) - 1
                kept = max(min(within, most_docs - docs), 0 if docs else 1)
                size = int(ends[kept])
            count, docs, text_bytes = count + kept, docs + kept, text_bytes + size
            if full := kept < stop - first or docs >= most_docs:
                break
        if count:
            taken.append(run._replace(stop=run.first + count))
        if full:
            break
    return _Taken(taken, docs, text_bytes, not full)


class SampleSources:
    """The sources of a variant's `train_on`, and what must be held out of them."""

    def __init__(self, build: Build, variant: str) -> None:
        self._build, self._variant, self._cache = build, variant, build.get(SourceCache)
        self.settings = build.variant(variant).settings
        self.file = build.get(blend_file_at, str(self.settings.train_on)).inheriting(build.settings)
        self._shares = self.file.training_shares()
        self.trained_on = {e.source: e for e in reversed(self.file.train) if e.weight}
        if self.settings.train_on_val:
            raise InputError(
                f"tokenizers.{variant}: `train_on` never takes validation text.\n"
                "Remove train_on_val."
            )

    def _local_files(self, entries: Iterable[Entry]) -> set[Path]:
        found: set[Path] = set()
        for entry in entries:
            if not is_remote(entry.source.path):
                with suppress(InputError):  # It is reported if the entry is ever read.
                    found |= {file.path.resolve() for file in self._cache.files(entry)}
        return found

    @cached_property
    def paths(self) -> set[Path]:
        """The local files that it may sample."""
        return self._local_files(self.trained_on.values())

    @cached_property
    def held_out(self) -> list[HeldOut]:
        """All that any blend could hold out of this sample.

        A source counts even at no weight, so that a change of weights never retrains a tokenizer.
        """
        own = [*self.file.valid, *self.file.test]
        found = [HeldOut("val", entry, None) for entry in own if entry.weight]
        sampled = {source.uncurated for source in self._shares}
        for name, settings in self._build.settings.blends.items():
            blend = self._build.get(BlendSources, name)
            found += [
                held
                for phase in blend.phases
                for held in blend.held_by(phase)
                if held.entry.source.uncurated in sampled
                or self._local_files([held.entry]) & self.paths
                or (held.entry.weight and settings.tokenizer == self._variant)
            ]
        return found

    @property
    def entries(self) -> list[Entry]:
        """Every entry that is read."""
        items = item_entries(self._build.settings.decontaminate)
        return [*self.trained_on.values(), *(held.entry for held in self.held_out), *items]

    def draw(self, curated: CuratedSources) -> tuple[list[DocumentRun], Json]:
        """Choose the documents, and return them with their description for the manifest."""
        cache, settings = self._cache, self.settings
        first = [f for held in self.held_out for f in cache.files(held.entry)[: held.docs and 1]]
        first += [order.shuffled_files(cache.files(e), 0, 0)[0] for e in self.trained_on.values()]
        cache.require(first)
        held: order.Held = {}
        for scanned, docs in curated.holds:
            held[scanned.scan.sha256] = max(held.get(scanned.scan.sha256, 0), docs)
        most_docs, most_bytes = settings.train_docs or _NO_LIMIT, settings.train_bytes or _NO_LIMIT

        def draw(source: Source, runs: Iterable[DocumentRun], total: Fraction | int) -> _Taken:
            share = self._shares[source]
            return _take(cache, runs, int(share * most_docs), int(share * total))

        def read_once(source: Source) -> _Taken:
            files = curated.files(self.trained_on[source])
            return draw(source, self._runs(source, files, held, most_docs, most_bytes), most_bytes)

        once = dict(zip(self._shares, gathered(read_once, self._shares), strict=True))
        self.file.warn()
        # The sample is no larger than the best-stocked source allows; the others repeat to match.
        largest = max(once[source].text_bytes / share for source, share in self._shares.items())
        total = min(largest, Fraction(most_bytes))
        runs, sources = [], []
        for source, share in self._shares.items():
            entry, drawn = self.trained_on[source], once[source]
            if not drawn.docs:
                raise order.nothing_left(entry)
            if drawn.exhausted:
                drawn = draw(source, drawn.runs * MOST_REPEATS, total)
            if drawn.exhausted and drawn.text_bytes < 0.9 * share * total:
                console.warn(
                    f"{entry.where}: its share is {format_size(float(share * total))}, "
                    f"but read {MOST_REPEATS} times it gives only {format_size(drawn.text_bytes)}."
                )
            runs += drawn.runs
            sources.append(
                {
                    "name": entry.name,
                    "planned_share": float(share),
                    "docs": drawn.docs,
                    "text_bytes": drawn.text_bytes,
                }
            )
        files = [cache.scanned[run.file] for run in runs]
        content = [
            (scanned.scan.sha256, scanned.file.options.interpretation, *run[1:])
            for scanned, run in zip(files, runs, strict=True)
        ]
        return runs, {"documents": fingerprint(READER_VERSION, content), "sources": sources}

    def _runs(
        self,
        source: Source,
        files: list[SourceFile],
        held: order.Held,
        most_docs: int,
        most_bytes: int,
    ) -> Iterator[DocumentRun]:
        def share_of_limits(scanned: ScannedFile) -> float:
            return max(scanned.scan.docs / most_docs, scanned.scan.text_bytes / most_bytes)

        files = order.shuffled_files(files, 0, 0)
        for scanned in self._cache.in_order(files, float(self._shares[source]), share_of_limits):
            first = scanned.held_docs(held)
            if first < scanned.scan.docs:
                yield DocumentRun(scanned.file.key, first, scanned.scan.docs)
