"""A shard set: the folder of shards that a recipe gives with one tokenizer, in one format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from tokenshard.config.blend import BlendSettings
from tokenshard.config.settings import Settings
from tokenshard.curation.marks import Criteria
from tokenshard.engine.keys import key
from tokenshard.engine.steps import Build, Pending
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Work
from tokenshard.formats import FORMATS, Delimiters, VocabularyFacts
from tokenshard.layout import folders
from tokenshard.layout.first_pass import fit_in_jobs
from tokenshard.layout.folders import ShardName
from tokenshard.layout.lengths import EncodedGroups
from tokenshard.layout.sorted_runs import SortedRuns
from tokenshard.layout.spool import Spool
from tokenshard.manifest import NAME, writing
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources import checks, groups
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.encoder import Encoder
from tokenshard.sources.files import SourceFile, usual_text_bytes
from tokenshard.sources.streams import TrainingText
from tokenshard.steps.describing import Described
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.training import TrainTokenizer
from tokenshard.tokenizers import Tokenizer


class ShardSet(ABC):
    """A subclass reads its part of the config, and writes its entry in the manifest."""

    section: ClassVar[str]
    """The name of the parent folder, which is also the name of its list in the manifest."""

    def __init__(self, build: Build, name: str, settings: Settings | BlendSettings) -> None:
        self.build, self.name, self.cache = build, name, build.get(SourceCache)
        self.folder, self.format = build.root / self.section / name, FORMATS[settings.format]
        self.phase_names: list[str] = []
        """The folders within the folder."""
        self._asked = settings.add_bos, settings.add_eos
        self._seed = settings.seed

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """The recipe. It may wait for any of the `inputs`."""

    @property
    @abstractmethod
    def tokenizer(self) -> TokenizerStep: ...

    @property
    @abstractmethod
    def shared_spool(self) -> str | None:
        """The name of a spool that is kept for others to use, or None for one of its own."""

    @abstractmethod
    def inputs(self) -> Sequence[Work]:
        """Return the work that must be done, apart from the tokenizer's, to know the documents."""

    @abstractmethod
    def provenance(self) -> object:
        """Return whatever determines the entry in the manifest, beyond the recipe."""

    @abstractmethod
    def describe(self, summary: Json, contents: Json) -> Described:
        """Return the manifest entry and a sentence that sums it up.

        `contents` has the entry's final keys: `validation_bytes`, `files` and others.
        """

    def defer_scans_to(self, first_pass: Callable[[], list[Work]]) -> bool:
        """Have any step that would scan the files wait for this. Say whether one now does."""
        return False

    def state(self, entry: Entry) -> str | None:
        return self.cache.state(entry)

    @property
    def has_sidecars(self) -> bool:
        """Whether each validation shard has parameter-golf's file of byte counts beside it."""
        return False

    def guard(self, advice: str = "") -> None:
        """Raise, before any job, for what the config and the data folder already show."""
        with suppress(Pending):
            self.check()
        foreign = writing.in_the_way(self.build, folders.trainer_files(self.folder), hashing=False)
        if foreign := foreign + writing.in_the_way(self.build, [self.build.root / NAME]):
            raise self.build.ledger.refusal(foreign, advice)
        self.tokenizer.guard()

    def check(self) -> None:
        """Raise if the recipe cannot be built, as far as the listed files show."""
        recipe, size = self.recipe, self.recipe.cutter.shard_size
        budgets = [phase.tokens or 0 for phase in recipe.phases if recipe.max_epochs]
        least = sum(-(-tokens // size) for tokens in [recipe.least_tokens, *budgets])
        folders.require_few_enough(least, size)
        checks.check_sources(self.cache, recipe)

    def identity(self) -> object:
        """Return all that determines the shards."""
        made_with = self.tokenizer.content, self.vocabulary, self.format.name
        states = list(map(self.state, self.recipe.all_entries))
        seed = self._seed if self.uses_seed else 0
        return made_with, self.recipe, states, seed, self.tokenizer.chat_settings

    @property
    def uses_seed(self) -> bool:
        """Whether any operation needs the seed, which the order then need not."""
        ops = (op for entry in self.recipe.entries for op in entry.source.encoding)
        return any("seed" in op.kind.needs for op in ops)

    def context(self, tokenizer: Tokenizer | VocabularyFacts) -> Json:
        """Return the settings that operations on encoding may need."""
        ids = VocabularyFacts(0, tokenizer.bos_id, tokenizer.eos_id, "", *self._asked)
        own = {"seed": self._seed, "delimiters": self.format.delimiters(ids)}
        return own | self.tokenizer.chat_settings

    def training_text(self, encoded: EncodedGroups | None = None) -> TrainingText:
        """Return the text. Without `encoded`, which counts tokens, it ignores lengths."""
        step = self.tokenizer
        is_apart = isinstance(step, TrainTokenizer) and not step.given.train_on_val
        sample = (
            step.sample.result.text.chunks if isinstance(step, TrainTokenizer) and is_apart else []
        )
        encoder = Encoder(self.context(self.vocabulary), encoded.token_counts if encoded else None)
        return TrainingText(self.cache, self.recipe, sample=sample, encoder=encoder)

    def unread_files(self) -> list[SourceFile]:
        """Return the unscanned files, if encoding them as they are scanned would waste nothing.

        So the recipe must take nearly all of each span, unchanged, and in one chunk. A folder that
        has shards may need no new ones, since a file that was only touched is unscanned too.
        """
        recipe = self.recipe
        if recipe.order.shuffle == "window" or folders.trainer_files(self.folder):
            return []
        for source in recipe.trained_on:
            is_plain = source.criteria == Criteria() and not (source.encoding or source.decoding)
            if not is_plain or recipe.demand(source) < math.inf:
                return []
        files = {f.key: f for entry in recipe.trained_on.values() for f in self.cache.files(entry)}
        unread = [file for file in files.values() if not file.scanned()]
        is_small = usual_text_bytes(unread) < folders.MAX_SHARDS * recipe.cutter.shard_size
        range_size = self.build.settings.range_size
        return unread if unread and is_small and fit_in_jobs(self.cache, unread, range_size) else []

    def text_bytes(self) -> float:
        """Estimate the bytes of text that are encoded, from the listings alone."""
        recipe, total = self.recipe, 0.0
        for source, entry in recipe.trained_on.items():
            batches = groups.batches(recipe.order, self.cache.files(entry), 0)
            sizes = list(map(usual_text_bytes, batches))
            beyond = (
                groups.WINDOW_BYTES if recipe.order.shuffle in ("none", "window") else max(sizes)
            )
            total += min(sum(sizes), folders.TEXT_BYTES_PER_TOKEN * recipe.demand(source) + beyond)
        return total

    @cached_property
    def vocabulary(self) -> VocabularyFacts:
        vocabulary, added = self.tokenizer.vocabulary, self.added
        vocabulary = vocabulary._replace(add_bos=added.get("add_bos"), add_eos=added.get("add_eos"))
        self.tokenizer.require(self.format.delimiters(vocabulary))
        return vocabulary

    @property
    def added(self) -> dict[str, bool]:
        """The values of `add_bos` and `add_eos`, or {} if they match the format's default."""
        asked = VocabularyFacts(2, 0, 1, "", *self._asked)
        start, end = self.format.delimiters(asked)
        stated = {"add_bos": start is not None, "add_eos": end is not None}
        return {} if self.format.is_default(asked) else stated

    @property
    def delimiters(self) -> Delimiters:
        return self.format.delimiters(self.vocabulary)

    @cached_property
    def spool(self) -> Spool:
        """The spool. Delimiters other than the format's default are stored with the tokens."""
        added = [name for name, is_on in self.added.items() if is_on]
        owner = self.shared_spool and ",".join(
            [self.shared_spool, *(added or ["bare"] * bool(self.added))]
        )
        spool = self.tokenizer.spool(owner or self.name, self.added)
        delimiters = self.delimiters if self.added else None
        return replace(spool, is_kept=bool(owner), delimiters=delimiters)

    @property
    def sorted_runs(self) -> SortedRuns:
        return SortedRuns(self.spool.folder / "sorted" / self.name, self.spool)

    @cached_property
    def places(self) -> str:
        """A hash of the paths that the plans contain, which can change even if no token does."""
        return key(self.build.root, self.cache.places(self.recipe.entries))

    def stem(self, name: ShardName) -> Path:
        return self.folder / name.stem(self.format)
