"""Training a variant's tokenizer on the build's documents."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from tokenshard import console, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.engine import locks
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Request, Reservation, Work
from tokenshard.files import fingerprint, partial_folder
from tokenshard.manifest import writing
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.counting import SLOW_BYTES_PER_SECOND, CountShare, share_name, shares_of
from tokenshard.steps.models import FetchTokenizer, KeepModel, TokenizerStep, is_named
from tokenshard.steps.remote import FetchPublishedTokenizer
from tokenshard.steps.samples import DrawSample
from tokenshard.tokenizers.folders import CHAT_TEMPLATE
from tokenshard.training.base import Trainer

ResultT = TypeVar("ResultT")


def tokenizer_step(build: Build, variant: str) -> TokenizerStep:
    """The step that provides a variant's tokenizer."""
    model = build.variant(variant).settings.model
    if model == "published" or (model is None and build.settings.shards_from == "published"):
        return build.get(FetchPublishedTokenizer, variant)
    return build.get(FetchTokenizer if model else TrainTokenizer, variant)


class _Training(Step[ResultT]):
    """The base class of the two training steps, `CountWords` and `TrainTokenizer`."""

    @property
    def given(self) -> TokenizerSettings:
        """The variant's settings, which are known before any document is."""
        return self.build.variant(self.name).settings

    @cached_property
    def settings(self) -> TokenizerSettings:
        """The variant's settings, with parameter-golf's recipe as the default for its exports."""
        given = self.given
        undecided = given.kind == "sentencepiece" and not (given.recipe or given.train_on)
        if undecided and self.build.get(Corpus).is_export:
            return given.model_copy(update={"recipe": "parameter-golf"})
        return given

    @cached_property
    def trainer(self) -> Trainer:
        return training.trainer_for(self.settings)

    @property
    def sample(self) -> DrawSample:
        return self.build.get(DrawSample, self.name)

    @cached_property
    def counts(self) -> Path:
        """The folder of word counts. Its name hashes what determines them, so variants share it."""
        key = fingerprint(self.sample.result.description, self.trainer.counting_settings())
        return self.build.private / "counts" / key

    @property
    def scratch(self) -> Path:
        """The scratch folder. It survives if the job is killed, so that the next job can resume."""
        parent = self.build.settings.scratch_dir or self.build.private / "scratch"
        return (
            parent
            / f"tokenshard-{fingerprint(str(self.build.root.resolve()), self.name, self.key)}"
        )

    def resources(self) -> Reservation:
        size = self.sample.result.text.size
        return Reservation(size / SLOW_BYTES_PER_SECOND, self.trainer.memory_request(size))


@dataclass(frozen=True)
class Counted:
    """An empty result, since the counts are stored in a folder of their own."""


class CountWords(_Training[Counted]):
    rule = "count_words"

    def identity(self) -> object:
        return self.counts.name

    def inputs(self) -> list[Work]:
        return [self.sample]

    def outputs_intact(self, result: Counted) -> bool:
        return self.counts.exists()

    def run(self, threads: int) -> Counted:
        with locks.exclusive(self.build.ledger, self.counts.name):
            if not self.counts.exists():
                with partial_folder(self.counts.parent) as folder:
                    self._count(folder, threads)
                    folder.rename(self.counts)
        for folder in (self.scratch, self._shares_folder):
            shutil.rmtree(folder, ignore_errors=True)
        return Counted()

    @property
    def _shares_folder(self) -> Path:
        return self.counts.with_name(f"{self.counts.name}-shares")

    def _count(self, out: Path, threads: int) -> None:
        """Count a small sample here. For a large one, request a job per share and sum them."""
        settings, text = self.settings, self.sample.text
        shares = shares_of(text) if self.trainer.counts_in_shares else []
        if len(shares) < 2:
            training.count(settings, text.documents(), out, threads=threads, scratch=self.scratch)
            return
        given, memory = settings.model_dump(mode="json"), self.resources().memory
        plans = [
            CountShare(given, share, self._shares_folder / share_name(share), self.counts, memory)
            for share in shares
        ]
        if missing := {plan.folder: plan for plan in plans if not plan.folder.exists()}:
            raise Request(list(missing.values()))
        training.merge_counts(settings, [plan.folder for plan in plans], out)


class TrainTokenizer(_Training[Json], TokenizerStep):
    rule = "train_tokenizer"

    def identity(self) -> object:
        variant, settings = self.variant, self.trainer.training_settings()
        boundaries = self.settings.delimiter, self.settings.end_token
        naming = (
            variant.stem,
            variant.source_spec,
            bool(self.given.extend and self.given.chat_template),
        )
        return self.counts.name, settings, *boundaries, *naming

    @property
    def _base(self) -> KeepModel | None:
        """The step that copies the model named by `extend`, or None if that is unset or local."""
        named = is_named(self.given.extend or "")
        return self.build.get(KeepModel, "extend", self.name) if named else None

    def inputs(self) -> list[Work]:
        counting = self.build.get(CountWords, self.name)
        counted_for_another = self.counts.exists() and not counting.done
        text = self.sample if counted_for_another else counting
        return [text, self._base] if self._base else [text]

    def guard(self) -> None:
        trainer = training.trainer_for(self.given)
        trainer.training_settings()  # It raises if a file that a setting names is absent.
        super().guard()
        present = sorted({*self.present_files()} - {*self.files_for_libraries()})
        if not present:  # If files exist, training may be done already, and then needs no memory.
            trainer.check_memory()
        trainer.check_boundaries()
        if not self.given.train_on:
            self.build.get(Corpus).guard(present)
        if foreign := writing.in_the_way(self.build, present):
            advice = f"To use a model as it is, set tokenizers.{self.name}.model to its path."
            raise self.build.ledger.refusal(foreign, advice)

    def run(self, threads: int) -> Json:
        settings, documents, scratch = self.settings, self.sample.text.documents(), self.scratch
        if self._base:
            settings = settings.model_copy(update={"extend": str(self._base.saved.model)})
        with partial_folder(self.build.private) as folder, console.about(self.name):
            trained = training.train(
                settings, documents, self.counts, folder, threads=threads, scratch=scratch
            )
            used = settings.model_dump(
                mode="json",
                exclude_defaults=True,
                exclude={"memory", "extend", "train_on", "source_spec", "chat_template"},
            )
            sample = self.sample.result.description
            provenance = {"settings": used, "sample": sample, **trained.facts}
            replaced = (
                CHAT_TEMPLATE if settings.chat_template else None
            )  # That of `extend`'s model.
            files = [file for file in trained.files if file.name != replaced]
            result = self.keep(files, {"training": provenance})
        shutil.rmtree(scratch, ignore_errors=True)
        if self.variant.stem and self.build.settings.docs is None:
            console.say(
                f"This {self.name} was trained here, and is not a published one. If the export "
                f"has one, set tokenizers.{self.name}.model to `published` for its ids."
            )
        return result
