"""Laying out every shard of a blend, from the lengths of its documents."""

import math
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path

from tokenshard import console
from tokenshard.documents.names import listed
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError, shortened
from tokenshard.formats import ShardFormat
from tokenshard.layout.folders import ShardName, require_few_enough
from tokenshard.layout.mixing import EncodedSources, Lane, Mixed, Mixture, mix
from tokenshard.layout.pools import PooledSources, pools_of
from tokenshard.sources import order
from tokenshard.sources.blend import BlendSources, HeldOut, Phase
from tokenshard.sources.blend_file import Entry, Source, shares, whole_weights
from tokenshard.sources.files import ScannedFile, describe_files
from tokenshard.sources.order import Window

TooManyEpochs = Callable[[Entry, Phase, int | None], InputError]
"""Builds the error for a source that needs too many epochs.

Its arguments are the source's entry, the phase, and the tokens in one epoch if that is known.
"""


class SourceLane(Lane):
    """A source's training documents, epoch after epoch."""

    def __init__(
        self, blend: BlendSources, encoded: EncodedSources, entry: Entry, too_many: TooManyEpochs
    ) -> None:
        super().__init__(encoded, self._epochs())
        self._blend, self._entry, self._too_many = blend, entry, too_many
        self._max_epochs = blend.max_epochs(entry.source)
        self._files = blend.curated.files(entry)
        self._size = sum(file.listed.size for file in self._files)
        self._seen_docs = self._seen_size = 0
        self._epoch_tokens: int | None = None
        self.used: set[str] = set()
        """The files that were opened, by key."""
        self.pools: set[str] = set()
        self.phase = blend.phases[0]
        """The phase that is being mixed."""

    @property
    def epochs(self) -> float:
        """The epochs used so far, counted in documents. Unopened files are estimated by size."""
        if not self.docs:
            return 0
        return self.docs * self._seen_size / (self._seen_docs * self._size)

    def refill(self) -> None:
        if self.epochs >= self._max_epochs:
            raise self._too_many(self._entry, self.phase, self._epoch_tokens)
        super().refill()

    def check_epochs(self) -> None:
        if self.epochs > self._max_epochs:
            raise self._too_many(self._entry, self.phase, self._epoch_tokens)

    def _epochs(self) -> Iterator[Window]:
        blend, settings = self._blend, self._blend.settings
        for epoch in count():
            if isinstance(self._sources, PooledSources):
                for pool in pools_of(self._in_turn(epoch), settings, epoch):
                    self.pools.add(pool.key)
                    yield from self._sources.add(pool)
            else:
                for scanned, _ in self._in_turn(epoch):
                    yield from order.training_windows(
                        scanned, blend.held, settings.file_seed, epoch
                    )
            if not self.docs:
                raise order.nothing_left(self._entry, decontaminated=bool(settings.decontaminate))
            self._epoch_tokens = self._epoch_tokens or self.tokens

    def _in_turn(self, epoch: int) -> Iterator[order.Hold]:
        blend, settings = self._blend, self._blend.settings
        files = order.shuffled_files(self._files, settings.file_seed, epoch)
        for scanned in blend.cache.in_order(files, math.inf if settings.shuffle == "full" else 0):
            held = scanned.held_docs(blend.held)
            if epoch == 0:
                self.used.add(scanned.file.key)
                self._seen_size += scanned.file.listed.size
                self._seen_docs += scanned.scan.docs - held
            yield scanned, held


def _label(entries: list[Entry]) -> str:
    return " + ".join(entry.name for entry in entries)


