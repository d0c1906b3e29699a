"""A tokenizer's training text: the start of the corpus, or a draw from a blend file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import READER_VERSION, names
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.sources import order
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curated import CuratedSources, chosen_files
from tokenshard.sources.files import SLOW_SCAN, ScannedFile
from tokenshard.sources.passages import (
    LARGE_DOCUMENT,
    NO_LIMIT,
    DocumentRun,
    Limits,
    SampleText,
    Taken,
    take,
)
from tokenshard.sources.sample import SampleSources
from tokenshard.steps.corpus import Checksum, Corpus, FileSummary, sample_share
from tokenshard.steps.listing import DOCUMENTS, ListSources


class Sample(Protocol):
    @property
    def step(self) -> Work:
        """The step that chooses the sample."""

    def descriptions(self) -> Iterator[Json]:
        """Yield descriptions of everything that determines the sample.

        The first is the one that the manifest records. Any later one is the form that version 1
        used.
        """

    @property
    def text_bytes(self) -> int:
        """The sample's approximate size, worked out from the step's record alone."""

    @property
    def text(self) -> SampleText: ...

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each thing that the sample leaves out and the user may not expect."""

    def takes_unasked(self, held: order.Held) -> bool:
        """Return whether the sample has any of the `held` documents without `train_on_val` set."""


class CorpusSample:
    """A sample of the corpus's first training documents. Later files do not affect it."""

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
    def _scans(self) -> dict[str, ScannedFile]:
        return {s.file.key: s for s in self._corpus.leading(len(self._files), curated=True)}

    @cached_property
    def _taken(self) -> Taken:
        """The documents that fit within the limits.

        A text file is truncated to `train_bytes` if it is huge, or if the sample would otherwise be
        empty. It is never truncated for sentencepiece.
        """
        settings, skipped, scans, runs = self._settings, self._first_doc, self._scans, []
        for scanned in scans.values():
            runs.append(DocumentRun(scanned.file.key, max(skipped, 0), scanned.scan.docs))
            skipped -= scanned.scan.docs
        runs = [run for run in runs if run.first < run.stop]
        limits = Limits(
            settings.train_docs or NO_LIMIT, settings.train_bytes or NO_LIMIT, at_least_one=False
        )
        if settings.kind == "sentencepiece":
            return take(scans, runs, limits)
        taken = take(scans, runs, limits._replace(cut_over=MAX_DOCUMENT_BYTES))
        return taken if taken.docs else take(scans, runs, limits._replace(cut_over=0))

    @cached_property
    def text(self) -> SampleText:
        runs = self._taken.runs
        return SampleText([[each for run in runs for each in run.passages(self._scans[run.file])]])

    def warnings(self) -> Iterator[str]:
        scans, runs = self._scans, self._taken.runs
        if not runs:
            return
        held = list(scans.values())[: list(scans).index(runs[0].file)]
        if whole := [s for s in held if s.scan.docs == 1 and s.scan.text_bytes > LARGE_DOCUMENT]:
            yield (
                f"{names.listed([each.file.listed.name for each in whole], 5)}: a text file is "
                f"one document, so validation takes it whole, and {self._variant} is not trained "
                "on it. Set `text_separator`, or `num_val_docs: 0`."
            )
        reached, files = len(held) + len(runs), len(self._corpus.files)
        if not self._taken.exhausted and 2 * reached < files:
            yield (
                f"{self._variant} is trained on the start of `docs`, which ends in "
                f"{scans[runs[-1].file].file.listed.name}: file {reached:,} of {files:,}. If the "
                "files differ, as in language, name them as sources in `train_on`, or raise "
                f"`{_limit_met(self._settings, self._taken.docs)}`."
            )

    def takes_unasked(self, held: order.Held) -> bool:
        return False


def _limit_met(settings: TokenizerSettings, docs: int) -> str:
    return "train_docs" if docs == settings.train_docs else "train_bytes"


@dataclass(frozen=True)
class Drawn:
    runs: list[DocumentRun]
    description: Json
    listings: str
    apart: list[list[DocumentRun]] = field(default_factory=list)
    """See `Draw.apart`."""


