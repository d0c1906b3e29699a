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
from tokenshard.blends import order
from tokenshard.blends.blend import Blend, HeldOut, local_state, recipe_of
from tokenshard.blends.recipe import Entry, Source
from tokenshard.blends.stock import Stock
from tokenshard.documents import READER_VERSION, Documents, Part, is_remote
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.pipeline.corpus import Corpus
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.units import format_size

MOST_REPEATS = 4
_NO_LIMIT = 2**62


class Run(NamedTuple):
    """Documents `first` to `stop` of a file in the stock."""

    file: str
    first: int
    stop: int

    def parts(self, stock: Stock) -> Iterator[Part]:
        for chunk, first, stop in stock.load(self.file).chunks(self.first, self.stop):
            yield chunk.part._replace(span=chunk.span.slice(first, stop))


class Drawn(NamedTuple):
    runs: list[Run]
    docs: int
    text_bytes: int
    exhausted: bool
    """Whether the documents ran out before a limit was met."""


def _draw(stock: Stock, runs: Iterable[Run], most_docs: int, most_bytes: int) -> Drawn:
    """The leading whole documents that keep within both limits; but at least one."""
    taken, docs, text_bytes, full = [], 0, 0, False
    for run in runs:
        count = 0
        for chunk, first, stop in stock.load(run.file).chunks(run.first, run.stop):
            fits = docs + stop <= most_docs and text_bytes + chunk.text_bytes <= most_bytes
            kept, size = stop - first, chunk.text_bytes
            if kept < chunk.span.docs or not fits:
                sizes = Documents([chunk.part]).map(lambda batch: np.diff(batch.offsets))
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
    return Drawn(taken, docs, text_bytes, not full)


class DrawSample(Step):
    """Fetches as much of each source as its share calls for, and chooses the documents."""

    rule = "draw_sample"

    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self._settings, self._stock = build.variant(variant).settings, build.get(Stock)
        self._recipe = build.get(recipe_of, str(self._settings.train_on))
        self._shares = self._recipe.training_shares()
        self._entries = {e.source: e for e in reversed(self._recipe.train) if e.weight}
        if self._settings.train_on_val:
            raise InputError(
                f"tokenizers.{variant}: `train_on` never takes validation text.\n"
                "Remove train_on_val."
            )

    def _local_files(self, entries: Iterable[Entry]) -> set[Path]:
        found: set[Path] = set()
        for entry in entries:
            if not is_remote(entry.source.path):
                with suppress(InputError):  # It is reported if the entry is ever read.
                    found |= {Path(file.location).resolve() for file in self._stock.files(entry)}
        return found

    @cached_property
    def _sampled(self) -> set[Path]:
        return self._local_files(self._entries.values())

    @cached_property
    def _held_out(self) -> list[HeldOut]:
        """All that any blend could hold out of this sample.

        A source counts even at no weight, so that a change of weights never retrains a tokenizer.
        """
        own = [*self._recipe.valid, *self._recipe.test]
        found = [HeldOut("val", entry, None) for entry in own if entry.weight]
        for name, settings in self.build.settings.blends.items():
            blend = self.build.get(Blend, name)
            found += [
                held
                for phase in blend.phases
                for held in blend.held_by(phase)
                if held.entry.source in self._shares
                or self._local_files([held.entry]) & self._sampled
                or (held.entry.weight and settings.tokenizer == self.name)
            ]
        return found

    @cached_property
    def _corpus(self) -> Corpus | None:
        """The build's `docs`, if they share a local file with this sample. None is ever fetched."""
        corpus = self.build.get(Corpus)
        if corpus.fetch:
            return None
        with suppress(InputError):  # A blend can be built while `docs` are absent.
            if any(path.resolve() in self._sampled for path in corpus.paths):
                return corpus
        return None

    def needs(self) -> list[Step]:
        return [self._corpus.verify] if self._corpus else []

    @property
    def _read(self) -> list[Entry]:
        return [*self._entries.values(), *(held.entry for held in self._held_out)]

    def identity(self) -> object:
        return (
            READER_VERSION,
            self._recipe.digest,
            self._settings.model_dump(include={"train_bytes", "train_docs"}),
            self.build.settings.on_bad_doc,
            [(held.entry.source, held.docs) for held in self._held_out],
            [(entry.source, local_state(self._stock, entry)) for entry in self._read],
            self._corpus and self._corpus.held_out,
        )

    def stands(self, result: Json) -> bool:
        listed = result["listings"] == self._stock.pins(self._read)
        return listed and all(self._stock.knows(file) for file, _, _ in result["runs"])

    def run(self, threads: int) -> Json:
        stock, settings = self._stock, self._settings
        stock.threads = threads
        self._recipe.warn()
        for entry in self._entries.values():  # Every fault of an entry, before any download.
            stock.files(entry)
        held = order.held_out(stock, (w for each in self._held_out for w in each.windows(stock)))
        for sha256, docs in self._corpus.held_out.items() if self._corpus else ():
            held[sha256] = max(held.get(sha256, 0), docs)
        most_docs, most_bytes = settings.train_docs or _NO_LIMIT, settings.train_bytes or _NO_LIMIT

        def draw(source: Source, runs: Iterable[Run], total: Fraction | int) -> Drawn:
            share = self._shares[source]
            return _draw(stock, runs, int(share * most_docs), int(share * total))

        once = {s: draw(s, self._runs(self._entries[s], held), most_bytes) for s in self._shares}
        # The sample is no larger than the best-stocked source allows; the others repeat to match.
        largest = max(once[source].text_bytes / share for source, share in self._shares.items())
        total = min(largest, Fraction(most_bytes))
        runs, sources = [], []
        for source, share in self._shares.items():
            entry, drawn = self._entries[source], once[source]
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
        files = [stock.load(run.file) for run in runs]
        content = [
            (f.survey.sha256, f.reading.text_field, *r[1:])
            for f, r in zip(files, runs, strict=True)
        ]
        description = {"documents": fingerprint(READER_VERSION, content), "sources": sources}
        return {"runs": runs, "description": description, "listings": stock.pins(self._read)}

    def _runs(self, entry: Entry, held: order.Held) -> Iterator[Run]:
        for file in order.shuffled_files(self._stock.files(entry), 0, 0):
            stocked = self._stock.get(entry, file)
            first = held.get(stocked.survey.sha256, 0)
            if first < stocked.survey.docs:
                yield Run(stocked.key, first, stocked.survey.docs)


class BlendSample:
    """A `pipeline.training.Sample`."""

    def __init__(self, build: Build, variant: str) -> None:
        self._step, self._stock = build.get(DrawSample, variant), build.get(Stock)

    def needs(self) -> list[Step]:
        return [self._step]

    def description(self) -> Json:
        return dict(self._step.result["description"])

    @cached_property
    def documents(self) -> Documents:
        return Documents([part for run in self._runs for part in run.parts(self._stock)])

    def takes_unasked(self, held: order.Held) -> bool:
        load = self._stock.load
        return any(run.first < held.get(load(run.file).survey.sha256, 0) for run in self._runs)

    @property
    def _runs(self) -> list[Run]:
        return [Run(*run) for run in self._step.result["runs"]]
