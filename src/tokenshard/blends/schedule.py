"""Laying out every shard of a blend, from the lengths of its documents."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path

from tokenshard import console
from tokenshard.blends import order
from tokenshard.blends.blend import Blend, HeldOut, Phase
from tokenshard.blends.mixing import Cut, Lane, Mixed, mix
from tokenshard.blends.order import Window
from tokenshard.blends.recipe import Entry, Source, shares, whole_weights
from tokenshard.errors import InputError
from tokenshard.pipeline import folders
from tokenshard.pipeline.steps import Json

TooManyEpochs = Callable[[Entry, int | None], InputError]
"""Makes the error, given a source and the tokens in one of its epochs, if they are known."""


class SourceLane(Lane):
    """A source's training documents, epoch after epoch."""

    def __init__(self, blend: Blend, entry: Entry, too_many: TooManyEpochs) -> None:
        super().__init__(blend.shelf, self._epochs())
        self._blend, self._entry, self._too_many = blend, entry, too_many
        self._files = blend.stock.files(entry)
        self._size = sum(file.size for file in self._files)
        self._seen_docs = self._seen_size = 0
        self._epoch_tokens: int | None = None
        self.used: set[str] = set()
        """The files that were opened, by their keys in the stock."""

    @property
    def epochs(self) -> float:
        """By documents. Files not yet opened are taken to be like those that were."""
        if not self.docs:
            return 0
        return self.docs * self._seen_size / (self._seen_docs * self._size)

    def refill(self) -> None:
        if self.epochs >= self._blend.settings.max_epochs:
            raise self._too_many(self._entry, self._epoch_tokens)
        super().refill()

    def check_epochs(self) -> None:
        if self.epochs > self._blend.settings.max_epochs:
            raise self._too_many(self._entry, self._epoch_tokens)

    def _epochs(self) -> Iterator[Window]:
        blend, seed = self._blend, self._blend.settings.seed
        for epoch in count():
            for file in order.shuffled_files(self._files, seed, epoch):
                stocked = blend.stock.get(self._entry, file)
                windows = order.training_windows(stocked, blend.held, seed, epoch)
                if epoch == 0:
                    self.used.add(stocked.key)
                    self._seen_size += file.size
                    self._seen_docs += sum(window.end for window in windows)
                yield from windows
            if not self.docs:
                raise order.nothing_left(self._entry)
            self._epoch_tokens = self._epoch_tokens or self.tokens


def _slugs(entries: list[Entry]) -> dict[Source, str]:
    """For each source, a name that is safe and distinct as part of a file's."""
    slugs: dict[Source, str] = {}
    for entry in entries:
        slug = stem = re.sub(r"[^A-Za-z0-9.+-]+|\.\.+", "-", entry.name)[:80]
        for number in count(2):
            if slug.lower() not in map(str.lower, slugs.values()):
                break
            slug = f"{stem}-{number}"
        slugs.setdefault(entry.source, slug)
    return slugs


