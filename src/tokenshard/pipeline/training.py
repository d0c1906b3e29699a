"""Training a variant's tokenizer on the build's documents."""

import shutil
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Protocol

from tokenshard import console, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Documents
from tokenshard.files import fingerprint, partial_folder
from tokenshard.pipeline import locks, manifest
from tokenshard.pipeline.corpus import Corpus
from tokenshard.pipeline.models import FetchTokenizer, KeepModel, TokenizerStep, is_named
from tokenshard.pipeline.remote import FetchPublishedTokenizer
from tokenshard.pipeline.steps import Build, Json, Step


def tokenizer_step(build: Build, variant: str) -> TokenizerStep:
    """The step that provides a variant's tokenizer."""
    model = build.variant(variant).settings.model
    if model == "published" or (model is None and build.settings.shards_from == "published"):
        return build.get(FetchPublishedTokenizer, variant)
    return build.get(FetchTokenizer if model else TrainTokenizer, variant)


class Sample(Protocol):
    """The text on which a variant is trained."""

    def needs(self) -> list[Step]: ...

    def description(self) -> Json:
        """All that determines it, as the manifest records it."""

    @property
    def documents(self) -> Documents: ...

    def takes_unasked(self, held: dict[str, int]) -> bool:
        """Whether it has any of `Corpus.held_out`, without `train_on_val`."""


class CorpusSample:
    """The leading training documents."""

    def __init__(self, build: Build, variant: str) -> None:
        self._corpus, self._settings = build.get(Corpus), build.variant(variant).settings

    def needs(self) -> list[Step]:
        return [self._corpus.verify]

    def description(self) -> Json:
        settings = self._settings
        return {
            "documents": self._corpus.content,
            "first_doc": 0 if settings.train_on_val else self._corpus.num_val_docs,
            **settings.model_dump(include={"train_bytes", "train_docs", "train_on_val"}),
        }

    @cached_property
    def documents(self) -> Documents:
        documents = self._corpus.documents.after(self.description()["first_doc"])
        return documents.head(self._settings.train_docs, self._settings.train_bytes)

    def takes_unasked(self, held: dict[str, int]) -> bool:
        return False


class _Training(Step):
    """What the two steps of training share."""

    @property
    def settings(self) -> TokenizerSettings:
        return self.build.variant(self.name).settings

    @property
    def sample(self) -> Sample:
        kind: Callable[..., Sample] = CorpusSample
        if self.settings.train_on:  # Blends are built on this package, so theirs is found by name.
            kind = import_module("tokenshard.blends.sample").BlendSample
        return self.build.get(kind, self.name)

    @cached_property
    def counts(self) -> Path:
        """Named by what determines them, so that variants share them."""
        key = fingerprint(self.sample.description(), training.counting_settings(self.settings))
        return self.build.private / "counts" / key

    @property
    def scratch(self) -> Path:
        """It outlives a killed job, which resumes from it."""
        parent = self.build.settings.scratch_dir or self.build.private / "scratch"
        return (
            parent
            / f"tokenshard-{fingerprint(str(self.build.root.resolve()), self.name, self.key)}"
        )

    def memory(self) -> int:
        return training.memory_request(self.settings, self.sample.documents.size)

    def seconds(self) -> float:
        return self.sample.documents.size / 1e6


class CountWords(_Training):
    rule = "count_words"

    def identity(self) -> object:
        return self.counts.name

    def needs(self) -> list[Step]:
        return self.sample.needs()

    def stands(self, result: Json) -> bool:
        return self.counts.exists()

    def run(self, threads: int) -> Json:
        with locks.exclusive(self.build, self.counts.name):
            if not self.counts.exists():
                with partial_folder(self.counts.parent) as folder:
                    documents, scratch = self.sample.documents, self.scratch
                    training.count(
                        self.settings, documents, folder, threads=threads, scratch=scratch
                    )
                    folder.rename(self.counts)
        shutil.rmtree(self.scratch, ignore_errors=True)
        return {}


class TrainTokenizer(_Training, TokenizerStep):
    rule = "train_tokenizer"

    def identity(self) -> object:
        variant, settings = self.variant, training.training_settings(self.settings)
        return (
            self.counts.name,
            settings,
            self.settings.delimiter,
            variant.stem,
            variant.source_spec,
        )

    @property
    def _base(self) -> KeepModel | None:
        """What `extend` names, unless that is a local file."""
        named = is_named(self.settings.extend or "")
        return self.build.get(KeepModel, "extend", self.name) if named else None

    def needs(self) -> list[Step]:
        counting = self.build.get(CountWords, self.name)
        counted_for_another = self.counts.exists() and not counting.record.exists()
        text = self.sample.needs() if counted_for_another else [counting]
        return [*text, self._base] if self._base else list(text)

    def guard(self) -> None:
        training.training_settings(self.settings)
        super().guard()
        if not self.settings.train_on:
            self.build.get(Corpus).guard(self.present_files())
        if foreign := manifest.in_the_way(self.build, self.present_files()):
            advice = f"To use a model as it is, set tokenizers.{self.name}.model to its path."
            raise self.build.ledger.refusal(foreign, advice)

    def run(self, threads: int) -> Json:
        settings, documents, scratch = self.settings, self.sample.documents, self.scratch
        if self._base:
            settings = settings.model_copy(update={"extend": str(self._base.path)})
        with partial_folder(self.build.private) as folder:
            trained = training.train(
                settings, documents, self.counts, folder, threads=threads, scratch=scratch
            )
            used = settings.model_dump(
                mode="json",
                exclude_defaults=True,
                exclude={"memory", "extend", "train_on", "source_spec"},
            )
            provenance = {"settings": used, "sample": self.sample.description(), **trained.facts}
            result = self.install(trained.files, {"training": provenance})
        shutil.rmtree(scratch, ignore_errors=True)
        if self.variant.stem and self.build.settings.docs is None:
            console.warn(
                f"This {self.name} was trained here, and is not the published one. "
                f"For the published ids, set tokenizers.{self.name}.model to `published`."
            )
        return result
