"""Training tokenizers: count the words once, then learn a vocabulary of any size."""

import gc
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from tokenshard import console
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.config.transforms import IDENTITY
from tokenshard.documents import Documents
from tokenshard.errors import DamagedError, InputError, suggest
from tokenshard.files import partial_folder
from tokenshard.tokenizers import Options
from tokenshard.training.base import CrowdedError, Job, Trained, Trainer
from tokenshard.units import plural

__all__ = ["KINDS", "Trained", "count", "merge_counts", "train", "trainer_class", "trainer_for"]

T = TypeVar("T")
_MOST_REPAIRS = 2
"""Damage is repaired at most twice: once in the work in progress, and once in the counts."""

KINDS = {
    "sentencepiece": "SentencePieceTrainer",
    "bpe": "BpeTrainer",
    "superbpe": "SuperBpeTrainer",
    "boundless": "BoundlessTrainer",
}
"""Each kind's trainer, in the module of the kind's name. Only the one in use is imported."""


def trainer_for(settings: TokenizerSettings) -> Trainer:
    """Return the trainer of these settings, or raise if it cannot follow them."""
    return trainer_class(str(settings.kind))(settings)


def trainer_class(kind: str) -> type[Trainer]:
    if kind not in KINDS:
        raise InputError(f"A tokenizer of kind {kind!r} cannot be trained.\n{suggest(kind, KINDS)}")
    trainer: type[Trainer] = getattr(import_module(f"{__name__}.kinds.{kind}"), KINDS[kind])
    return trainer


def count(
    settings: TokenizerSettings, documents: Documents, out: Path, *, threads: int, scratch: Path
) -> None:
    """Write the word counts of `documents` into the folder `out`."""
    trainer = trainer_for(settings)
    for folder in (out, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    _making_room(lambda job: trainer.count(job, out), Job(documents, threads, scratch))


def merge_counts(settings: TokenizerSettings, shares: list[Path], out: Path) -> None:
    """Add up the folders that `count` wrote for every share, into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        trainer_for(settings).merge_counts(shares, out)
    except DamagedError as damage:
        if damage.path.parent in shares:  # Its absence has it counted again.
            shutil.rmtree(damage.path.parent)
        raise


def train(
    settings: TokenizerSettings,
    documents: Documents,
    counts: Path,
    out: Path,
    *,
    threads: int,
    scratch: Path,
    last_use: bool = False,
) -> Trained:
    """Write the model into the folder `out`, given the folder that `count` wrote.

    `scratch` must serve these documents and settings alone: a killed run resumes from it.
    With `last_use`, the counts may be deleted as soon as they have served.
    Whatever is damaged in either folder is worked out again.
    """
    for folder in (out, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    trained = _repairing(settings, Job(documents, threads, scratch, last_use=last_use), counts, out)
    options = Options.of(settings)
    if not settings.transform:
        options = replace(options, text_transform=IDENTITY if trained.has_markers else None)
    trained.files.extend(options.save(trained.files[0]))
    return trained


def _repairing(settings: TokenizerSettings, job: Job, counts: Path, out: Path) -> Trained:
    def attempt() -> Trained:
        trainer = trainer_for(settings)
        return _making_room(lambda job: trainer.train(job, counts, out), job)

    for _ in range(_MOST_REPAIRS):
        try:
            return attempt()
        except DamagedError as damage:
            damage.warn()
            recount = job.last_use or damage.path.is_relative_to(counts)
        gc.collect()
        if recount:  # File by file, since other variants may be reading them.
            with partial_folder(counts.parent) as folder:
                count(settings, job.documents, folder, threads=job.threads, scratch=job.scratch)
                for path in folder.iterdir():
                    path.replace(counts / path.name)
        shutil.rmtree(job.scratch)
        job.scratch.mkdir()
    return attempt()


def _making_room(work: Callable[[Job], T], job: Job) -> T:
    """Run `work`, and retry on fewer threads if a long document does not fit in memory.

    The number of threads must never decide whether a budget is enough.
    """
    while True:
        try:
            return work(job)
        except CrowdedError as crowded:
            job = replace(job, threads=max(crowded.threads // 4, 1))
        console.say(
            f"To make room for a long document, reading again on {plural(job.threads, 'thread')}."
        )
        gc.collect()