class Schedule:
    """Fetches and encodes whatever the estimates missed, since it asks for lengths as it goes."""

    def __init__(self, blend: Blend, too_many: TooManyEpochs) -> None:
        self._blend, self._shelf = blend, blend.shelf
        self._shard_size = blend.build.settings.shard_size
        self._by_source = blend.format.whole_documents
        """Megatron mixes for itself, so it gets each source apart."""
        self._held_files: dict[tuple[str, Source], dict[str, int]] = {}
        self.cuts: dict[str, Cut] = {}
        """By the shard's path within the blend's folder, without a suffix."""
        self.weighted: dict[str, dict[str, list[tuple[float, str]]]] = {}
        """For Megatron: by phase and split, each file's weight."""
        self._lanes = {
            source: SourceLane(blend, entry, too_many) for source, entry in blend.sources.items()
        }
        self._used = {source: lane.used for source, lane in self._lanes.items()}
        held = {split: self._hold_out(split) for split in ("val", "test")}
        phases = [self._mix(phase) for phase in blend.phases]
        sources = [self._provenance(entry) for entry in blend.entries]
        self.summary: Json = {**held, "phases": phases, "sources": sources}

    def _add(self, prefix: str, cuts: list[Cut]) -> dict[str, int]:
        """Returns each new shard's tokens."""
        named = {f"{prefix}_{number:06d}": cut for number, cut in enumerate(cuts)}
        self.cuts |= named
        folders.require_few_enough(len(self.cuts))
        return {stem: cut.tokens for stem, cut in named.items()}

    def _in_turn(self, prefix: str, windows: list[Window], tokens: int) -> dict[str, int]:
        lane = Lane(self._shelf, windows)
        return self._add(prefix, mix([lane], [1], tokens, self._shard_size, self._by_source).cuts)

    def _hold_out(self, split: str) -> Json:
        helds = [held for held in self._blend.held_out if held.split == split]
        slugs = _slugs([held.entry for held in helds])
        everything: list[Window] = []
        sources: list[Json] = []
        first_shard = len(self.cuts)
        for held in helds:
            source, windows = held.entry.source, self._held_windows(held)
            tokens = self._shelf.tokens(windows)
            docs = sum(window.end for window in windows)
            sources.append({"name": held.entry.name, "docs": docs, "tokens": tokens})
            if self._by_source:
                files = self._in_turn(f"{split}_{slugs[source]}", windows, tokens)
                self._held_files[split, source] = files
            else:
                everything += windows
        totals = {unit: sum(each[unit] for each in sources) for unit in ("docs", "tokens")}
        if everything:
            self._in_turn(split, everything, totals["tokens"])
        return self._shards(split, first_shard) | totals | {"sources": sources}

    def _held_windows(self, held: HeldOut) -> list[Window]:
        windows = list(held.windows(self._blend.stock))
        if not windows:
            raise InputError(f"{held.entry.where}: there are no documents.\nCheck the entry.")
        self._used.setdefault(held.entry.source, set()).update(window.file for window in windows)
        return windows

    def _shards(self, prefix: str, first: int) -> Json:
        folder = self._blend.build.ledger.name(self._blend.folder)
        return {"glob": f"{folder}/{prefix}_*.bin", "shards": len(self.cuts) - first}

    def _mix(self, phase: Phase) -> Json:
        planned, first_shard = phase.shares, len(self.cuts)
        lanes = [self._lanes[source] for source in planned]
        size = phase.tokens if self._by_source else self._shard_size
        mixed = mix(lanes, whole_weights([*planned.values()]), phase.tokens, size, self._by_source)
        for lane in lanes:
            lane.check_epochs()
        if self._by_source:
            self._separate(phase, mixed)
        else:
            self._add(f"{phase.name}/train", mixed.cuts)
        total, sources = sum(mixed.tokens), []
        for source, docs, tokens in zip(planned, mixed.docs, mixed.tokens, strict=True):
            entries = phase.entries(source)
            if not docs:
                console.warn(f"{entries[0].where}: {phase.name} is too short to reach this source.")
            sources.append(
                {
                    "name": " + ".join(entry.name for entry in entries),
                    "entries": [
                        {"name": e.name, "weight": float(e.weight), **e.notes} for e in entries
                    ],
                    "planned_share": float(planned[source]),
                    "share": tokens / total,
                    "docs": docs,
                    "tokens": tokens,
                    "epochs": round(self._lanes[source].epochs, 6),
                }
            )
        return {
            "name": phase.name,
            "blend_file": phase.recipe.path.name,
            **self._shards(f"{phase.name}/train", first_shard),
            "docs": sum(mixed.docs),
            "tokens": total,
            "dropped_tokens": mixed.dropped_tokens,
            "sources": sources,
            "notes": phase.recipe.notes,
        }

    def _separate(self, phase: Phase, mixed: Mixed) -> None:
        planned, recipe = phase.shares, phase.recipe
        slugs = _slugs([phase.entries(source)[0] for source in planned])
        files = dict(self._held_files)
        for source, run, tokens in zip(planned, mixed.cuts[0].runs, mixed.tokens, strict=True):
            files["train", source] = self._in_turn(
                f"{phase.name}/train_{slugs[source]}", run, tokens
            )

        def weighted(split: str, parts: dict[Source, Fraction]) -> list[tuple[float, str]]:
            return [
                (float(share * tokens / sum(files[split, source].values())), stem)
                for source, share in parts.items()
                for stem, tokens in files.get((split, source), {}).items()
            ]

        self.weighted[phase.name] = {
            "train": weighted("train", planned),
            "valid": weighted("val", shares(recipe.valid) or planned),
            "test": weighted("test", shares(recipe.test)),
        }

    def _provenance(self, entry: Entry) -> Json:
        stock, source = self._blend.stock, entry.source
        listed = stock.files(entry)
        surveys = {each.file.name: each.survey for each in map(stock.load, self._used[source])}
        return {
            "name": entry.name,
            **source._asdict(),
            "path": Path(source.path).name if listed[0].local else source.path,
            "commit": listed[0].hub_file and listed[0].hub_file.repo.commit,
            "files_listed": len(listed),
            "files": [
                {"name": name, "sha256": found.sha256, "docs": found.docs, "skipped": found.skipped}
                for name, found in sorted(surveys.items())
            ],
            "docs_skipped": sum(len(found.skipped) for found in surveys.values()),
            "surrogates_replaced": sum(found.surrogates for found in surveys.values()),
        }