class DrawSample(Step[Drawn]):
    """Chooses as many documents of each source in `train_on` as its share calls for."""

    rule = "draw_sample"

    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self._sources, self._cache = build.get(SampleSources, variant), build.get(SourceCache)

    @cached_property
    def _corpus(self) -> Corpus | None:
        """The corpus, if it shares a local file with this sample. A remote one is never fetched."""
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
        # The key depends on the listing of the items' files, so wait for it.
        if self.curated.items:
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
            *(["by language"] if sources.settings.parity is not None else []),
        )

    def outputs_intact(self, result: Drawn) -> bool:
        return result.listings == self._cache.pins(self._sources.entries)

    def resources(self) -> Reservation:
        return Reservation((self._sources.settings.train_bytes or 2**36) / SLOW_SCAN)

    def run(self, threads: int) -> Drawn:
        draw = self._sources.draw(self.curated)
        return Drawn(
            draw.runs, draw.description, self._cache.pins(self._sources.entries), draw.apart
        )


def _first_to_draw(build: Build, variant: str) -> str:
    """Return the first variant in the config that would draw the same sample as this one."""

    def choices(name: str) -> object:
        given = build.settings.tokenizers[name]
        limits = given.train_bytes, given.train_docs, given.train_on_val
        return given.train_on, limits, given.parity is None, given.model

    def held_out(name: str) -> object:
        held = build.get(SampleSources, name).held_out
        return [(each.entry.source.identity(), each.docs) for each in held]

    alike = (name for name in build.settings.tokenizers if choices(name) == choices(variant))
    return next(name for name in alike if name == variant or held_out(name) == held_out(variant))


class BlendSample:
    def __init__(self, build: Build, variant: str) -> None:
        self.step = build.get(DrawSample, _first_to_draw(build, variant))
        self._sources, self._cache = build.get(SampleSources, variant), build.get(SourceCache)

    def descriptions(self) -> Iterator[Json]:
        yield self.step.result.description

    @property
    def text_bytes(self) -> int:
        return sum(source["text_bytes"] for source in self.step.result.description["sources"])

    @cached_property
    def _scans(self) -> dict[str, ScannedFile]:
        sources, drawn = self._sources, self.step.result
        listed = [*map(self.step.curated.files, sources.trained_on.values())]
        if drawn.apart:
            listed += [
                chosen_files(self._cache, entry) for entry in sources.file.valid if entry.weight
            ]
        files = {file.key: file for each in listed for file in each}
        read = [files[run.file] for runs in (drawn.runs, *drawn.apart) for run in runs]
        self._cache.require(read)
        return {file.key: self._cache.get(file) for file in read}

    @cached_property
    def text(self) -> SampleText:
        drawn, is_cut = self.step.result, self._sources.settings.kind != "sentencepiece"
        passages = [
            [
                # For sentencepiece a huge file is left whole, and the reader then refuses it.
                each if is_cut else each._replace(cut=0)
                for run in runs
                for each in run.passages(self._scans[run.file])
            ]
            for runs in drawn.apart or [drawn.runs]
        ]
        languages = [source["name"] for source in drawn.description["sources"] if drawn.apart]
        return SampleText(passages, languages)

    def warnings(self) -> Iterator[str]:
        """Warn of local sources of which the sample reaches under half of the files.

        Remote sources are skipped, since their files are numbered parts of one dataset.
        """
        reached, missed = {run.file for run in self.step.result.runs}, []
        for entry in self._sources.trained_on.values():
            files = self.step.curated.files(entry)
            count = sum(file.key in reached for file in files)
            if files[0].listed.local and 2 * count < len(files):
                missed.append(f"{entry.name} ({count:,} of {len(files):,})")
        if missed:
            yield (
                f"{self._sources.file.path}: the sample reaches few of the files of "
                f"{names.listed(missed, 5)}. If a source's files differ, as in language, make "
                "each kind a source of its own, or take a larger sample."
            )

    def takes_unasked(self, held: order.Held) -> bool:
        runs = self.step.result.runs
        return any(run.first < held.get(self._scans[run.file].scan.sha256, 0) for run in runs)
