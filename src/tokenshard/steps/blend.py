"""A blend: weighted sources, mixed in phases."""

from functools import cached_property

from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.recipes.blend import blend_recipe, blend_settings
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.steps import describing
from tokenshard.steps.listing import ListSources
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.shard_set import ShardSet
from tokenshard.steps.training import tokenizer_step


class Blend(ShardSet):
    section = "blends"

    def __init__(self, build: Build, name: str) -> None:
        self.settings = blend_settings(build.settings, name)
        super().__init__(build, name, self.settings)
        self.phase_names = [phase.name for phase in self.settings.phases]

    @cached_property
    def recipe(self) -> Recipe:
        return blend_recipe(self.build.settings, self.name)

    @cached_property
    def tokenizer(self) -> TokenizerStep:
        variant = self.build.variant(self.settings.tokenizer)
        if not (variant.settings.model or variant.settings.train_on):
            raise InputError(
                f"blends.{self.name}: {variant.name} would be trained on `docs`, which a blend "
                f"never reads.\nGive tokenizers.{variant.name} a `model`, or a `train_on`."
            )
        return tokenizer_step(self.build, variant.name)

    @property
    def shared_spool(self) -> str:
        return f"blends/{self.settings.tokenizer}"

    def inputs(self) -> list[ListSources]:
        return self.build.get(ListSources, self.section, self.name).if_needed

    def state(self, entry: Entry) -> str | None:
        for listing in self.inputs():
            listing.wait()
        return super().state(entry)

    def check(self) -> None:
        own, top = self.settings, self.build.settings
        for name in {"val", "test"} & {phase.name for phase in own.phases}:
            if self.format.folder_per_split:
                raise InputError(
                    f"blends.{self.name}: in the format {self.format.name}, the folder {name} is "
                    "for held-out shards, so no phase can have that name.\nRename the phase."
                )
        super().check()
        has_count = any(held.rule == "lowest" for p in self.recipe.phases for held in p.held_out)
        idle_seed = own.shuffle == "none" and not self.uses_seed
        for key, is_idle, cause in (
            ("seed", idle_seed and own.seed not in (0, top.seed), "`shuffle: none`"),
            ("val_docs", own.val_docs and not has_count, "a `valid` list in every blend file"),
            ("text_separator", self._has_idle_separator(), "no plain text that takes it"),
        ):
            if is_idle:
                raise InputError(
                    f"blends.{self.name}: `{key}` has no effect with {cause}.\nRemove it."
                )

    def _has_idle_separator(self) -> bool:
        """Say whether `text_separator` is this blend's alone, and parts none of its files."""
        top, separator = self.build.settings, self.settings.text_separator
        others = top.docs or len(top.blends) > 1 or any(t.train_on for t in top.tokenizers.values())
        if separator is None or (others and separator == top.text_separator):
            return False
        entries = [e for e in self.recipe.all_entries if "text_separator" in e.inherited]
        return all(map(self.cache.is_listed, entries)) and not any(
            file.reader.options.text_separator for e in entries for file in self.cache.files(e)
        )

    def provenance(self) -> object:
        return describing.blend_settings(self.settings)

    def describe(self, summary: Json, contents: Json) -> describing.Described:
        path = self.build.ledger.name(self.folder)
        own = describing.Folder(path, self.format, self.tokenizer.result, self.added)
        return describing.blend(self.cache, self.recipe, self.settings, own, summary, contents)
