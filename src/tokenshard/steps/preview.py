"""What `tokenshard plan` prints. It downloads no documents, and writes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tokenshard.config.blend import MAX_EPOCHS
from tokenshard.config.settings import Settings
from tokenshard.config.shuffle import SHUFFLE_KEYS, ShuffleSettings
from tokenshard.engine.steps import Build, Pending
from tokenshard.engine.tasks import Request
from tokenshard.errors import InputError
from tokenshard.hub import UnreachableError
from tokenshard.sources import order
from tokenshard.sources.blend import BlendSources, HeldOut, Phase, blend_file_at, max_epochs
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.curated import judged_share, sampled_share
from tokenshard.sources.files import SourceFile
from tokenshard.sources.forecast import Forecast, Supply, estimate
from tokenshard.steps.blend import Blend
from tokenshard.steps.listing import docs_entry
from tokenshard.steps.shuffling import cost_of_full
from tokenshard.tokenizers import Tokenizer, load_tokenizer
from tokenshard.units import format_size, plural

_USUAL_VOCABULARY = 32_768
_WITHIN_SOURCES = "`dedup` works within each source, and finds no copies across sources."


def _as_in_a_blend(settings: Settings) -> ShuffleSettings:
    """Return the shuffle settings that a blend inherits if it sets none of its own."""
    inherited = settings.model_dump(include=SHUFFLE_KEYS, exclude_unset=True)
    return ShuffleSettings.model_validate({"shuffle": "window"} | inherited)


def corpus_lines(build: Build) -> Iterator[str]:
    """Say how much of the corpus a dataset takes, from the listing of its files alone."""
    settings, location = build.settings, build.settings.docs
    if location is None:
        yield "The published documents are one file, which is downloaded whole."
        return
    files = build.get(SourceCache).files(build.get(docs_entry), pin=False)
    if settings.shuffle == "full":
        yield cost_of_full(files)
        return
    size = format_size(sum(file.listed.size for file in files if not file.at_hand))
    turn = "in a seeded order" if settings.shuffle == "file" else "by name"
    yield f"{location}: {plural(len(files), 'file')}, taken {turn} as far as any cap."
    yield f"Still to download: at most {size}."


class Preview:
    """The estimate for a blend in the config, or for a lone blend file and a budget."""

    def __init__(self, build: Build, blend: str, tokens: int = 0) -> None:
        self.faults: list[str] = []
        """The errors that would stop a build."""
        self._notes: list[str] = []
        self._unreachable: dict[str, str] = {}
        self._cache = build.get(SourceCache)
        self._phases: Sequence[Phase]
        self._held_out: Sequence[HeldOut] = ()
        self._tokenizer: Tokenizer | int = _USUAL_VOCABULARY
        self._order, self._max_epochs = _as_in_a_blend(build.settings), float("inf")
        self._blend: BlendSources | None = None

        is_file = Path(blend).is_file() or blend.lower().endswith(".json")
        if blend not in build.settings.blends and is_file:
            file = blend_file_at(build, blend).inheriting(build.settings)
            self._phases = [Phase(Path(blend).stem, file, tokens)]
        elif tokens:
            raise InputError(f"--tokens is for a blend file.\nSet blends.{blend}'s in the config.")
        else:
            self._configure(build.get(Blend, blend))
        for file in {phase.file.path: phase.file for phase in self._phases}.values():
            file.warn()

    def _configure(self, blend: Blend) -> None:
        self._blend = blend.sources
        self._phases, self._held_out = blend.sources.phases, blend.sources.held_out
        self._order, self._max_epochs = blend.settings, blend.settings.max_epochs
        step = blend.tokenizer
        settings = step.variant.settings
        try:
            self._tokenizer = step.saved.loaded
        except (Pending, InputError):
            self._tokenizer = settings.vocab_size or _USUAL_VOCABULARY
            if settings.model and (settings.model == "byte260" or Path(settings.model).exists()):
                self._tokenizer = load_tokenizer(settings.model)

    def lines(self) -> Iterator[str]:
        forecast = Forecast(self._phases, {})
        skimmed = {held.entry.source: held.docs or 0 for held in self._held_out}
        entries = {s: phase.entries(s)[0] for phase in self._phases[::-1] for s in phase.shares}
        for source, entry in entries.items():
            if self._files(entry):
                self._estimate(forecast, entry, skimmed.get(source, 0))
        if self._blend and len(forecast.supplies) == len(entries):
            try:
                self._blend.check_distinct(warn=True)
            except InputError as error:
                self.faults.append(str(error))
        downloads: set[SourceFile] = set()
        for held in self._held_out:
            files = self._files(held.entry)[: held.docs and 1]
            forecast.held_files.setdefault(held.entry.source, []).extend(files)
            downloads |= {file for file in files if not file.at_hand}
        downloads = downloads.union(*map(forecast.downloads, forecast.supplies))

        if self._order.shuffle == "full" and forecast.supplies:
            yield cost_of_full([f for supply in forecast.supplies.values() for f in supply.files])
            yield ""
        yield from forecast.lines()
        if self._phases[0].tokens:
            yield "Epochs add up from phase to phase."
            size = format_size(sum(file.listed.size for file in downloads))
            unknown = ", and the sources marked ?" if len(forecast.supplies) < len(entries) else ""
            yield f"Still to download, with validation: {size}{unknown}."
        else:
            yield "Add --tokens for each source's tokens, epochs and download."
        yield from self._notes
        if not all(supply.sampled for supply in forecast.supplies.values()):
            yield "~ marks a rule of thumb, where the tokenizer or the files are not here yet."
        for cause in self._unreachable.values():
            yield f"? marks a source that could not be listed: {cause}"

    def _estimate(self, forecast: Forecast, entry: Entry, val_docs: int) -> None:
        source: Source = entry.source
        try:
            supply = estimate(self._files(entry), self._order, val_docs, self._tokenizer)
            self._allow_for_curation(supply, entry)
        except InputError as error:
            self.faults.append(str(error))
            return
        forecast.supplies[source] = supply
        most = max_epochs(self._phases, source, self._max_epochs)
        usual = max_epochs(self._phases, source, MAX_EPOCHS)
        if forecast.epochs(source) > most:
            phase = forecast.first_beyond(source, most)
            self.faults.append(forecast.too_many_epochs(source, most, phase))
        elif not self._blend and forecast.epochs(source) > usual:
            self._notes.append(
                f"{entry.name} needs more than {MAX_EPOCHS:g} epochs, so a blend of this file "
                "must raise max_epochs."
            )

    def _allow_for_curation(self, supply: Supply, entry: Entry) -> None:
        """Estimate the share of a source's text that curation keeps.

        Use the files that a build has already judged or, if there are none, apply `where` to a
        sample.
        """
        blend, source = self._blend, entry.source
        if not (blend.curated.drops(entry) if blend else source != source.uncurated):
            return
        judged, how = 0, ""
        if blend and all(map(self._cache.is_listed, [*blend.entries, *blend.curated.item_entries])):
            with suppress(Request):
                files = order.shuffled_files(blend.curated.files(entry), self._order.file_seed, 0)
                judged, supply.kept = judged_share(self._cache, files)
        if judged:
            how = f"curation keeps {supply.kept:.1%} of the text in {plural(judged, 'file')}"
        elif source.where and (share := sampled_share(supply.files, source.where)):
            supply.kept, how = share, f"`where` chooses {share:.1%} of a sample's text"
        copies = source.dedup != "none" or (blend and blend.curated.items)
        if not judged and (copies or not how):
            supply.sampled = False
            how = f"{how}; what else" if how else "what"
            how += " curation drops is not known yet, so more may be needed"
        self._notes.append(f"{entry.name}: {how}.")
        if source.dedup != "none" and _WITHIN_SOURCES not in self._notes:
            self._notes.insert(0, _WITHIN_SOURCES)

    def _files(self, entry: Entry) -> list[SourceFile]:
        """Return an entry's files, or [] if it cannot be listed.

        A service that does not answer is asked only once.
        """
        service = entry.source.path.partition("://")[0]
        if service in self._unreachable and not self._cache.is_listed(entry):
            return []
        try:
            return self._cache.files(entry, pin=False)
        except UnreachableError as error:
            self._unreachable[service] = str(error).removeprefix(f"{entry.where}: ").split("\n")[0]
        except InputError as error:
            self.faults += [str(error)] * (str(error) not in self.faults)
        return []
