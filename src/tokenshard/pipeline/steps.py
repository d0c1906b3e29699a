"""Steps: the units of work, and how each knows whether it is done.

Snakemake deletes a job's outputs before it runs, and judges them by their times. So no file that
users see is ever an output. A step's one output is a small record under `.build/steps/`, named by
a hash of everything that determines its result: it is done if that record exists, and the files
that it made still stand.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from tokenshard.config.settings import Settings
from tokenshard.config.variants import Variant, variant
from tokenshard.files import fingerprint
from tokenshard.pipeline.ledger import Ledger

Json = dict[str, Any]
T = TypeVar("T")
PRIVATE = ".build"
"""The part of a data folder that is ours alone."""


class Build:
    """A data folder, and the settings to which it is being built."""

    def __init__(self, settings: Settings, *, in_job: bool = False) -> None:
        self.settings = settings
        self.in_job = in_job
        """A job trusts the records that it reads, which the main process has just checked."""
        self.root = settings.data_dir
        self.private = self.root / PRIVATE
        self.ledger = Ledger(self.root, self.private / "files")
        self._made: dict[tuple[object, ...], object] = {}

    def get(self, kind: Callable[..., T], *names: str) -> T:
        """This build's one `kind(self, *names)`, so that what it works out is worked out once."""
        if (kind, *names) not in self._made:
            self._made[kind, *names] = kind(self, *names)
        return cast(T, self._made[kind, *names])

    def variant(self, name: str) -> Variant:
        return variant(self.settings, name)


class Pending(Exception):  # noqa: N818
    """The answer depends on a step that has not run yet."""

    def __init__(self, step: "Step") -> None:
        super().__init__(f"{step.rule} has not run for {step.name}")
        self.step = step


class Step(ABC):
    """One job. Its `names` say which, and are enough to make it again in another process.

    Any method may read another step's `result`, and so raise `Pending`; the rule of a step that
    is read before the reader runs must be a checkpoint.
    """

    rule: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the code would give another result: Snakemake cannot see the package."""

    def __init__(self, build: Build, *names: str) -> None:
        self.build = build
        self.name = "/".join(names)

    @abstractmethod
    def identity(self) -> object:
        """All that determines the result, as JSON. Never threads, memory, or a file's place."""

    def needs(self) -> Iterable["Step"]:
        """The steps that must be done before this one runs."""
        return ()

    @abstractmethod
    def run(self, threads: int) -> Json:
        """Do the work and return the result. It may be run again after a kill at any point."""

    def stands(self, result: Json) -> bool:
        """Whether what the step left in the data folder is still there. Must change nothing."""
        return True

    def memory(self) -> int:
        """The bytes to ask a scheduler for."""
        return 2**30

    def seconds(self) -> float:
        """The time to ask a scheduler for, on a slow node, start-up apart."""
        return 0

    @cached_property
    def key(self) -> str:
        return fingerprint(self.version, self.identity())

    @cached_property
    def record(self) -> Path:
        """The newest record with this key if it stands, and else the name for the next one.

        Asking for a new name makes Snakemake run the step again with nothing deleted, so a dry
        run tells the truth and changes nothing.
        """
        folder = self.build.private / "steps" / self.rule / self.name
        number = next(n for n in count() if not (folder / f"{self.key}.{n}.json").exists())
        newest = folder / f"{self.key}.{number - 1}.json"
        result = _result_in(newest) if number else None
        if result is not None and (self.build.in_job or self.stands(result)):
            return newest
        return folder / f"{self.key}.{number}.json"

    @cached_property
    def result(self) -> Json:
        if (result := _result_in(self.record)) is None:
            raise Pending(self)
        return result


def _result_in(record: Path) -> Json | None:
    try:
        return cast(Json, json.loads(record.read_bytes())["result"])
    except (FileNotFoundError, ValueError):  # A power cut can leave a renamed file empty.
        return None
