"""Tasks: the jobs whose number grows with the corpus.

A step writes a small plan for each task. The task's job reads that plan and no other record, so it
starts as quickly for a trillion tokens as for a thousand.
"""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from tokenshard.engine import receipts, storage
from tokenshard.engine.ledger import Ledger
from tokenshard.errors import DamagedError

_USAGE = "usage.json"
T = TypeVar("T")
R = TypeVar("R")


class Reservation(NamedTuple):
    """The resources that a job requests. `seconds` assumes a slow node, and excludes start-up."""

    seconds: float = 0
    memory: int = 2 * 2**30
    threads: int = 1


class Work(Protocol):
    """A step or a task."""

    @property
    def rule(self) -> str: ...

    @property
    def outputs(self) -> Sequence[Path]:
        """The files that its rule declares."""

    @property
    def done(self) -> bool: ...

    def needs(self) -> Sequence["Work"]:
        """Return the work that must be done first."""

    def resources(self) -> Reservation: ...


class Plan(ABC):
    """All that a task needs to run. Subclasses are dataclasses, in modules that import quickly."""

    rule: ClassVar[str]
    stage: int = 0
    """When tasks are requested together, each waits for those with a lower `stage`."""
    only_after: ClassVar[str | None] = None
    """If it is set, the task waits only for those of this rule."""

    @abstractmethod
    def run(self, ledger: Ledger, threads: int) -> None:
        """Do the work. It may be run again after a kill at any point."""

    def resources(self) -> Reservation:
        return Reservation()


class Request(Exception):  # noqa: N818
    """A step cannot go on until these tasks are done. They are scheduled, and it runs again."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        super().__init__(f"{plans[0].rule} has not run")
        self.plans = plans


def gathered(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `work` to each item. If any calls raise `Request`, raise one with all their plans."""
    results, plans = [], list[Plan]()
    for item in items:
        try:
            results.append(work(item))
        except Request as request:
            plans += request.plans
    if plans:
        raise Request(plans)
    return results


@dataclass(frozen=True)
class SavedPlan:
    kind: str
    """The plan's class, as `module:name`."""
    key: str
    record: str
    """The file under `.build/steps/` in which the job notes its time and memory."""
    resources: Reservation
    fields: Any

    def run(self, ledger: Ledger, threads: int) -> None:
        """Run the plan.

        If a task that only fills a cache meets a damaged file that has been discarded, it warns and
        ends normally. Its step then requests whatever is still missing.
        """
        plan: Plan = storage.typed(self.fields, resolve_name(self.kind))
        try:
            with receipts.checked_on_failure(ledger.private):
                plan.run(ledger, threads)
        except DamagedError as damage:
            if self.record.endswith(_USAGE) or damage.path.exists():
                raise
            damage.warn()


def plan_path(ledger: Ledger, name: str) -> Path:
    return ledger.private / "plans" / f"{name}.json"


def _save(ledger: Ledger, name: str, plan: Plan, key: str, record: str) -> None:
    kind = f"{type(plan).__module__}:{type(plan).__name__}"
    storage.save(plan_path(ledger, name), SavedPlan(kind, key, record, plan.resources(), plan))


def plan_file(ledger: Ledger, path: Path, plan: Plan, key: str) -> None:
    """Save the plan of the task whose first output is `path`, a file that users see."""
    name = ledger.name(path)
    _save(ledger, name, plan, key, f"{plan.rule}/{name}/{_USAGE}")


def is_planned(ledger: Ledger, path: Path, key: str) -> bool:
    """Say whether what `plan_file` saved under this key is still there, undamaged."""
    saved = storage.load(plan_path(ledger, ledger.name(path)), SavedPlan)
    return saved is not None and saved.key == key


@dataclass(frozen=True, eq=False)
class Task:
    """A planned job. It is done if its outputs exist: the step before it removed any stale ones."""

    rule: str
    plan: Path
    outputs: Sequence[Path]
    after: Sequence[Work] = ()

    @classmethod
    def of_files(
        cls, ledger: Ledger, rule: str, paths: Sequence[Path], after: Sequence[Work]
    ) -> "Task":
        """Return the task that `plan_file` planned."""
        return cls(rule, plan_path(ledger, ledger.name(paths[0])), paths, after)

    @property
    def done(self) -> bool:
        return all(path.exists() for path in self.outputs)

    def needs(self) -> Sequence[Work]:
        return self.after

    def resources(self) -> Reservation:
        saved = storage.load(self.plan, SavedPlan)
        return saved.resources if saved else Reservation()


@dataclass(frozen=True)
class Issued:
    """Tasks that fill a cache under `.build/`. The only declared output of each is its record."""

    key: str
    """A random key for each set of issued tasks, so that earlier records never count as done."""
    stages: list[list[tuple[str, str | None]]]
    """Each task's name, which begins with its rule, and its `only_after`."""

    @classmethod
    def save(cls, ledger: Ledger, owner: str, plans: Sequence[Plan]) -> "Issued":
        issued, counts = cls(f"{os.urandom(8).hex()}.0", []), Counter[str]()
        for _, stage in groupby(sorted(plans, key=attrgetter("stage")), attrgetter("stage")):
            issued.stages.append([])
            for plan in stage:
                name = f"{plan.rule}/{owner}/{counts[plan.rule]:06d}"
                issued.stages[-1].append((name, plan.only_after))
                counts[plan.rule] += 1
                _save(ledger, name, plan, issued.key, f"{name}/{issued.key}.json")
        return issued

    def tasks(self, ledger: Ledger) -> list[Task]:
        tasks: list[Task] = []
        for stage in self.stages:
            rules = {rule for _, rule in stage}
            before = {rule: [t for t in tasks if rule in (None, t.rule)] for rule in rules}
            tasks += [self._task(ledger, name, before[rule]) for name, rule in stage]
        return tasks

    def _task(self, ledger: Ledger, name: str, after: Sequence[Task]) -> Task:
        record = ledger.private / "steps" / name / f"{self.key}.json"
        return Task(name.partition("/")[0], plan_path(ledger, name), [record], after)
