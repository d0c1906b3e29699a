"""A blend: weighted sources, mixed in phases."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from tokenshard.config.blend import ADDED_KEYS
from tokenshard.config.curation import CURATION_KEYS
from tokenshard.documents import READER_VERSION
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.formats import FORMATS
from tokenshard.layout import folders
from tokenshard.layout.mixing import EncodedSources, MixedShard
from tokenshard.layout.pools import Pool, PooledSources
from tokenshard.layout.schedule import Schedule
from tokenshard.layout.spool import Spool
from tokenshard.shards.encoding import warn_of_dropped_bytes
from tokenshard.sources import order
from tokenshard.sources.blend import BlendSources, Phase
from tokenshard.sources.blend_file import Entry
from tokenshard.sources.cache import MOST_GROWTH
from tokenshard.sources.chunks import Chunk, Excerpt
from tokenshard.sources.curated import chosen_files
from tokenshard.sources.files import SourceFile
from tokenshard.sources.forecast import Forecast, demand, estimate
from tokenshard.sources.items import Items
from tokenshard.steps.dropped import CuratedSource
from tokenshard.steps.listing import ListSources
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.shard_set import Arrangement, Described, ShardSet
from tokenshard.steps.shuffling import add_shuffled, announce_full, pooled_sources
from tokenshard.steps.training import tokenizer_step

_LARGE_DOWNLOAD = 2**30
_MOST_COMPRESSION = 3
_CLEARLY_TOO_MANY = 1.5
"""An estimate of epochs stops a large download only if it is this far beyond the limit."""
_MARGIN = 1.02
"""Estimates are raised by this factor, since a shortfall makes the layout start again."""


class Blend(ShardSet):
    section, keeps_spool = "blends", True

    def __init__(self, build: Build, name: str) -> None:
        super().__init__(build, name)
        self.sources = build.get(BlendSources, name)
        self.settings = self.sources.settings
        self.format = FORMATS[self.settings.format]

    @cached_property
    def tokenizer(self) -> TokenizerStep:
        variant = self.build.variant(self.settings.tokenizer)
        if not (variant.settings.model or variant.settings.train_on):
            raise InputError(
                f"blends.{self.name}: {variant.name} would be trained on `docs`, which a blend "
                f"never reads.\nGive tokenizers.{variant.name} a `model`, or a `train_on`."
            )
        return tokenizer_step(self.build, variant.name)

    @cached_property
    def spool(self) -> Spool:
        """Blends with the same tokenizer share their encoded sources."""
        return self._spool(f"blends/{self.settings.tokenizer}", READER_VERSION)

    @property
    def _asked(self) -> tuple[bool | None, bool | None]:
        return self.settings.add_bos, self.settings.add_eos

    def guard(self, advice: str = "") -> None:
        """Report, before any job runs, the problems visible in the blend files and data folder."""
        phases, size = self.sources.phases, self.shard_size
        for file in {phase.file.path: phase.file for phase in phases}.values():
            file.warn()
        for name in {"val", "test"} & {
            phase.name for phase in phases if self.format.folder_per_split
        }:
            raise InputError(
                f"blends.{self.name}: in the format {self.format.name}, the folder {name} is for "
                "held-out shards, so no phase can have that name.\nRename the phase."
            )
        folders.require_few_enough(sum(-(-phase.tokens // size) for phase in phases), size)
        for entry in [*self.sources.entries, *self.sources.curated.item_entries]:
            self.cache.local_state(entry)
        super().guard(advice)

    def inputs(self) -> list[ListSources]:
        return self.build.get(ListSources, self.section, self.name).if_needed

    def identity(self) -> object:
        """Settings that the sources inherit are left out, as each source's identity has them."""
        return (
            READER_VERSION,
            self.settings.model_dump(
                exclude={"format", "text_separator", "shuffle", *ADDED_KEYS, *CURATION_KEYS}
            ),
            self.build.settings.on_bad_doc,
            [phase.file.digest for phase in self.sources.phases],
            [(e.source.identity(), self.cache.local_state(e)) for e in self.sources.entries],
            [listing.result.pins for listing in self.inputs()],
            *self.sources.curated.identity(),
            *self.settings.shuffling().items(),
        )

    def provenance(self) -> object:
        return self.settings.curation() or None

    def files(self) -> list[SourceFile]:
        return [file for entry in self.sources.entries for file in self.cache.files(entry)]

    def text_bytes(self) -> float:
        wanted = folders.TEXT_BYTES_PER_TOKEN * sum(phase.tokens for phase in self.sources.phases)
        if not (self.settings.is_pooled and all(listing.done for listing in self.inputs())):
            return wanted
        beyond = sum if self.settings.shuffle == "full" else max
        sources = map(self.cache.files, self.sources.trained_on.values())
        return wanted + _MOST_COMPRESSION * sum(beyond([f.listed.size for f in s]) for s in sources)

    def _forecast(self) -> Forecast:
        skimmed = {held.entry.source: held.docs or 0 for held in self.sources.held_out}
        settings, tokenizer = self.settings, self.spool.tokenizer.loaded
        supplies = {
            source: estimate(
                self.sources.curated.files(entry), settings, skimmed.get(source, 0), tokenizer
            )
            for source, entry in self.sources.trained_on.items()
        }
        for supply in supplies.values():
            supply.allow_for_curation(self.cache)
        return Forecast(self.sources.phases, supplies)

    def _too_many_epochs(self, entry: Entry, phase: Phase, epoch_tokens: int | None) -> InputError:
        forecast = self._forecast()
        supply = forecast.supplies[entry.source]
        if epoch_tokens:
            supply.held_tokens += supply.tokens - epoch_tokens
        fault = forecast.too_many_epochs(entry.source, self.sources.max_epochs(entry.source), phase)
        plan = "\n".join(forecast.lines()).rstrip()
        return InputError(f"{fault} The plan of blends.{self.name}:\n\n{plan}")

    def expected_chunks(self) -> Iterator[Chunk]:
        sources, cache, seed = self.sources, self.cache, self.settings.file_seed
        sources.check_distinct(warn=False)
        first = [f for held in sources.held_out for f in cache.files(held.entry)[: held.docs and 1]]
        # Reading one file of each source gives an estimate based on real data.
        for entry in sources.trained_on.values():
            first.append(order.shuffled_files(cache.files(entry), seed, 0)[0])
        cache.require(first)
        windows = [window for held in sources.held_out for window in held.windows(cache)]
        curated = map(sources.curated.files, sources.trained_on.values())
        cache.require(order.shuffled_files(files, seed, 0)[0] for files in curated)

        forecast = self._forecast()
        size = sum(
            f.listed.size for source in forecast.supplies for f in forecast.downloads(source)
        )
        for source, entry in sources.trained_on.items():
            too_many = forecast.epochs(source) > _CLEARLY_TOO_MANY * sources.max_epochs(source)
            judged = forecast.supplies[source].judged
            if too_many and size > _LARGE_DOWNLOAD and (judged is None or judged >= MOST_GROWTH):
                phase = forecast.first_beyond(source, sources.max_epochs(source))
                raise self._too_many_epochs(entry, phase, None)
        wanted = [
            (s, _MARGIN * demand(sources.phases, key)) for key, s in forecast.supplies.items()
        ]
        files = [file for supply, tokens in wanted for file in supply.files_in_reach(tokens)]
        unjudged = any(file.curator and not cache.is_ready(file) for file in files)
        if self.settings.shuffle == "full":
            announce_full(self.name, files)
        cache.require(files)
        if unjudged:  # Estimate again, now that more is known about what curation keeps.
            yield from self.expected_chunks()
            return
        sources.check_distinct(warn=True)
        for supply, tokens in wanted:
            for scanned in map(cache.get, supply.files_for(tokens)):
                file_tokens = supply.tokens_per_byte * scanned.file.listed.size
                file_tokens *= (scanned.scan.text_bytes + 1) / (
                    scanned.original.scan.text_bytes + 1
                )
                for window in order.training_windows(scanned, sources.held, 0, 0):
                    windows += [window] if tokens > 0 or self.settings.is_pooled else []
                    tokens -= file_tokens * window.end / scanned.scan.docs
        for window in windows:
            excerpts = cache.scanned[window.file].excerpts(window.first, window.stop)
            yield from (excerpt.chunk for excerpt in excerpts)

    def arrange(self, threads: int) -> Arrangement:
        if not self.settings.is_pooled:
            return self._arrange(EncodedSources(self.cache.scanned, self.spool, threads))
        with pooled_sources(self, threads) as sources:
            return self._arrange(sources)

    def _arrange(self, encoded: EncodedSources) -> Arrangement:
        schedule = Schedule(
            self.sources, encoded, self.format, self.shard_size, self._too_many_epochs
        )
        warn_of_dropped_bytes(sum(encoded.dropped_bytes.values()), self.folder)
        files = [scanned.file for scanned in schedule.files]
        arranged = Arrangement({}, schedule.weights, schedule.summary, files)
        pools = encoded.pools if isinstance(encoded, PooledSources) else {}
        arranged.reach.update(self._reach(schedule, pools))
        pooled = {name: each for name, each in schedule.shards.items() if pools and name.phase}
        made_with = self.tokenizer.content, self.format.name
        for name, mixture in (each for each in schedule.shards.items() if each[0] not in pooled):
            key = fingerprint(made_with, mixture.content(encoded.files))
            excerpts = list(map(encoded.excerpts, mixture.windows))
            fields = self.plan_fields(name, key, mixture.tokens, schedule.names(name))
            arranged.shards[name] = MixedShard(**fields, mixture=mixture, excerpts=excerpts)
        if isinstance(encoded, PooledSources):
            add_shuffled(arranged, self, encoded, pooled, schedule.label)
        return arranged

    def _reach(self, schedule: Schedule, pools: Mapping[str, Pool]) -> dict[str, int]:
        reach = {each.file.key: each.held_docs({}) for each in schedule.files if each.file.curator}
        windows = (w for mixture in schedule.shards.values() for w in mixture.windows)
        held = [(scanned.file.key, docs) for scanned, docs in self.sources.curated.holds]
        whole = [(s.file.key, s.scan.docs) for pool in pools.values() for s, _ in pool.files]
        for key, docs in [
            *held,
            *whole,
            *((w.file, w.stop) for w in windows if w.file not in pools),
        ]:
            if self.cache.scanned[key].file.curator:
                reach[key] = max(reach.get(key, 0), docs)
        return reach

    @property
    def items(self) -> Items | None:
        return self.sources.curated.items

    def curated_sources(self) -> list[CuratedSource]:
        sources, found = self.sources, dict[str, CuratedSource]()
        for entry in sources.entries:
            trained_on, settings = entry.source in sources.trained_on, entry.source.options()
            if sources.curated.drops(entry) if trained_on else entry.source.where:
                files = chosen_files(self.cache, entry) if entry.source.where else []
                files += sources.curated.files(entry) if trained_on else []
                name = entry.name if entry.name not in found else f"{entry.name} ({len(found) + 1})"
                keys = {key: value for key, value in settings.items() if key in CURATION_KEYS}
                found[name] = CuratedSource(name, keys, files)
        return list(found.values())

    def validation(self) -> dict[str, list[Excerpt]]:
        found: dict[str, list[Excerpt]] = {}
        for name, excerpts in self.sources.validation():
            found[name if name not in found else f"{name} ({len(found) + 1})"] = excerpts
        return found

    def describe(self, summary: Json, contents: Json) -> Described:
        tokenizer = self.tokenizer.result
        entry = {
            "name": self.name,
            "path": self.build.ledger.name(self.folder),
            **{f"tokenizer_{key}": tokenizer[key] for key in ("name", "kind", "sha256")},
            **{key: tokenizer[key] for key in ("vocab_size", "bos_id", "eos_id")},
            "settings": self.build.settings.model_dump(include={"shard_size"})
            | {"format": self.format.name}
            | self.settings.model_dump(include={"val_docs", "max_epochs"})
            | {"seed": self.settings.seed, **self.settings.shuffling()}
            | self.added
            | self.settings.curation(),
            **summary,
            **contents,
        }
        phases = ", ".join(f"{p['tokens']:,} tokens in {p['name']}" for p in summary["phases"])
        sentence = f"{phases}, and {summary['val']['tokens']:,} for validation"
        return Described({"tokenizers": [tokenizer], "blends": [entry]}, sentence)
