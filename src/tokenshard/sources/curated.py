"""Curating the sources of a blend or a sample, which share what they hold out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from tokenshard.config.curation import CurationSettings
from tokenshard.curation.marks import Chooser, Criteria
from tokenshard.documents import Documents, Part
from tokenshard.errors import naming
from tokenshard.sources import order
from tokenshard.sources.blend_file import Entry
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curator import Curator, HeldDocuments
from tokenshard.sources.files import SourceFile
from tokenshard.sources.items import Items, item_entries

if TYPE_CHECKING:
    from tokenshard.sources.blend import HeldOut

_SAMPLE_BYTES = 16 * 2**20


def chosen_files(cache: SourceCache, entry: Entry) -> list[SourceFile]:
    """Return a source's files with only the documents that its `where` chooses."""
    files, source = cache.files(entry), entry.source
    if not source.where:
        return files
    return Curator(cache, files, Criteria(source.where, source.dedup)).curated(files)


class CuratedSources:
    def __init__(
        self,
        cache: SourceCache,
        settings: CurationSettings,
        seed: int | None,
        held_out: Sequence["HeldOut"],
        also_held: Callable[[], list[order.Hold]] = list,
    ) -> None:
        self._cache, self._settings, self._seed = cache, settings, seed
        self._held_out, self._also_held = held_out, also_held
        self._files: dict[Entry, list[SourceFile]] = {}
        self.item_entries = item_entries(settings.decontaminate)
        self.items = (
            Items(cache, settings.decontaminate, lambda: self.holds)
            if settings.decontaminate
            else None
        )

    def identity(self) -> list[object]:
        """Return what `decontaminate` adds to a key, which is nothing if it is not set."""
        return [self.items.identity()] if self.items else []

    @cached_property
    def holds(self) -> list[order.Hold]:
        cache = self._cache
        chosen = [(chosen_files(cache, held.entry), held.docs) for held in self._held_out]
        cache.require(file for files, docs in chosen for file in files[: docs and 1])
        holds = [hold for files, docs in chosen for hold in order.leading(cache, files, docs)]
        return [*holds, *self._also_held()]

    @cached_property
    def _held(self) -> HeldDocuments:
        return HeldDocuments.of(self.holds)

    def drops(self, entry: Entry) -> bool:
        return bool(self.items or entry.source != entry.source.uncurated)

    def files(self, entry: Entry) -> list[SourceFile]:
        """Return a source's files, curated to their leading held-out documents and training text.

        A source with no curation keys of its own is also curated if a `where` condition chose the
        held-out documents, since those need not be a file's leading ones.
        """
        if entry not in self._files:
            files, source = self._cache.files(entry), entry.source
            if self.drops(entry) or any(scanned.file.curator for scanned, _ in self.holds):
                in_turn = order.shuffled_files(files, self._seed, 0)
                criteria = Criteria(source.where, source.dedup)
                files = Curator(self._cache, in_turn, criteria, self._held, self.items).curated(
                    files
                )
            self._files[entry] = files
        return self._files[entry]


def judged_share(cache: SourceCache, files: Sequence[SourceFile]) -> tuple[int, float]:
    """Return how many leading files have been judged, and the share of their text that is kept."""
    scans = list(map(cache.get, takewhile(cache.is_ready, files)))
    kept = sum(scanned.scan.text_bytes for scanned in scans)
    return len(scans), (kept + 1) / (sum(each.original.scan.text_bytes for each in scans) + 1)


def sampled_share(files: Sequence[SourceFile], where: str) -> float | None:
    """Estimate the share of text that `where` selects, from the start of the available files."""
    condition, chosen, size = Criteria(where).condition, 0, 0
    for file in (file for file in files if file.at_hand and size < _SAMPLE_BYTES):
        part = Part(file.path, None, file.options.reading)
        chooser = Chooser(condition, part)
        part = part._replace(reading=replace(part.reading, fields=chooser.fields))
        sizes = []
        with naming(file.where):
            for rows in Documents([part]).head(text_bytes=_SAMPLE_BYTES // 4).rows():
                chooser.add(rows)
                sizes.append(np.diff(rows.batch.offsets))
            if sizes:
                chosen += int(np.concatenate(sizes) @ chooser.finish()["chosen"])
                size += int(np.concatenate(sizes).sum())
    return (chosen + 1) / (size + 1) if size else None
