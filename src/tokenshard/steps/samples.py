"""A tokenizer's training text, drawn from the corpus or from the blend file in `train_on`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.sample import corpus_sample_recipe, train_on_recipe
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.files import SLOW_SCAN
from tokenshard.sources.held_out import LOWEST_HUNDREDTH, HeldOutText
from tokenshard.sources.sample import draw
from tokenshard.sources.sample_text import SampleText
from tokenshard.sources.streams import TrainingText
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.listing import ListSources


@dataclass(frozen=True)
class Drawn:
    text: SampleText
    description: Json
    """All that determines the text, as the manifest records it."""


class DrawSample(Step[Drawn]):
    """Chooses as many documents of each source as its share calls for."""

    rule = "draw_sample"

    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self._settings, self._cache = build.variant(variant).settings, build.get(SourceCache)

    @cached_property
    def _corpus(self) -> Corpus | None:
        """The corpus, if the sample comes from it or must leave out its validation."""
        corpus, settings = self.build.get(Corpus), self.build.settings
        if not self._settings.train_on or (corpus.is_remote and self.name in settings.variants):
            return corpus
        with suppress(InputError):  # A blend can be built while `docs` are absent.
            if settings.docs and not corpus.is_remote:
                corpus.guard([])
                return corpus
        return None

    @cached_property
    def _recipe(self) -> Recipe:
        corpus, own = self._corpus, self._settings
        if corpus and not own.train_on:
            is_leading = corpus.is_export or own.source_spec is not None
            return corpus_sample_recipe(corpus.recipe, own, is_leading)
        held = corpus.recipe.phases[0].held_out if corpus else ()
        return train_on_recipe(self.build.settings, self.name, *held)

    def inputs(self) -> list[Work]:
        corpus = self._corpus
        return [corpus.checksum, *corpus.listing, *self._listing] if corpus else [*self._listing]

    @property
    def _listing(self) -> list[ListSources]:
        if not self._settings.train_on:
            return []
        return self.build.get(ListSources, "tokenizers", self.name).if_needed

    def identity(self) -> object:
        for listing in self._listing:
            listing.wait()
        entries, state = self._recipe.all_entries, (self._corpus or self._cache).state
        limits = self._settings.model_dump(include={"train_bytes", "train_docs"})
        places = str(self.build.root), self._cache.places(entries)
        return (
            self._recipe,
            list(map(state, entries)),
            places,
            limits,
            self._settings.parity is None,
        )

    def resources(self) -> Reservation:
        return Reservation((self._settings.train_bytes or 2**36) / SLOW_SCAN)

    def run(self, threads: int) -> Drawn:
        # With the lowest hundredth reserved, no blend's default validation changes the sample.
        # A length bucket takes its own from there too, once there is a tokenizer.
        has_lengths = any(entry.source.criteria.has_lengths for entry in self._recipe.entries)
        is_apart = has_lengths and not self._settings.train_on_val
        reserved = LOWEST_HUNDREDTH if self._settings.train_on or is_apart else 0
        held = HeldOutText(self._cache, self._recipe, is_optional=True, reserved=reserved)
        return Drawn(*draw(TrainingText(self._cache, self._recipe, held), self._settings))

    @property
    def text(self) -> SampleText:
        """The sample, once any of its downloads that were deleted are back."""
        text = self.result.text
        paths = {chunk.file.path for chunk in text.chunks}
        files = (file for entry in self._recipe.entries for file in self._cache.files(entry))
        self._cache.require(file for file in files if file.path in paths and not file.at_hand)
        return text
