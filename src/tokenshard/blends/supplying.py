"""The steps that fetch and encode a blend's sources ahead of mixing.

Sources are fetched, surveyed and encoded whenever they are first asked for. `MixBlend` alone
decides what the shards hold; these steps only do its heavy work early, side by side, by estimate.
So a wrong estimate costs time and never changes a byte.
"""

from collections.abc import Iterator

from tokenshard import console, hub
from tokenshard.blends import order
from tokenshard.blends.blend import Blend
from tokenshard.blends.forecast import Forecast, Supply, demand, estimate
from tokenshard.blends.order import Window
from tokenshard.blends.recipe import Entry
from tokenshard.config import environment
from tokenshard.errors import InputError
from tokenshard.parallel import ordered_map
from tokenshard.pipeline.dataset import in_ranges
from tokenshard.pipeline.encoding import EncodeChunks
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.shards.spool import Chunk, Spool
from tokenshard.units import format_size

_DOWNLOADS_AT_ONCE = 4
_LARGE_DOWNLOAD = 2**30
_CLEARLY_TOO_MANY = 1.5
"""An estimate of epochs stops a large download only if it is this far beyond the limit."""


class BlendStep(Step):
    def __init__(self, build: Build, blend: str, *names: str) -> None:
        super().__init__(build, blend, *names)
        self.blend = build.get(Blend, blend)

    def chosen_threads(self) -> int | None:
        return environment.encoder_threads(self.blend.tokenizer.result["kind"])

    def forecast(self) -> Forecast:
        blend, tokenizer = self.blend, self.blend.tokenizer.load()
        skimmed = {held.entry.source: held.docs or 0 for held in blend.held_out}
        supplies = {
            source: estimate(
                blend.stock, entry, blend.settings.seed, skimmed.get(source, 0), tokenizer
            )
            for source, entry in blend.sources.items()
        }
        return Forecast(blend.phases, blend.stock, supplies)

    def too_many_epochs(self, entry: Entry, epoch_tokens: int | None) -> InputError:
        forecast, limit = self.forecast(), self.blend.settings.max_epochs
        supply = forecast.supplies[entry.source]
        if epoch_tokens:
            supply.held_tokens += supply.tokens - epoch_tokens
        return InputError(
            f"{entry.where}: blends.{self.blend.name} needs about "
            f"{forecast.epochs(entry.source):,.3g} epochs of this source, and max_epochs is "
            f"{limit:g}.\nLower its weight or the tokens, or raise max_epochs. The plan:\n\n"
            + "\n".join(forecast.lines()).rstrip()
        )


class FetchSources(BlendStep):
    """Pins each remote source's list of files, and downloads those expected to be needed."""

    rule = "fetch_sources"

    def identity(self) -> object:
        return self.blend.key

    def needs(self) -> list[Step]:
        return [self.blend.tokenizer]

    def stands(self, result: Json) -> bool:
        stock = self.blend.stock
        kept = all((stock.folder / name).exists() for name in result["fetched"])
        return kept and result["listings"] == stock.pins(self.blend.entries)

    def run(self, threads: int) -> Json:
        blend, stock = self.blend, self.blend.stock
        stock.threads = threads
        for entry in blend.entries:  # Every fault of an entry, before any download.
            stock.files(entry)
        blend.check_distinct(warn=False)
        for held in blend.held_out:
            if not stock.files(held.entry)[0].local:
                list(held.windows(stock))
        for entry in blend.sources.values():  # One file each, for a true estimate.
            if not any(map(stock.has, stock.files(entry))):
                stock.fetch(
                    entry, order.shuffled_files(stock.files(entry), blend.settings.seed, 0)[0]
                )

        forecast = self.forecast()
        wanted = {
            stock.path(file): (entry, file)
            for source, entry in blend.sources.items()
            for file in forecast.downloads(source)
        }
        size = sum(file.size for _, file in wanted.values())
        for source, entry in blend.sources.items():
            too_many = forecast.epochs(source) > _CLEARLY_TOO_MANY * blend.settings.max_epochs
            if too_many and size > _LARGE_DOWNLOAD:
                raise self.too_many_epochs(entry, None)
        if wanted:
            hub.require_space(stock.folder, size)
            console.say(f"{blend.folder}: fetching {len(wanted):,} files, {format_size(size)}.")
        progress = console.Progress(f"Fetching the sources of {blend.name}", size)
        for path in ordered_map(lambda job: stock.fetch(*job), wanted.values(), _DOWNLOADS_AT_ONCE):
            progress.advance(wanted[path][1].size)
        remote = (f for entry in blend.entries for f in stock.files(entry) if not f.local)
        here = (stock.path(file).relative_to(stock.folder) for file in filter(stock.has, remote))
        return {"listings": stock.pins(blend.entries), "fetched": sorted(map(str, here))}


