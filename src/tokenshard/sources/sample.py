"""`train_on`: a tokenizer's training text, drawn from a blend file by weight.

There are no tokens yet, so a weight is a share of the sample's bytes.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.documents import READER_VERSION, is_remote
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.sources import order
from tokenshard.sources.blend import BlendSources, HeldOut, blend_file_at
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curated import CuratedSources, chosen_files
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.sources.items import item_entries
from tokenshard.sources.passages import LARGE_DOCUMENT, NO_LIMIT, DocumentRun, Limits, Taken, take
from tokenshard.units import format_size

MOST_REPEATS = 4


class Draw(NamedTuple):
    runs: list[DocumentRun]
    description: Json
    """The description of the sample in the manifest."""
    apart: list[list[DocumentRun]]
    """With `parity`, the runs of each language, then those of each one's parallel text, if any."""


def _warn_of_a_missed_share(entry: Entry, drawn: Taken, share_bytes: float) -> None:
    share, size = f"its share is {format_size(share_bytes)}", format_size(drawn.text_bytes)
    if drawn.text_bytes > max(2 * share_bytes, LARGE_DOCUMENT):
        console.warn(
            f"{entry.where}: {share}, but its first document is taken whole, and has {size}. "
            "To part a text file into documents, set `text_separator`."
        )
    elif drawn.exhausted and drawn.text_bytes < 0.9 * share_bytes:
        console.warn(f"{entry.where}: {share}, but read {MOST_REPEATS} times it gives only {size}.")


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
        """The local files from which the sample may be drawn."""
        return self._local_files(self.trained_on.values())

    @cached_property
    def held_out(self) -> list[HeldOut]:
        """Everything that any blend could hold out, and that this sample must therefore exclude.

        A source counts even if its weight is zero, so that changing weights never retrains a
        tokenizer.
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

    def draw(self, curated: CuratedSources) -> Draw:
        """Choose the documents. With `parity` each source is a language, and is read only once."""
        cache, settings, by_language = self._cache, self.settings, self.settings.parity is not None
        parallel = self._parallel() if by_language else []
        first = [f for held in self.held_out for f in cache.files(held.entry)[: held.docs and 1]]
        first += [order.shuffled_files(cache.files(e), 0, 0)[0] for e in self.trained_on.values()]
        cache.require(first)
        held: order.Held = {}
        for scanned, docs in curated.holds:
            held[scanned.scan.sha256] = max(held.get(scanned.scan.sha256, 0), docs)
        most_docs, most_bytes = settings.train_docs or NO_LIMIT, settings.train_bytes or NO_LIMIT

        def draw(source: Source, runs: Iterable[DocumentRun], total: Fraction | int) -> Taken:
            share = self._shares[source]
            cut_over = 0 if by_language else MAX_DOCUMENT_BYTES
            limits = Limits(int(share * most_docs), int(share * total), cut_over)
            return take(cache.scanned, runs, limits)

        def read_once(source: Source) -> Taken:
            files = curated.files(self.trained_on[source])
            return draw(source, self._runs(source, files, held, most_docs, most_bytes), most_bytes)

        once = dict(zip(self._shares, gathered(read_once, self._shares), strict=True))
        self.file.warn()
        # The source with the most text for its share limits the sample's size. The others are
        # repeated to fill their shares.
        largest = max(once[source].text_bytes / share for source, share in self._shares.items())
        total = min(largest, Fraction(most_bytes))
        texts, sources = [], []
        for source, share in self._shares.items():
            entry, drawn = self.trained_on[source], once[source]
            if not drawn.docs:
                items = self._build.settings.decontaminate
                raise order.nothing_left(entry, decontaminated=bool(items))
            if drawn.exhausted and not by_language:
                drawn = draw(source, drawn.runs * MOST_REPEATS, total)
            if not by_language:
                _warn_of_a_missed_share(entry, drawn, float(share * total))
            texts.append(drawn.runs)
            sources.append(
                {
                    "name": entry.name,
                    "planned_share": float(share),
                    "docs": drawn.docs,
                    "text_bytes": drawn.text_bytes,
                }
            )
        runs = [run for text in texts for run in text]
        description = {"documents": self._content(runs), "sources": sources}
        for entry in parallel:
            whole = order.leading(cache, chosen_files(cache, entry), None)
            texts.append([DocumentRun(scanned.file.key, 0, docs) for scanned, docs in whole])
        if parallel:
            description["parallel"] = [self._content(text) for text in texts[len(sources) :]]
        return Draw(runs, description, texts if by_language else [])

    def _content(self, runs: list[DocumentRun]) -> str:
        files = [self._cache.scanned[run.file] for run in runs]
        content = [
            (
                scanned.scan.sha256,
                scanned.file.options.interpretation,
                *run[1 : 4 if run.cut else 3],
            )
            for scanned, run in zip(files, runs, strict=True)
        ]
        return fingerprint(READER_VERSION, content)

    def _parallel(self) -> list[Entry]:
        """Return each language's parallel text, which is the `valid` entry with its name.

        The result is empty if no entry of `valid` is named for a language.
        """
        names = [self.trained_on[source].name for source in self._shares]
        valid = [entry for entry in self.file.valid if entry.weight]
        if len(set(names)) < len(names):
            raise InputError(
                f"{self.file.path}: two sources have one name, and `parity` takes each for a "
                "language.\nGive them different names, or one path that covers both."
            )
        if not {entry.name for entry in valid} & set(names):
            if valid:
                console.warn(
                    f"{self.file.path}: no name in `valid` is a language's, so `parity` goes by "
                    "the training text."
                )
            return []
        if sorted(entry.name for entry in valid) != sorted(names):
            raise InputError(
                f"{self.file.path}: for `parity`, `valid` must have one entry for each language, "
                f"and no other.\nGive it these names: {', '.join(names)}."
            )
        return sorted(valid, key=lambda entry: names.index(entry.name))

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
