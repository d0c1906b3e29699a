"""What `tokenshard plan` prints. It downloads no documents, and writes nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenshard.blends.blend import Blend, HeldOut, Phase, recipe_of
from tokenshard.blends.forecast import Forecast, estimate
from tokenshard.blends.recipe import Entry, Source
from tokenshard.blends.stock import Stock
from tokenshard.documents import DocumentFile
from tokenshard.errors import InputError
from tokenshard.hub import UnreachableError
from tokenshard.pipeline.steps import Build, Pending
from tokenshard.pipeline.targets import names_in
from tokenshard.tokenizers import Tokenizer, load_tokenizer
from tokenshard.units import format_size

_USUAL_VOCABULARY = 32_768


class Plan:
    """Of a blend in the config, or of a lone blend file and a budget, which may be 0."""

    def __init__(self, build: Build, blend: str, tokens: int = 0) -> None:
        self.faults: list[str] = []
        """What would stop a build."""
        self._unreachable: dict[str, str] = {}
        self._stock: Stock = build.get(Stock)
        self._phases: Sequence[Phase]
        self._held_out: Sequence[HeldOut] = ()
        self._tokenizer: Tokenizer | int = _USUAL_VOCABULARY
        self._seed, self._max_epochs = 0, float("inf")
        self._blend: Blend | None = None

        target = names_in(build, blend)
        name = target[1] if len(target) == 2 and target[0] == "blends" else blend
        is_file = Path(blend).is_file() or blend.lower().endswith(".json")
        if name not in build.settings.blends and is_file:
            self._phases = [Phase(Path(blend).stem, recipe_of(build, blend), tokens)]
        elif tokens:
            raise InputError(f"--tokens is for a blend file.\nSet blends.{name}'s in the config.")
        else:
            self._configure(build.get(Blend, name))
        for recipe in {phase.recipe.path: phase.recipe for phase in self._phases}.values():
            recipe.warn()

    def _configure(self, blend: Blend) -> None:
        self._blend, self._phases, self._held_out = blend, blend.phases, blend.held_out
        self._seed, self._max_epochs = blend.settings.seed, blend.settings.max_epochs
        step = blend.tokenizer
        settings = step.variant.settings
        try:
            self._tokenizer = step.load()
        except (Pending, InputError):
            self._tokenizer = settings.vocab_size or _USUAL_VOCABULARY
            if settings.model and (settings.model == "byte260" or Path(settings.model).exists()):
                self._tokenizer = load_tokenizer(settings.model)

    def lines(self) -> Iterator[str]:
        forecast = Forecast(self._phases, self._stock, {})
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
        downloads: set[DocumentFile] = set()
        for held in self._held_out:
            files = self._files(held.entry)[: held.docs and 1]
            forecast.held_files.setdefault(held.entry.source, []).extend(files)
            downloads |= {file for file in files if not self._stock.has(file)}
        downloads = downloads.union(*map(forecast.downloads, forecast.supplies))

        yield from forecast.lines()
        if self._phases[0].tokens:
            yield "Epochs add up from phase to phase."
            size = format_size(sum(file.size for file in downloads))
            unknown = ", and the sources marked ?" if len(forecast.supplies) < len(entries) else ""
            yield f"Still to download, with validation: {size}{unknown}."
        else:
            yield "Add --tokens for each source's tokens, epochs and download."
        if not all(supply.sampled for supply in forecast.supplies.values()):
            yield "~ marks a rule of thumb, where the tokenizer or the files are not here yet."
        for cause in self._unreachable.values():
            yield f"? marks a source that could not be listed: {cause}"

    def _estimate(self, forecast: Forecast, entry: Entry, val_docs: int) -> None:
        source: Source = entry.source
        try:
            supply = estimate(self._stock, entry, self._seed, val_docs, self._tokenizer, pin=False)
        except InputError as error:
            self.faults.append(str(error))
            return
        forecast.supplies[source] = supply
        if forecast.epochs(source) > self._max_epochs:
            self.faults.append(
                f"{entry.where}: about {forecast.epochs(source):,.3g} epochs are needed, and "
                f"max_epochs is {self._max_epochs:g}.\n"
                "Lower its weight, the tokens or val_docs, or raise max_epochs."
            )

    def _files(self, entry: Entry) -> list[DocumentFile]:
        """None if it cannot be listed. A service that does not answer is asked only once."""
        service = entry.source.path.partition("://")[0]
        if service in self._unreachable and not self._stock.is_listed(entry):
            return []
        try:
            return self._stock.files(entry, pin=False)
        except UnreachableError as error:
            self._unreachable[service] = str(error).removeprefix(f"{entry.where}: ").split("\n")[0]
        except InputError as error:
            self.faults += [str(error)] * (str(error) not in self.faults)
        return []