class PlanBlend(BlendStep):
    """Surveys the files that are at hand, and lists what to encode. It needs no network."""

    rule = "plan_blend"

    @property
    def _fetch(self) -> list[Step]:
        return [self.build.get(FetchSources, self.name)] if self.blend.needs_downloads else []

    def identity(self) -> object:
        return self.blend.key, [step.result for step in self._fetch]

    def needs(self) -> list[Step]:
        return [self.blend.tokenizer, *self._fetch]

    def stands(self, result: Json) -> bool:
        return all(map(self.blend.stock.knows, result["files"]))

    def memory(self) -> int:
        return 2 * 2**30

    def seconds(self) -> float:
        stock = self.blend.stock
        files = (file for entry in self.blend.entries for file in stock.files(entry))
        sizes = sorted(file.size for file in files if stock.has(file))
        expected = 5 * sum(phase.tokens for phase in self.blend.phases)
        return min(sum(sizes), expected + sum(sizes[-2 * len(self.blend.entries) :])) / 10e6

    def run(self, threads: int) -> Json:
        blend, stock = self.blend, self.blend.stock
        stock.threads = threads
        blend.check_distinct(warn=True)
        windows = [window for held in blend.held_out for window in held.windows(stock)]
        for source, supply in self.forecast().supplies.items():
            windows += self._expected(blend.sources[source], supply)
        files = {
            chunk: window.file
            for window in windows
            for chunk, _, _ in stock.load(window.file).chunks(window.first, window.stop)
        }
        unique = {chunk.name: chunk for chunk in files if not blend.shelf.spool.has(chunk)}
        size = sum(chunk.text_bytes for chunk in unique.values())
        ranges = in_ranges(self.build, unique.values(), size)
        return {
            "files": sorted(set(files.values())),
            "ranges": [[(files[chunk], chunk.span.start) for chunk in run] for run in ranges],
        }

    def _expected(self, entry: Entry, supply: Supply) -> Iterator[Window]:
        blend, tokens = self.blend, demand(self.blend.phases, entry.source)
        for file in supply.files:
            if tokens <= 0 or not blend.stock.has(file):
                return
            stocked = blend.stock.get(entry, file)
            for window in order.training_windows(stocked, blend.held, 0, 0):
                if tokens > 0:
                    yield window
                tokens -= supply.tokens_per_byte * file.size * window.end / stocked.survey.docs


class EncodeSources(BlendStep, EncodeChunks):
    rule = "encode_sources"

    @property
    def spool(self) -> Spool:
        return self.blend.shelf.spool

    @property
    def chunks(self) -> list[Chunk]:
        [plan] = self.needs()
        return [
            chunk
            for file, start in plan.result["ranges"][int(self.name.rpartition("/")[2])]
            for chunk, _, _ in self.blend.stock.load(file).chunks()
            if chunk.span.start == start
        ]

    def needs(self) -> list[Step]:
        return [self.build.get(PlanBlend, self.blend.name)]
