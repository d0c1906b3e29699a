"""Follows a run's jobs, shows their progress, and says how the run ended."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenshard import console
from tokenshard.engine.messages import Report
from tokenshard.engine.run import Run
from tokenshard.terminal.display import name_of
from tokenshard.terminal.failures import Failure
from tokenshard.terminal.stages import Job, Stage
from tokenshard.terminal.transcript import Transcript
from tokenshard.units import format_duration, plural

_TICK = 0.2
_MOST_FAILURES = 3


class Watcher:
    """Tracks a run's jobs. The scheduler calls it from any thread, at a constant cost per job."""

    def __init__(self, run: Run, transcript: Transcript) -> None:
        self._run, self._transcript, self._lock = run, transcript, transcript.lock
        self._began = time.monotonic()
        self._active: dict[tuple[str, str], Stage] = {}
        self._finished: list[Stage] = []
        self._running: dict[str, Stage] = {}
        self._failures: dict[str, Failure] = {}
        self._written: defaultdict[Path, list[str]] = defaultdict(list)
        self._any_started = False
        self.stopped = False
        """Whether the run was told to stop."""

    def _now(self) -> float:
        return time.monotonic() - self._began

    def started(self, job: Job, fellows: Callable[[], Iterable[Job]]) -> None:
        """Note the start of a job.

        `fellows` lists all the jobs of its stage, and is called once per stage.
        """
        with self._lock:
            if not self._any_started and self._run.writing:
                self._run.inbox.watch()
            self._any_started = True
            key = job.rule, job.owner
            stage = self._active[key] = self._active.get(key) or Stage(job, self._now())
            if job.log not in stage.unfinished:
                for each in [job] if job.is_step else [job, *fellows()]:
                    stage.add(each)
            self._running[job.log] = stage
            if self._failures.pop(job.log, None):
                console.say(f"{name_of(stage)}: a job failed, and is being tried again.")

    def finished(self, job: Job) -> None:
        report, written = self._run.inbox.last_report(job.log), 0
        with self._lock:
            for path in job.files:
                self._written[path.parent].append(path.name)
                with suppress(OSError):
                    written += path.stat().st_size
            if (stage := self._running.pop(job.log, None)) is None:
                return
            stage.finish(stage.unfinished[job.log], report, written, self._now())
            if not stage.unfinished:
                del self._active[job.rule, job.owner]
                if stage.amount >= 2**20 or stage.ended - stage.started >= 3:
                    self._finished.append(stage)

    def failed(self, failure: Failure) -> None:
        """Note a failure. If the same one is reported twice, the first report is kept."""
        with self._lock:
            if [job for job in failure.jobs if self._running.pop(job.log, None)]:
                self._failures[failure.jobs[0].log] = failure

    def rejected(self, jobs: Iterable[Job]) -> None:
        """Note that a cluster would not take these jobs. Its message is shown by the workflow."""
        with self._lock:
            for job in jobs:
                self._running.pop(job.log, None)

    def refresh(self) -> None:
        """Collect the running jobs' messages and progress, and draw the display."""
        found: dict[str, Report] = {}
        if self._run.writing:
            self._run.inbox.deliver("note")
            with self._lock:
                logs = list(self._running)
            found = self._run.inbox.reports(logs)
        with self._lock:
            now, by_stage = self._now(), defaultdict[Stage, dict[str, Report]](dict)
            for log in found.keys() & self._running.keys():
                by_stage[self._running[log]][log] = found[log]
            for stage in self._active.values():
                stage.update(by_stage[stage], now)
            stages = [*self._finished, *self._active.values()]
            self._transcript.display.draw(self._status(), stages, now)

    def _status(self) -> str:
        jobs = plural(len(self._running), "job")
        if self.stopped:
            return f"Stopping {jobs}"
        if self._failures:
            return f"A job has failed; waiting for {jobs}"
        return f"{jobs} under way" if self._running else "Planning"

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        """Refresh the display on a thread, which takes little time however many jobs run."""
        over = threading.Event()

        def tick() -> None:
            pause = _TICK
            # If the terminal has gone, stop drawing and let the build go on.
            with suppress(OSError):
                while not over.wait(pause):
                    before = time.monotonic()
                    self.refresh()
                    pause = min(max(_TICK, 20 * (time.monotonic() - before)), 5)

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            self._transcript.display.erase()

    def tell_success(self, is_narrowed: bool = False) -> None:
        """List the written files that no step has reported, and say how long the run took."""
        described = {Path(line.partition(": ")[0]) for line in self._transcript.heard("result")}
        for folder, names in self._written.items():
            if not described & {folder, *folder.parents}:
                files = ", ".join(sorted(names)) if len(names) <= 4 else plural(len(names), "file")
                console.conclude(f"{folder}: wrote {files}.")
        if self._any_started:
            console.conclude(f"Finished in {format_duration(self._now())}.")
        elif is_narrowed:
            console.conclude(
                "No job ran. --until and --omit-from know only the jobs up to the next checkpoint, "
                "so work may be left: name a file or a folder as the target instead."
            )
        else:
            console.conclude("Nothing to be done: all that was asked for is up to date.")

    def tell_failure(self) -> bool:
        """Report the failures that no job explained. Return False if no cause is known at all."""
        if self.stopped and not self._transcript.heard("error"):
            console.error("The run was interrupted.\nRun the same command to go on from here.")
        elif not self.stopped:
            causes = (f.cause() for f in self._failures.values() if not f.was_explained())
            distinct = list(dict.fromkeys(causes))
            for cause in distinct[:_MOST_FAILURES]:
                console.error(cause)
            if more := len(distinct[_MOST_FAILURES:]):
                console.error(f"{plural(more, 'more job')} failed; see the log in .snakemake/log.")
        return bool(self._transcript.heard("error"))
