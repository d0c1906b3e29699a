"""Follows a run's jobs, shows their progress, and says how the run ended."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenshard import console
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.messages import Report
from tokenshard.engine.run import Run
from tokenshard.engine.tasks import Task, Work
from tokenshard.terminal import display, failures
from tokenshard.terminal.stages import Job, Stage, owner_of
from tokenshard.terminal.transcript import Transcript
from tokenshard.units import format_duration, plural

_TICK = 0.2
_MOST_FAILURES = 3


class Watcher:
    """Tracks a run's jobs by Snakemake's numbers for them, at a constant cost per job."""

    def __init__(
        self,
        run: Run,
        transcript: Transcript,
        ledger: Ledger,
        work: Mapping[Path, Work],
        is_narrowed: bool,
    ) -> None:
        """`work` is all that Snakemake has been told of, by the path of its first output."""
        self._run, self._transcript, self._lock = run, transcript, transcript.lock
        self._ledger, self._work, self._is_narrowed = ledger, work, is_narrowed
        self._began = time.monotonic()
        self._active: dict[tuple[str, str], Stage] = {}
        self._finished: list[Stage] = []
        self._running: dict[int, Job] = {}
        self._failures: dict[str, str] = {}
        """The cause of each job's failure, by the job's name; empty if the job gave it itself."""
        self._written: defaultdict[Path, set[str]] = defaultdict(set)
        self._any_started = False
        self.stopped_early = False
        """Whether the scheduler gave up, as it does after a failed job or a signal."""

    def _now(self) -> float:
        return time.monotonic() - self._began

    def started(self, number: int, output: Path) -> None:
        """Note the start of a job. The first task of a stage brings all the others with it."""
        if (work := self._work.get(output)) is None:
            return
        job = Job.of(self._ledger, output, work)
        with self._lock:
            stage = self._active.setdefault(job.stage, Stage(job, self._now()))
            if job.name not in stage.unfinished:
                for each in [job, *([] if job.is_step else self._waiting(job))]:
                    stage.add(each)
            self._running[number], self._any_started = job, True
            for path in job.files:
                self._written[path.parent].add(path.name)
            if self._failures.pop(job.name, None) is not None:
                console.say(f"{stage.name}: a job failed, and is being tried again.")

    def _waiting(self, first: Job) -> Iterator[Job]:
        for output, work in list(self._work.items()):
            is_alike = isinstance(work, Task) and work.rule == first.rule
            if is_alike and owner_of(self._ledger, output, work) == first.owner and not work.done:
                yield Job.of(self._ledger, output, work)

    def finished(self, number: int) -> None:
        with self._lock:
            if (job := self._running.pop(number, None)) is None:
                return
            report, written = self._run.inbox.last_report(job.name), 0
            with suppress(OSError):
                written = sum(path.stat().st_size for path in job.files)
            stage = self._active[job.stage]
            stage.finish(job, report, written, self._now())
            if not stage.unfinished:
                del self._active[job.stage]
                if stage.amount >= 2**20 or stage.ended - stage.started >= 3:
                    self._finished.append(stage)

    def failed(
        self, number: int, rule: str, logs: Sequence[str], message: str, rejected: bool
    ) -> None:
        with self._lock:
            if job := self._running.pop(number, None):
                self._failures[job.name] = (
                    failures.rejection(message)
                    if rejected
                    else failures.cause(f"{job.title} {job.subject}".strip(), rule, logs, message)
                )

    def _refresh(self) -> None:
        """Collect the running jobs' messages and progress, and draw the display."""
        reports: dict[str, Report] = {}
        if self._run.writing:
            self._run.inbox.deliver("note")
            reports = self._run.inbox.reports([job.name for job in list(self._running.values())])
        with self._lock:
            now = self._now()
            for stage in self._active.values():
                stage.update({n: each for n, each in reports.items() if n in stage.unfinished}, now)
            jobs = plural(len(self._running), "job")
            status = f"{jobs} under way" if self._running else "Planning"
            if self._failures:
                status = f"A job has failed; waiting for {jobs}"
            self._transcript.display.draw(status, [*self._finished, *self._active.values()], now)

    @contextmanager
    def watching(self, show_progress: bool) -> Iterator[None]:
        """Refresh the display on a thread, which takes little time however many jobs run."""
        over = threading.Event()
        self._run.inbox.is_watched = True
        if show_progress:
            self._transcript.display = display.for_stderr()

        def tick() -> None:
            pause = _TICK
            # If the terminal has gone, stop drawing and let the build go on.
            with suppress(OSError):
                while not over.wait(pause):
                    before = time.monotonic()
                    self._refresh()
                    pause = min(max(_TICK, 20 * (time.monotonic() - before)), 5)

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            self._transcript.display.erase()

    def tell_success(self) -> None:
        """List the written files that no step has reported, and say how long the run took."""
        described = {Path(line.partition(": ")[0]) for line in self._transcript.heard("result")}
        for folder, names in self._written.items():
            if not described & {folder, *folder.parents}:
                files = ", ".join(sorted(names)) if len(names) <= 4 else plural(len(names), "file")
                console.conclude(f"{folder}: wrote {files}.")
        if self._any_started:
            console.conclude(f"Finished in {format_duration(self._now())}.")
        elif self._is_narrowed:
            console.conclude(
                "No job ran. --until and --omit-from know only the jobs up to the next checkpoint, "
                "so work may be left: name a file or a folder as the target instead."
            )
        else:
            console.conclude("Nothing to be done: all that was asked for is up to date.")

    def tell_failure(self, has_other_errors: bool) -> bool:
        """Report the failures that no job explained. Return False if no cause is known at all."""
        causes = list(dict.fromkeys(filter(None, self._failures.values())))
        if self.stopped_early and not (
            causes or has_other_errors or self._transcript.heard("error")
        ):
            causes = [failures.INTERRUPTED]
        for cause in causes[:_MOST_FAILURES]:
            console.error(cause)
        if more := len(causes[_MOST_FAILURES:]):
            console.error(f"{plural(more, 'more job')} failed; see the log in .snakemake/log.")
        return bool(self._transcript.heard("error"))