def _slugs(entries: list[Entry]) -> dict[Source, str]:
    """Return a distinct name for each source that is safe to use in a file name."""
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
    """Works out which documents each shard of a blend holds.

    It asks for document lengths as it goes, and so encodes or requests whatever the estimates
    missed.
    """

    def __init__(
        self,
        blend: BlendSources,
        encoded: EncodedSources,
        format_: ShardFormat,
        shard_size: int,
        too_many: TooManyEpochs,
    ) -> None:
        self._blend, self._encoded = blend, encoded
        self._format, self._shard_size = format_, shard_size
        self._by_source = not format_.mixes_sources
        self._held_files: dict[tuple[str, Source], dict[ShardName, int]] = {}
        self._labels: dict[tuple[str, str], dict[str, str]] = {}
        """By phase and split, the name of the source of each file and pool."""
        self.shards: dict[ShardName, Mixture] = {}
        self.weights: dict[str, dict[str, list[tuple[float, ShardName]]]] = {}
        """Each shard's weight, by phase and split, for a trainer that does its own mixing."""
        self._lanes = {
            source: SourceLane(blend, encoded, entry, too_many)
            for source, entry in blend.trained_on.items()
        }
        self._used = {source: lane.used for source, lane in self._lanes.items()}
        held = {split: self._hold_out(split) for split in ("val", "test")}
        phases = [self._mix(phase) for phase in blend.phases]
        sources = [self._provenance(entry) for entry in blend.entries]
        self.summary: Json = {**held, "phases": phases, "sources": sources}

    @property
    def files(self) -> list[ScannedFile]:
        """The files that were opened."""
        return [self._encoded.files[key] for key in sorted(set().union(*self._used.values()))]

    def names(self, shard: ShardName) -> list[tuple[str, str]]:
        """Return the source and the file of each window of a shard, as the manifest names them."""
        return [
            (self.label(shard, window), self._encoded.files[window.file].file.listed.name)
            for window in self.shards[shard].windows
        ]

    def label(self, shard: ShardName, window: Window) -> str:
        """Return the name of the source to which a shard's window belongs."""
        if (part := (shard.phase, shard.split)) not in self._labels:
            blend = self._blend
            labels = {
                h.entry.source: h.entry.name for h in blend.held_out if h.split == shard.split
            }
            for phase in (phase for phase in blend.phases if phase.name == shard.phase):
                labels = {source: _label(phase.entries(source)) for source in phase.shares}
            self._labels[part] = {key: labels[s] for s in labels for key in self._used[s]}
            for source in labels if shard.phase else ():
                self._labels[part] |= dict.fromkeys(self._lanes[source].pools, labels[source])
        return self._labels[part][window.file]

    def _add(self, first: ShardName, mixtures: list[Mixture]) -> dict[ShardName, int]:
        """Number new shards, and return the tokens of each."""
        named = {first._replace(number=number): each for number, each in enumerate(mixtures)}
        self.shards |= named
        require_few_enough(len(self.shards), self._shard_size)
        return {name: mixture.tokens for name, mixture in named.items()}

    def _in_turn(
        self, first: ShardName, windows: list[Window], tokens: int
    ) -> dict[ShardName, int]:
        lanes, whole = [Lane(self._encoded, windows)], self._format.whole_documents
        return self._add(first, mix(lanes, [1], tokens, self._shard_size, whole).shards)

    def _hold_out(self, split: str) -> Json:
        helds = [held for held in self._blend.held_out if held.split == split]
        slugs = _slugs([held.entry for held in helds])
        everything: list[Window] = []
        sources: list[Json] = []
        first_shard = len(self.shards)
        for held in helds:
            source, windows = held.entry.source, self._held_windows(held)
            tokens = self._encoded.tokens(windows)
            docs = sum(window.end for window in windows)
            sources.append({"name": held.entry.name, "docs": docs, "tokens": tokens})
            if self._by_source:
                files = self._in_turn(ShardName(split, 0, source=slugs[source]), windows, tokens)
                self._held_files[split, source] = files
            else:
                everything += windows
        totals = {unit: sum(each[unit] for each in sources) for unit in ("docs", "tokens")}
        if everything:
            self._in_turn(ShardName(split, 0), everything, totals["tokens"])
        return self._listed("", split, first_shard) | totals | {"sources": sources}

    def _held_windows(self, held: HeldOut) -> list[Window]:
        windows = list(held.windows(self._blend.cache))
        if not windows and (where := held.entry.source.where):
            raise InputError(
                f"{held.entry.where}: where: {shortened(where, 200)!r} chooses no document.\n"
                "Check the condition. To lift one that the entry inherits, set `where` to null."
            )
        if not windows:
            raise InputError(f"{held.entry.where}: there are no documents.\nCheck the entry.")
        self._used.setdefault(held.entry.source, set()).update(window.file for window in windows)
        return windows

    def _listed(self, phase: str, split: str, first: int) -> Json:
        glob = Path("blends", self._blend.name, phase, self._format.glob(split))
        return {"glob": glob.as_posix(), "shards": len(self.shards) - first}

    def _mix(self, phase: Phase) -> Json:
        planned, first_shard = phase.shares, len(self.shards)
        lanes = [self._lanes[source] for source in planned]
        for lane in lanes:
            lane.phase = phase
        size = phase.tokens if self._by_source else self._shard_size
        weights = whole_weights([*planned.values()])
        mixed = mix(lanes, weights, phase.tokens, size, self._format.whole_documents)
        for lane in lanes:
            lane.check_epochs()
        if self._by_source:
            self._separate(phase, mixed)
        else:
            self._add(ShardName("train", 0, phase=phase.name), mixed.shards)
        total, sources = sum(mixed.tokens), []
        for source, docs, tokens in zip(planned, mixed.docs, mixed.tokens, strict=True):
            entries = phase.entries(source)
            sources.append(
                {
                    "name": _label(entries),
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
        if missed := [str(each["name"]) for each in sources if not each["docs"]]:
            console.warn(
                f"Phase {phase.name} of {self._blend.name} is too short to take any document from "
                f"{listed(missed, 5)}. Raise its `tokens`, or the weights in {phase.file.path}."
            )
        return {
            "name": phase.name,
            "blend_file": phase.file.path.name,
            **self._listed(phase.name, "train", first_shard),
            "docs": sum(mixed.docs),
            "tokens": total,
            "dropped_tokens": mixed.dropped_tokens,
            "sources": sources,
            "notes": phase.file.notes,
        }

    def _separate(self, phase: Phase, mixed: Mixed) -> None:
        planned, blend_file = phase.shares, phase.file
        slugs = _slugs([phase.entries(source)[0] for source in planned])
        files = dict(self._held_files)
        for source, run, tokens in zip(planned, mixed.shards[0].runs, mixed.tokens, strict=True):
            first = ShardName("train", 0, source=slugs[source], phase=phase.name)
            files["train", source] = self._in_turn(first, run, tokens)

        def weighted(split: str, parts: dict[Source, Fraction]) -> list[tuple[float, ShardName]]:
            return [
                (float(share * tokens / sum(files[split, source].values())), name)
                for source, share in parts.items()
                for name, tokens in files.get((split, source), {}).items()
            ]

        self.weights[phase.name] = {
            "train": weighted("train", planned),
            "valid": weighted("val", shares(blend_file.valid) or planned),
            "test": weighted("test", shares(blend_file.test)),
        }

    def _provenance(self, entry: Entry) -> Json:
        source, files = entry.source, self._blend.cache.files(entry)
        used = {
            each.file.listed.name: each
            for each in map(self._encoded.files.__getitem__, self._used[source])
        }
        first = files[0].listed
        return {
            "name": entry.name,
            **source.described(),
            "path": Path(source.path).name if first.local else source.path,
            "commit": first.hub_file and first.hub_file.repo.commit,
            "files_listed": len(files),
            **describe_files(sorted(used.items())),
        }
