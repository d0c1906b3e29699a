"""Steps: the jobs that decide things, of which each target has only a few.

A step's one output is a record under `.build/steps/`, named by a hash of everything that determines
its result. The step is done while that record exists and the files that it made are intact.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, cast, get_type_hints

import msgspec

from tokenshard.config.settings import Settings
from tokenshard.config.variants import Variant, variant
from tokenshard.engine import receipts, storage
from tokenshard.engine.keys import key
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Issued, Plan, Request, Reservation, Task, Work
from tokenshard.errors import DamagedError, InputError

T = TypeVar("T")
ResultT = TypeVar("ResultT")
_MOST_REQUESTS = 1000


class Build:
    """A data folder, and the settings with which it is being built."""

    def __init__(self, settings: Settings, *, in_job: bool = False, threads: int = 1) -> None:
        self.settings, self.threads = settings, threads
        self.in_job = in_job
        """A job trusts the records that it reads, since the main process has just checked them."""
        self.ledger = Ledger(settings.data_dir)
        self.root, self.private = self.ledger.root, self.ledger.private
        self._made: dict[tuple[object, ...], object] = {}

    def get(self, kind: Callable[..., T], *names: str) -> T:
        """Return `kind(self, *names)`, which is created once for each build and then cached."""
        if (kind, *names) not in self._made:
            self._made[kind, *names] = kind(self, *names)
        return cast(T, self._made[kind, *names])

    def variant(self, name: str) -> Variant:
        return variant(self.settings, name)


class Pending(Exception):  # noqa: N818
    """The answer depends on a step that has not run yet."""

    def __init__(self, step: "Step[ResultT]") -> None:
        super().__init__(f"{step.rule} has not run for {step.name}")
        self.step = step


class Step(ABC, Generic[ResultT]):
    """One job. Its `names` identify it, and are enough to recreate it in another process.

    Any method may read another step's `result`, and so raise `Pending`. Every step's rule is
    therefore a checkpoint.
    """

    rule: ClassVar[str]
    version: ClassVar[int] = 1
    """Increase this when a code change alters the result. Snakemake does not track the package."""

    def __init__(self, build: Build, *names: str) -> None:
        self.build = build
        self.name = "/".join(names)
        self._requested: list[Task] = []
        self._requests = 0
        self._result: list[ResultT] = []

    @abstractmethod
    def identity(self) -> object:
        """Return everything that determines the result. Leave out threads and memory."""

    def inputs(self) -> Sequence[Work]:
        """Return the work that must be done before this step first runs."""
        return ()

    @abstractmethod
    def run(self, threads: int) -> ResultT:
        """Do the work, or raise `Request`. It may be run again after a kill at any point."""

    def outputs_intact(self, result: ResultT) -> bool:
        """Say whether the step's output files are still intact. This must not change any file."""
        return True

    def resources(self) -> Reservation:
        return Reservation()

    @cached_property
    def key(self) -> str:
        return key(storage.VERSION, self.version, self.identity())

    def needs(self) -> Sequence[Work]:
        return [*self.inputs(), *self._requested]

    @property
    def done(self) -> bool:
        return self.record.exists()

    @property
    def outputs(self) -> list[Path]:
        return [self.record]

    def wait(self) -> None:
        """Raise `Pending` unless the step is done."""
        if not (self.record and self._result):
            raise Pending(self)

    @property
    def result(self) -> ResultT:
        self.wait()
        return self._result[0]

    @property
    def record(self) -> Path:
        """The path of the record that holds the result or, if there is none, of the next record.

        Asking Snakemake for a new path makes it run the step again without deleting anything, so a
        dry run is accurate and changes nothing.
        """
        while not self._result and (stored := storage.load(self._record, Json)) is not None:
            if "request" not in stored:
                self._result = self._result_in(stored)
                break
            self._requested = storage.typed(stored["request"], Issued).tasks(self.build.ledger)
            self._record = self._newest()[1]
            self._requests += 1
            if self._requests > _MOST_REQUESTS:
                raise InputError(
                    f"{self.build.private}: files keep vanishing from here.\n"
                    "Check that nothing else writes to the data folder, and run the command again."
                )
        return self._record

    @cached_property
    def _record(self) -> Path:
        """The path of the newest record if it is valid, or else of the next one.

        An earlier run's request is not resumed. The step runs again and requests what it lacks.
        """
        newest, following = self._newest()
        result = self._result_in(storage.load(newest, Json))
        if result and (self.build.in_job or self.outputs_intact(result[0])):
            self._result = result
            return newest
        return following

    def _newest(self) -> tuple[Path, Path]:
        """Return the name of the newest record with the step's key, and the name of the next."""
        folder = self.build.private / "steps" / self.rule / self.name
        number = next(n for n in count() if not (folder / f"{self.key}.{n}.json").exists())
        return folder / f"{self.key}.{number - 1}.json", folder / f"{self.key}.{number}.json"

    def _result_in(self, stored: Json | None) -> list[ResultT]:
        if stored is None or "result" not in stored:
            return []
        try:
            return [storage.typed(stored["result"], get_type_hints(self.run)["return"])]
        except msgspec.ValidationError:
            return []

    def perform(self, threads: int) -> Json:
        """Run the step, and return what its record is to hold."""
        try:
            with receipts.checked_on_failure(self.build.private):
                return {"result": self.run(threads)}
        except Request as request:
            return {"request": self.issue(request.plans)}
        except DamagedError as damage:
            if damage.path.exists():
                raise
            damage.warn()
            return {"request": self.issue([])}  # It runs again, and then asks for what it lacks.

    def issue(self, plans: Sequence[Plan]) -> Issued:
        return Issued.save(self.build.ledger, f"{self.rule}/{self.name}", plans)
