"""The sources of one configured blend: what each phase takes, and what is held out."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError, suggest
from tokenshard.sources import order
from tokenshard.sources.blend_file import BlendFile, Entry, Source, load_blend_file
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Excerpt
from tokenshard.sources.curated import CuratedSources, chosen_files
from tokenshard.sources.files import require_one_separator
from tokenshard.units import plural


def blend_file_at(build: Build, path: str) -> BlendFile:
    """Load a blend file. Call this through `Build.get`, so that each file is read only once."""
    return load_blend_file(Path(path).expanduser())


class Phase(NamedTuple):
    name: str
    file: BlendFile
    tokens: int

    @property
    def shares(self) -> dict[Source, Fraction]:
        return self.file.training_shares()

    def entries(self, source: Source) -> list[Entry]:
        """Return this phase's training entries for a source, except those of zero weight."""
        return [entry for entry in self.file.train if entry.source == source and entry.weight]


def max_epochs(phases: Sequence[Phase], source: Source, default: float) -> float:
    """Return the lowest limit that an entry of this source states, or else `default`."""
    stated = (entry.max_epochs for phase in phases for entry in phase.entries(source))
    return min(filter(None, stated), default=default)


class HeldOut(NamedTuple):
    """The leading `docs` documents of a source, or all of them, go to `val` or `test`."""

    split: str
    entry: Entry
    docs: int | None

    def windows(self, cache: SourceCache) -> Iterator[order.Window]:
        return order.leading_windows(cache, chosen_files(cache, self.entry), self.docs)


class BlendSources:
    def __init__(self, build: Build, name: str) -> None:
        blends = build.settings.blends
        if name not in blends:
            remedy = suggest(name, blends) if blends else "Define it under `blends` in the config."
            raise InputError(f"Unknown blend {name!r}.\n{remedy}")
        self.name, self.settings, self.cache = name, blends[name], build.get(SourceCache)
        paths = dict.fromkeys(phase.blend for phase in self.settings.phases)
        files = {path: build.get(blend_file_at, path).inheriting(self.settings) for path in paths}
        self.phases = [
            Phase(each.name, files[each.blend], each.tokens) for each in self.settings.phases
        ]

    @cached_property
    def trained_on(self) -> dict[Source, Entry]:
        """The sources of the phases, each with the first entry that names it."""
        sources: dict[Source, Entry] = {}
        for phase in self.phases:
            for source in phase.shares:
                sources.setdefault(source, phase.entries(source)[0])
        return sources

    def max_epochs(self, source: Source) -> float:
        return max_epochs(self.phases, source, self.settings.max_epochs)

    def check_distinct(self, warn: bool) -> None:
        """Refuse two training sources with the same files and, if `warn`, warn of shared files.

        Each source is read from its own beginning, so two that share a file repeat its text.
        """
        require_one_separator(file for entry in self.entries for file in self.cache.files(entry))
        seen: list[tuple[Entry, set[object]]] = []
        for source, entry in self.trained_on.items():
            paths = (file.path.resolve() for file in self.cache.files(entry))
            files: set[object] = {
                (path, source.text_field, source.where, source.dedup) for path in paths
            }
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
        """Yield what a phase's blend file holds out, including entries whose weight is zero."""
        file = phase.file
        if not file.valid and self.settings.val_docs:
            yield from (HeldOut("val", entry, self.settings.val_docs) for entry in file.train)
        yield from (HeldOut("val", entry, None) for entry in file.valid)
        yield from (HeldOut("test", entry, None) for entry in file.test)

    @cached_property
    def held_out(self) -> list[HeldOut]:
        """What is held out, once for each split and source."""
        found: dict[tuple[str, Source], HeldOut] = {}
        for phase in self.phases:
            for held in self.held_by(phase):
                if held.entry.weight:
                    first = found.setdefault((held.split, held.entry.source), held)
                    if held.docs is None:
                        found[held.split, held.entry.source] = first._replace(docs=None)
        return list(found.values())

    def validation(self) -> Iterator[tuple[str, list[Excerpt]]]:
        """Yield each source's name and validation documents, in the order of the shards."""
        for held in self.held_out:
            if held.split == "val":
                files = chosen_files(self.cache, held.entry)
                yield held.entry.name, order.leading_excerpts(self.cache, files, held.docs)

    @cached_property
    def curated(self) -> CuratedSources:
        return CuratedSources(self.cache, self.settings, self.settings.file_seed, self.held_out)

    @cached_property
    def held(self) -> order.Held:
        windows = (window for held in self.held_out for window in held.windows(self.cache))
        return order.held_out(self.cache, windows)

    @cached_property
    def entries(self) -> list[Entry]:
        """One entry for each source that is read at all."""
        held = {held.entry.source: held.entry for held in self.held_out}
        return list((held | self.trained_on).values())
