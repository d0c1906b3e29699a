"""What `tokenshard plan` prints. It downloads no documents, and writes nothing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from tokenshard.config.blend import MAX_EPOCHS
from tokenshard.curation.marks import Criteria
from tokenshard.documents import Documents, Part
from tokenshard.documents.base import BLOCK_BYTES
from tokenshard.documents.names import listed
from tokenshard.engine.steps import Build, Pending
from tokenshard.engine.tasks import Request
from tokenshard.errors import InputError, naming
from tokenshard.hub import UnreachableError
from tokenshard.ops import with_fields
from tokenshard.recipes.blend import lone_phase
from tokenshard.recipes.corpus import corpus_entry, corpus_recipe
from tokenshard.recipes.recipe import HeldOut, Order, Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources import checks, groups
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.files import SourceFile, stored_bytes
from tokenshard.sources.forecast import Forecast, Supply, cost_of_full, estimate
from tokenshard.sources.streams import TrainingText
from tokenshard.sources.views import views_of
from tokenshard.steps.blend import Blend
from tokenshard.steps.dataset import Dataset
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.shard_set import ShardSet
from tokenshard.tokenizers import Tokenizer, load_tokenizer
from tokenshard.units import format_size, plural

_USUAL_VOCABULARY = 32_768
_SAMPLE_BYTES = 16 * 2**20
_WITHIN_SOURCES = "`dedup` finds no copies across sources with other files; `dedup_against` does."


class Preview:
    """The estimate for a recipe."""

    def __init__(self, build: Build, recipe: Recipe, shards: ShardSet | None = None) -> None:
        self.faults: list[str] = []
        """The errors that would stop a build."""
        self._notes: list[str] = []
        self._unreachable: dict[str, str] = {}
        self._cache, self._recipe = build.get(SourceCache), recipe
        self._tokenizer = _tokenizer_of(shards.tokenizer) if shards else _USUAL_VOCABULARY
        self._context = None
        if shards and not isinstance(self._tokenizer, int):
            self._context = shards.context(self._tokenizer)

    @classmethod
    def of_dataset(cls, build: Build, name: str) -> "Preview":
        dataset = build.get(Dataset, name)
        try:
            recipe = dataset.recipe
        except Pending:
            recipe = corpus_recipe(build.settings, corpus_entry(build.settings))
        return cls(build, recipe, dataset)

    @classmethod
    def of_blend(cls, build: Build, name: str, tokens: int = 0) -> "Preview":
        """Preview a blend in the config, or a lone blend file with a budget."""
        settings = build.settings
        if name not in settings.blends and (Path(name).is_file() or name.lower().endswith(".json")):
            order = Order(settings.shuffle or "window", settings.seed)
            return cls(
                build, Recipe((lone_phase(settings, name, tokens),), order, max_epochs=math.inf)
            )
        if tokens:
            raise InputError(f"--tokens is for a blend file.\nSet blends.{name}'s in the config.")
        blend = build.get(Blend, name)
        return cls(build, blend.recipe, blend)

    def lines(self) -> Iterator[str]:
        recipe, forecast = self._recipe, Forecast(self._recipe)
        known = self._known_shares()
        for entry in recipe.trained_on.values():
            if files := self._files(entry):
                self._estimate(forecast, entry, files, known.get(entry))
        forecast.views = views_of((s, supply.files) for s, supply in forecast.supplies.items())
        for source in forecast.supplies:
            self._check_epochs(forecast, recipe.trained_on[source])
        if is_complete := len(forecast.supplies) == len(recipe.trained_on):
            try:
                checks.check_sources(self._cache, recipe)
            except InputError as error:
                self._fail(str(error))
        for held in (held for phase in recipe.phases for held in phase.held_out):
            forecast.held_files.setdefault(held.entry.source, []).extend(self._held_files(held))
        downloads = {f for files in forecast.held_files.values() for f in files if not f.at_hand}
        downloads = downloads.union(*map(forecast.downloads, forecast.supplies))
        downloads |= self._against_downloads()
        self._note_views(forecast)

        if recipe.order.shuffle == "full" and forecast.supplies:
            yield cost_of_full([f for supply in forecast.supplies.values() for f in supply.files])
            yield ""
        yield from forecast.lines()
        if recipe.phases[0].tokens == 0:
            yield "Add --tokens for each source's tokens, epochs and download."
        else:
            yield from ["Epochs add up from phase to phase."] * (len(recipe.phases) > 1)
            unknown = "" if is_complete else ", and the sources marked ?"
            size = format_size(stored_bytes(downloads))
            yield f"Still to download, with validation: {size}{unknown}."
        yield from self._notes
        if not all(supply.sampled for supply in forecast.supplies.values()):
            yield "~ marks a rule of thumb, where the tokenizer or the files are not here yet."
        for cause in self._unreachable.values():
            yield f"? marks a source that could not be listed: {cause}"

    def _against_downloads(self) -> set[SourceFile]:
        """Return what `dedup_against` must download, and note it for each source."""
        downloads = set[SourceFile]()
        for source, entry in self._recipe.trained_on.items():
            files = {file for other in source.against for file in self._files(other)}
            downloads |= (absent := {file for file in files if not file.at_hand})
            if files:
                self._notes.append(
                    f"{entry.name}: `dedup_against` reads all of {plural(len(files), 'file')}, "
                    f"with {format_size(stored_bytes(absent))} still to download."
                )
        return downloads

    def _note_views(self, forecast: Forecast) -> None:
        for each in dict.fromkeys(forecast.views.values()):
            if len(names := [self._recipe.trained_on[source].name for source in each.sources]) > 1:
                self._notes.append(
                    f"{listed(names, 5)} are views of the same files. If two filtered ones share "
                    "documents, they use more epochs than is shown."
                )

    def _fail(self, fault: str) -> None:
        self.faults += [fault] * (fault not in self.faults)

    def _held_files(self, held: HeldOut) -> list[SourceFile]:
        if not (files := self._files(held.entry)) or held.rule == "all":
            return files
        if held.rule == "default" and self._cache.has_split(held.entry, "validation"):
            return self._files(held.entry.changed(splits=("validation",)))
        return files[:1] if held.rule == "leading" else groups.sampling_batches(files)[0]

    def _known_shares(self) -> dict[Entry, tuple[int, float]]:
        """Return how many files of each source a build has curated, and the share that it kept."""
        found: dict[Entry, tuple[int, float]] = {}
        if not all(map(self._cache.is_listed, self._recipe.all_entries)):
            return found
        with suppress(Request, InputError):
            text = TrainingText(self._cache, self._recipe)
            for phase in self._recipe.phases:
                text.begin(phase)
                for stream in (text.streams[source] for source in phase.sources):
                    with suppress(Request):
                        next(stream.groups, None)
                    if size := sum(c.size for scanned in stream.opened for c in scanned.chunks):
                        found[stream.entry] = len(stream.opened), stream.opened_size / size
        return found

    def _estimate(
        self,
        forecast: Forecast,
        entry: Entry,
        files: list[SourceFile],
        known: tuple[int, float] | None,
    ) -> None:
        source, recipe = entry.source, self._recipe
        try:
            held = 0 if known else recipe.held_docs(source)
            supply = estimate(files, recipe.order, self._tokenizer, source, self._context, held)
            self._allow_for_curation(supply, entry, known)
            if not isinstance(self._tokenizer, int):
                checks.check_special_strings(recipe, entry, files, self._tokenizer)
        except InputError as error:
            self._fail(str(error))
            return
        forecast.supplies[source] = supply

    def _check_epochs(self, forecast: Forecast, entry: Entry) -> None:
        source = entry.source
        if forecast.epochs(source) > (most := self._recipe.epochs_allowed(source)):
            self._fail(forecast.too_many_epochs(source))
        elif forecast.epochs(source) > MAX_EPOCHS and most == math.inf and not entry.max_epochs:
            self._notes.append(
                f"{entry.name} needs more than {MAX_EPOCHS:g} epochs, so a blend of this file "
                "must raise max_epochs."
            )

    def _allow_for_curation(
        self, supply: Supply, entry: Entry, known: tuple[int, float] | None
    ) -> None:
        """Scale by what a build has kept of some files or, failing that, by a sample's `where`."""
        criteria, how = entry.source.criteria, ""
        phases = (phase for phase in self._recipe.phases if entry.source in phase.sources)
        copies = (
            criteria.dedup != "none"
            or entry.source.against
            or any(phase.benchmarks for phase in phases)
        )
        if known:
            supply.tokens_per_byte *= max(known[1], 1e-9)
            how = f"curation keeps {known[1]:.1%} of the text in {plural(known[0], 'file')}"
        elif criteria.ops and (share := _sampled_share(supply.files, criteria)):
            supply.tokens_per_byte *= share
            how = f"`where` chooses {share:.1%} of a sample's text"
        if criteria.has_lengths:
            known_of = "estimated from a sample" if supply.sampled else "not known yet"
            self._notes.append(f"{entry.name}: the share of text of its lengths is {known_of}.")
        if not (criteria.ops or copies):
            return
        if not known and (copies or not how):
            supply.sampled = False
            how = f"{how}; what else" if how else "what"
            how += " curation drops is not known yet, so more may be needed"
        self._notes.append(f"{entry.name}: {how}.")
        if criteria.dedup != "none" and _WITHIN_SOURCES not in self._notes:
            self._notes.insert(0, _WITHIN_SOURCES)

    def _files(self, entry: Entry) -> list[SourceFile]:
        """Return an entry's files, or [] if it cannot be listed.

        A service that does not answer is asked only once.
        """
        service = entry.source.location.path.partition("://")[0]
        if service in self._unreachable and not self._cache.is_listed(entry):
            return []
        try:
            return self._cache.files(entry, pin=False)
        except UnreachableError as error:
            self._unreachable[service] = str(error).removeprefix(f"{entry.place}: ").split("\n")[0]
        except InputError as error:
            self._fail(str(error))
        return []


def _tokenizer_of(step: TokenizerStep) -> Tokenizer | int:
    """Return the tokenizer if it is at hand, and else the size of its vocabulary."""
    settings = step.variant.settings
    with suppress(Pending, InputError):
        return step.saved.loaded
    if settings.model and (settings.model == "byte260" or Path(settings.model).exists()):
        return load_tokenizer(settings.model)
    return settings.vocab_size or _USUAL_VOCABULARY


def _sampled_share(files: Sequence[SourceFile], criteria: Criteria) -> float | None:
    """Estimate the share of text that the operations choose, from the start of the files."""
    chosen = size = 0
    for file in (file for file in files if file.at_hand and size < _SAMPLE_BYTES):
        with naming(file.place):
            part = with_fields(Part(file.path, None, file.reader.reading), criteria.ops)
            read = list(islice(Documents([part]).rows(), _SAMPLE_BYTES // 4 // BLOCK_BYTES))
            sizes = np.concatenate([[], *(np.diff(rows.batch.offsets) for rows in read)])
            mask = np.logical_and.reduce([op.loaded.apply(read).chosen for op in criteria.ops])
        chosen, size = chosen + int(sizes @ mask), size + int(sizes.sum())
    return (chosen + 1) / (size + 1) if size else None
