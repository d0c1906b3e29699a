"""Tracking the progress of each stage of a run.

A stage is the jobs of one rule for one subject, such as the `encode` jobs of a dataset. Later
stages depend on what earlier ones find, so the time left is estimated for each stage but not for
the whole run.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from tokenshard import console
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.messages import Report
from tokenshard.engine.tasks import Task, Work

TITLES = {
    "resolve_revision": "Asking the Hub",
    "fetch_published_documents": "Fetching documents",
    "list_sources": "Listing files",
    "fetch": "Fetching",
    "scan": "Scanning",
    "checksum": "Checking documents",
    "index_items": "Indexing benchmarks",
    "examine": "Examining",
    "judge": "Curating",
    "fetch_manifest": "Fetching the manifest",
    "fetch_published_tokenizer": "Fetching a tokenizer",
    "fetch_tokenizer": "Fetching a tokenizer",
    "keep_model": "Copying a tokenizer",
    "draw_sample": "Drawing a sample",
    "count_words": "Counting words",
    "count_share": "Counting words",
    "train_tokenizer": "Training",
    "save_tokenizer": "Converting a tokenizer",
    "tokenizer_file": "Writing a tokenizer",
    "plan": "Planning",
    "encode": "Encoding",
    "layout": "Laying out",
    "shuffle": "Shuffling",
    "shard": "Writing shards",
    "val_bytes": "Counting bytes",
    "finish": "Finishing",
    "claim_folder": "Checking the folder",
    "download": "Downloading",
    "finish_download": "Finishing",
    "write_report": "Writing the report",
}
"""The title shown to the user for each rule. A rule that is not listed is shown by its name."""

_HASH = re.compile(r"[0-9a-f]{16,}")
_FOLDERS = ("datasets", "blends", "tokenizers")


def owner_of(ledger: Ledger, output: Path, work: Work) -> str:
    """Return the name of a step or, for a task, of the step or folder that it works for."""
    if not output.is_relative_to(ledger.private):
        return ledger.name(output.parent)
    name = output.parent.relative_to(ledger.private / "steps" / work.rule)
    return (name.parent if isinstance(work, Task) else name).as_posix()


@dataclass(frozen=True)
class Job:
    rule: str
    owner: str
    name: str
    """The path of its plan or record, under which it reports its progress."""
    is_step: bool = False
    weight: float = 1.0
    """The job's expected duration, relative to the other jobs of its stage."""
    files: Sequence[Path] = ()
    """The outputs that users see."""

    @classmethod
    def of(cls, ledger: Ledger, output: Path, work: Work) -> Self:
        owner = owner_of(ledger, output, work)
        if not isinstance(work, Task):
            return cls(work.rule, owner, str(output), is_step=True)
        files = () if output.is_relative_to(ledger.private) else work.outputs
        return cls(work.rule, owner, str(work.plan), False, work.resources().seconds or 1, files)

    @property
    def stage(self) -> tuple[str, str]:
        return self.rule, self.owner

    @property
    def title(self) -> str:
        return TITLES.get(self.rule, self.rule)

    @property
    def subject(self) -> str:
        """The owner's name, without the parts that mean nothing to the user."""
        names = [name for name in self.owner.split("/") if not _HASH.fullmatch(name)]
        names = names[1:] if names and names[0] in TITLES and not self.is_step else names
        names = names[1:] if names and names[0] in _FOLDERS else names
        return "/".join(name for name in names if name not in self.title.split())


class _Sample(NamedTuple):
    time: float
    fraction: float
    amount: int


class Pace:
    """Measures the recent speed of work, and gives no estimate until it has enough samples.

    Timing starts at the first progress, so a wait in a queue or a slow start does not count.
    """

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()
        self._began = 0.0

    def record(self, now: float, fraction: float, amount: int) -> None:
        samples = self._samples
        if not samples:
            self._began = now
        age = now - self._began
        if fraction > (samples[-1].fraction if samples else 0):
            if len(samples) > 2 and now - samples[-2].time < age / 100:
                samples.pop()
            samples.append(_Sample(now, fraction, amount))
        while len(samples) > 4 and now - samples[1].time > max(age / 2, 20):
            samples.popleft()

    def estimate(self, now: float) -> tuple[float, float] | None:
        """Return the amount per second and the seconds left."""
        if len(self._samples) < 3:
            return None
        first, last = self._samples[0], self._samples[-1]
        span, gain = last.time - first.time, last.fraction - first.fraction
        stalled = now - last.time > max(span, 5)
        if stalled or span < 1 or (gain < 0.03 and span < 60):
            return None
        span = max(span, now - first.time - span / (len(self._samples) - 1))
        return max(last.amount - first.amount, 0) / span, (1 - last.fraction) * span / gain


class Stage:
    """The progress of one rule's jobs for one subject.

    `fraction` never falls, even if a job is retried or more jobs join. But a step may go through
    several kinds of work, each of which has its own title and starts again from zero.
    """

    def __init__(self, first: Job, now: float) -> None:
        self.first, self.title = first, first.title
        self.started, self.ended = now, now
        self.fraction: float | None = None
        """The fraction that is done, or None while that is unknown."""
        self.amount, self.unit, self.pace = 0, "bytes", Pace()
        self.unfinished: dict[str, Job] = {}
        self.jobs = self._finished_amount = 0
        self._weight = self._finished_weight = 0.0

    @property
    def name(self) -> str:
        return console.one_line(f"{self.title} {self.first.subject}".strip())

    def add(self, job: Job) -> None:
        if job.name not in self.unfinished:
            self.unfinished[job.name] = job
            self.jobs += 1
            self._weight += job.weight

    def finish(self, job: Job, report: Report | None, written: int, now: float) -> None:
        """Count a finished job. If it made no report, its amount is the bytes `written`."""
        del self.unfinished[job.name]
        self._finished_weight += job.weight
        self._finished_amount += report.done - report.resumed if report else written
        self.unit = report.unit if report else self.unit
        if not self.unfinished:
            self.title, self.ended = job.title, now
            self.fraction, self.amount = 1.0, self._finished_amount

    def update(self, reports: dict[str, Report], now: float) -> None:
        """Update the progress from the running jobs' reports, which are keyed by their names."""
        weight, amount = self._finished_weight, self._finished_amount
        for name, report in reports.items():
            if self.first.is_step and not self._follow_step(report):
                return
            weight += self.unfinished[name].weight * min(report.done / max(report.total, 1), 1)
            amount += report.done - report.resumed
            self.unit = report.unit
        if reports or self.jobs > 1:
            self.fraction = max(self.fraction or 0, min(weight / self._weight, 0.99))
            self.amount = max(self.amount, amount)
            self.pace.record(now, self.fraction, self.amount)

    def _follow_step(self, report: Report) -> bool:
        """Set the title to what the step is doing now. Return False if that is not known."""
        known = report.done < report.total
        title = report.label if known else self.first.title
        if title != self.title:
            self.title, self.fraction, self.amount, self.pace = title, None, 0, Pace()
        return known
