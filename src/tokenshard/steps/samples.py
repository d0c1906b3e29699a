"""A tokenizer's training text: the start of the corpus, or a draw from a blend file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from tokenshard.documents import READER_VERSION, Documents
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.sources import order
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curated import CuratedSources
from tokenshard.sources.files import SLOW_SCAN, ScannedFile, documents_of
from tokenshard.sources.sample import DocumentRun, SampleSources
from tokenshard.steps.corpus import Checksum, Corpus, FileSummary, sample_share
from tokenshard.steps.listing import DOCUMENTS, ListSources


class Sample(Protocol):
    @property
    def step(self) -> Work:
        """The step that chooses it."""

    def descriptions(self) -> Iterator[Json]:
        """Yield all that determines it, as the manifest records it; then as version 1 did."""

    @property
    def text_bytes(self) -> int:
        """About its size, from the step's record alone."""

    @property
    def documents(self) -> Documents: ...

    def takes_unasked(self, held: order.Held) -> bool:
        """Say whether it has any of these documents, without `train_on_val`."""


class CorpusSample:
    """The leading training documents. Files beyond them have no part in it."""

    def __init__(self, build: Build, variant: str) -> None:
        self._corpus, self._variant = build.get(Corpus), variant
        self._settings = build.variant(variant).settings

    @property
    def step(self) -> Checksum:
        variant = [self._variant] if self._corpus.is_lazy or self._corpus.curation() else []
        return self._corpus.build.get(Checksum, DOCUMENTS, *variant)

    @cached_property
    def _files(self) -> list[FileSummary]:
        checked = self.step.result
        docs = accumulate(file.docs for file in checked.files)
        text_bytes = accumulate(file.text_bytes for file in checked.files)
        for count, totals in enumerate(zip(docs, text_bytes, strict=True), start=1):
            if sample_share(self._settings, checked, *totals) >= 1:
                return checked.files[:count]
        return checked.files

    @property
    def _first_doc(self) -> int:
        return 0 if self._settings.train_on_val else self.step.result.val_docs

    def descriptions(self) -> Iterator[Json]:
        limits = self._settings.model_dump(include={"train_bytes", "train_docs", "train_on_val"})
        for files in (self._files, self.step.result.files):
            yield {"documents": self._corpus.content(files), "first_doc": self._first_doc, **limits}

    @property
    def text_bytes(self) -> int:
        total = sum(file.text_bytes for file in self._files)
        if most_docs := self._settings.train_docs:
            total = min(total, total * most_docs // sum(file.docs for file in self._files))
        return min(total, self._settings.train_bytes or total)

    @cached_property
    def documents(self) -> Documents:
        scans = self._corpus.leading(len(self._files), curated=True)
        documents = documents_of(excerpt for scanned in scans for excerpt in scanned.excerpts())
        settings = self._settings
        return documents.after(self._first_doc).head(settings.train_docs, settings.train_bytes)

    def takes_unasked(self, held: order.Held) -> bool:
        return False


@dataclass(frozen=True)
class Drawn:
    runs: list[DocumentRun]
    description: Json
    listings: str


class DrawSample(Step[Drawn]):
    """Chooses as many documents of each source in `train_on` as its share calls for."""

    rule = "draw_sample"

    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self._sources, self._cache = build.get(SampleSources, variant), build.get(SourceCache)

    @cached_property
    def _corpus(self) -> Corpus | None:
        """The build's `docs`, if they share a local file with this sample. None is ever fetched."""
        corpus = self.build.get(Corpus)
        with suppress(InputError):  # A blend can be built while `docs` are absent.
            if corpus.is_local and any(
                f.path.resolve() in self._sources.paths for f in corpus.files
            ):
                return corpus
        return None

    @cached_property
    def curated(self) -> CuratedSources:
        holds = self._corpus.holds if self._corpus else list
        return CuratedSources(self._cache, self.build.settings, 0, self._sources.held_out, holds)

    def inputs(self) -> list[Work]:
        listing = self.build.get(ListSources, "tokenizers", self.name).if_needed
        return [*listing, *([self._corpus.checksum] if self._corpus else [])]

    def identity(self) -> object:
        sources = self._sources
        if self.curated.items:  # Their listing is part of the key.
            for listing in self.build.get(ListSources, "tokenizers", self.name).if_needed:
                listing.result  # noqa: B018
        return (
            READER_VERSION,
            sources.file.digest,
            sources.settings.model_dump(include={"train_bytes", "train_docs"}),
            self.build.settings.on_bad_doc,
            [(held.entry.source.identity(), held.docs) for held in sources.held_out],
            [(e.source.identity(), self._cache.local_state(e)) for e in sources.entries],
            self._corpus and self._corpus.held_out,
            *([self._corpus.checksum.key] if self._corpus and self.build.settings.where else []),
            *self.curated.identity(),
        )

    def outputs_intact(self, result: Drawn) -> bool:
        return result.listings == self._cache.pins(self._sources.entries)

    def resources(self) -> Reservation:
        return Reservation((self._sources.settings.train_bytes or 2**36) / SLOW_SCAN)

    def run(self, threads: int) -> Drawn:
        runs, description = self._sources.draw(self.curated)
        return Drawn(runs, description, self._cache.pins(self._sources.entries))


class BlendSample:
    def __init__(self, build: Build, variant: str) -> None:
        self.step, self._cache = build.get(DrawSample, variant), build.get(SourceCache)
        self._sources = build.get(SampleSources, variant)

    def descriptions(self) -> Iterator[Json]:
        yield self.step.result.description

    @property
    def text_bytes(self) -> int:
        return sum(source["text_bytes"] for source in self.step.result.description["sources"])

    @cached_property
    def _runs(self) -> list[tuple[ScannedFile, int, int]]:
        entries = self._sources.trained_on.values()
        files = {f.key: f for entry in entries for f in self.step.curated.files(entry)}
        runs = self.step.result.runs
        self._cache.require(files[run.file] for run in runs)
        return [(self._cache.get(files[key]), first, stop) for key, first, stop in runs]

    @cached_property
    def documents(self) -> Documents:
        return documents_of(e for scanned, *run in self._runs for e in scanned.excerpts(*run))

    def takes_unasked(self, held: order.Held) -> bool:
        return any(first < held.get(scanned.scan.sha256, 0) for scanned, first, _ in self._runs)
