"""One configured blend: its phases, its sources, and what it holds out."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.blends import order
from tokenshard.blends.mixing import Shelf
from tokenshard.blends.recipe import Entry, Recipe, Source, load_recipe
from tokenshard.blends.stock import Stock
from tokenshard.documents import READER_VERSION, Documents, is_remote
from tokenshard.errors import InputError, suggest
from tokenshard.files import fingerprint
from tokenshard.formats import FORMATS
from tokenshard.pipeline import folders
from tokenshard.pipeline.models import TokenizerStep
from tokenshard.pipeline.steps import Build
from tokenshard.pipeline.training import tokenizer_step
from tokenshard.shards.encoding import require_delimiter
from tokenshard.units import plural


def recipe_of(build: Build, path: str) -> Recipe:
    return load_recipe(Path(path).expanduser())


def local_state(stock: Stock, entry: Entry) -> object:
    """Changes with a local source's files. A remote source is pinned, so it needs none."""
    if is_remote(entry.source.path):
        return None
    return fingerprint([(file.name, file.size, file.version) for file in stock.files(entry)])


class Phase(NamedTuple):
    name: str
    recipe: Recipe
    tokens: int

    @property
    def shares(self) -> dict[Source, Fraction]:
        return self.recipe.training_shares()

    def entries(self, source: Source) -> list[Entry]:
        """The names under which this phase takes a source."""
        return [entry for entry in self.recipe.train if entry.source == source and entry.weight]


class HeldOut(NamedTuple):
    """The leading `docs` documents of a source, or all of them, go to `val` or `test`."""

    split: str
    entry: Entry
    docs: int | None

    def windows(self, stock: Stock) -> Iterator[order.Window]:
        return order.leading_windows(stock, self.entry, self.docs)


class Blend:
    def __init__(self, build: Build, name: str) -> None:
        blends = build.settings.blends
        if name not in blends:
            remedy = suggest(name, blends) if blends else "Define it under `blends` in the config."
            raise InputError(f"Unknown blend {name!r}.\n{remedy}")
        self.build, self.name, self.settings = build, name, blends[name]
        self.folder = build.root / "blends" / name
        self.format = FORMATS[build.settings.format]
        self.stock = build.get(Stock)
        self.phases = [
            Phase(phase.name, build.get(recipe_of, phase.blend), phase.tokens)
            for phase in self.settings.phases
        ]

    @cached_property
    def tokenizer(self) -> TokenizerStep:
        variant = self.build.variant(self.settings.tokenizer)
        if not (variant.settings.model or variant.settings.train_on):
            raise InputError(
                f"blends.{self.name}: {variant.name} would be trained on `docs`, which a blend "
                f"never reads.\nGive tokenizers.{variant.name} a `model`, or a `train_on`."
            )
        return tokenizer_step(self.build, variant.name)

    def guard(self) -> None:
        """Say, before any job, all that the blend files and the data folder already show."""
        recipes = {phase.recipe.path: phase.recipe for phase in self.phases}
        for recipe in recipes.values():
            recipe.warn()
        size = self.build.settings.shard_size
        folders.require_few_enough(sum(-(-phase.tokens // size) for phase in self.phases))
        for entry in self.entries:
            local_state(self.stock, entry)
        folders.guard(self.build, self.folder)
        self.tokenizer.guard()

    @cached_property
    def sources(self) -> dict[Source, Entry]:
        """Those trained on, each with the first entry that names it."""
        sources: dict[Source, Entry] = {}
        for phase in self.phases:
            for source in phase.shares:
                sources.setdefault(source, phase.entries(source)[0])
        return sources

    def check_distinct(self, warn: bool) -> None:
        """Each source starts at its own beginning, so two that share a file repeat its text."""
        seen: list[tuple[Entry, set[object]]] = []
        for source, entry in self.sources.items():
            paths = (self.stock.path(file).resolve() for file in self.stock.files(entry))
            files: set[object] = {(path, source.text_field) for path in paths}
            for other, others in seen:
                if files == others:
                    raise InputError(
                        f"{entry.where}: these are the very files of {other.where}, which would "
                        "be read twice over.\nGive both the same path, subset and split: they are "
                        "then one source."
                    )
                if warn and (shared := files & others):
                    console.warn(
                        f"{entry.where}: it shares {plural(len(shared), 'file')} with "
                        f"{other.where}. Both take that text, and count their epochs apart."
                    )
            seen.append((entry, files))

    def held_by(self, phase: Phase) -> Iterator[HeldOut]:
        """What a phase's file holds out, entries of no weight included."""
        recipe = phase.recipe
        if not recipe.valid and self.settings.val_docs:
            yield from (HeldOut("val", entry, self.settings.val_docs) for entry in recipe.train)
        yield from (HeldOut("val", entry, None) for entry in recipe.valid)
        yield from (HeldOut("test", entry, None) for entry in recipe.test)

    @cached_property
    def held_out(self) -> list[HeldOut]:
        """Once for each split and source."""
        found: dict[tuple[str, Source], HeldOut] = {}
        for phase in self.phases:
            for held in self.held_by(phase):
                if held.entry.weight:
                    first = found.setdefault((held.split, held.entry.source), held)
                    if held.docs is None:
                        found[held.split, held.entry.source] = first._replace(docs=None)
        return list(found.values())

    def validation(self) -> Iterator[tuple[str, Documents]]:
        """Each source's name and validation documents, in the order of the shards."""
        for held in self.held_out:
            if held.split == "val":
                parts = [
                    chunk.part._replace(span=chunk.span.slice(first, stop))
                    for window in held.windows(self.stock)
                    for chunk, first, stop in self.stock.load(window.file).chunks(
                        window.first, window.stop
                    )
                ]
                yield held.entry.name, Documents(parts)

    @cached_property
    def held(self) -> order.Held:
        windows = (window for held in self.held_out for window in held.windows(self.stock))
        return order.held_out(self.stock, windows)

    @cached_property
    def entries(self) -> list[Entry]:
        """One for each source that is read at all."""
        held = {held.entry.source: held.entry for held in self.held_out}
        return list((held | self.sources).values())

    @property
    def needs_downloads(self) -> bool:
        return any(is_remote(entry.source.path) for entry in self.entries)

    @cached_property
    def key(self) -> str:
        """Changes whenever any file of this blend, or its entry in the manifest, might."""
        tokenizer, variant = self.tokenizer, self.settings.tokenizer
        remedy = f"Name one as tokenizers.{variant}.delimiter."
        require_delimiter(self.format, tokenizer.vocabulary, variant, remedy)
        return fingerprint(
            READER_VERSION,
            tokenizer.content,
            self.settings.model_dump(),
            self.build.settings.model_dump(include={"format", "shard_size", "on_bad_doc"}),
            [phase.recipe.digest for phase in self.phases],
            [(entry.source, local_state(self.stock, entry)) for entry in self.entries],
        )

    @cached_property
    def shelf(self) -> Shelf:
        """Blends with the same tokenizer share their encoded sources."""
        spool = self.tokenizer.spool(f"blends/{self.settings.tokenizer}", READER_VERSION)
        return Shelf(self.stock, spool)
