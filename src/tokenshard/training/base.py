"""The interface that every kind of trainer has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Documents
from tokenshard.errors import InputError, suggest

WORDS = "words.spill"
"""The name of the file of word counts in a folder of counts."""
_BRACKETED = re.compile(r"<.+>|\[.+\]")
"""How special tokens are spelled. Any other text may turn out to be a learned token."""


@dataclass(frozen=True)
class Trained:
    files: list[Path]
    """What was written, the model first."""
    facts: dict[str, Any]
    """Facts for the manifest. They depend only on the documents and the settings."""
    has_markers: bool = False
    """Whether the model reserves a transform's markers, so its files must say if it applies."""


@dataclass(frozen=True)
class Job:
    """The documents to train on, and the threads and scratch folder that training may use."""

    documents: Documents
    threads: int
    scratch: Path
    last_use: bool = False
    """Whether nothing else needs the counts, so that they may be deleted to free the disk."""


class CrowdedError(Exception):
    """A document is too long for the memory that this many threads leave free."""

    def __init__(self, threads: int) -> None:
        self.threads = threads


class Trainer(ABC):
    """Trains one kind of tokenizer.

    Counting words is a separate step, so that one count serves many vocabularies.
    """

    keys: ClassVar[tuple[str, ...]]
    """The `TRAINER_KEYS` that this kind reads. Setting any other is an error."""
    companions: ClassVar[tuple[str, ...]] = ()
    """The names of the files that it writes beside the model."""

    counts_in_shares = False
    """Whether several jobs can count, and `merge_counts` add up their folders."""

    def __init__(self, settings: TokenizerSettings) -> None:
        if settings.vocab_size is None:
            raise InputError(f"A {settings.kind} tokenizer needs a size.\nSet vocab_size.")
        if key := settings.misplaced(self.keys):
            raise InputError(
                f"`{key}` does not apply to a {settings.kind} tokenizer.\n"
                "Remove it, or choose another kind."
            )
        self.settings = settings
        self.vocab_size = settings.vocab_size

    @abstractmethod
    def counting_settings(self) -> dict[str, Any]:
        """Return, as JSON, every setting that determines the word counts of given documents."""

    @abstractmethod
    def training_settings(self) -> dict[str, Any]:
        """Return the other settings that determine the model. Memory and threads never do."""

    @abstractmethod
    def memory_request(self, sample_bytes: int) -> int:
        """Return the bytes of memory to request from a scheduler for counting or training."""

    def check_memory(self) -> None:  # noqa: B027
        """Refuse a `memory` that cannot hold the vocabulary, in whichever process it is trained."""

    def special_names(self) -> Sequence[str] | None:
        """Return the special tokens that the model will have, or None if they are not yet known."""
        return None

    def check_boundaries(self) -> None:
        """Refuse a start or end token that the model will lack, before hours go into training."""
        names = self.special_names()
        for key in ("delimiter", "end_token"):
            token = str(getattr(self.settings, key) or "")
            if token in (names or ()):
                continue
            if token.isdecimal() and int(token) >= self.vocab_size:
                raise InputError(
                    f"{key}: the id {token} is outside a vocabulary of {self.vocab_size:,}.\n"
                    "Give a lower id, or the name of a special token."
                )
            if names is not None and _BRACKETED.fullmatch(token):
                remedy = suggest(token, names) if names else "Add it to special_tokens."
                raise InputError(f"{key}: {token!r} is not among the special tokens.\n{remedy}")

    @abstractmethod
    def count(self, job: Job, out: Path) -> None: ...

    def merge_counts(self, shares: list[Path], out: Path) -> None:
        raise NotImplementedError

    @abstractmethod
    def train(self, job: Job, counts: Path, out: Path) -> Trained: ...
