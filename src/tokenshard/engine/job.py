"""The entry point of every rule.

python -m tokenshard.engine.job PLAN LOG THREADS                    for a task
python -m tokenshard.engine.job RECORD CLASS SETTINGS LOG THREADS   for a step
"""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

from tokenshard import console, startup
from tokenshard.engine import locks, storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.messages import Outbox
from tokenshard.engine.storage import PRIVATE, Json
from tokenshard.engine.tasks import SavedPlan
from tokenshard.errors import changed_meanwhile, plain_errors


def run_task(path: Path, threads: int) -> None:
    """Run the plan that is saved at `path`."""
    ledger = Ledger(_private(path).parent)
    if (saved := storage.load(path, SavedPlan)) is None:
        raise changed_meanwhile()

    with startup.importing():
        resolve_name(saved.kind)

    def work() -> Json:
        saved.run(ledger, threads)
        return {}

    _record(ledger, ledger.private / "steps" / saved.record, work)


def run_step(record: Path, threads: int, kind: str, settings_key: str) -> None:
    """Run the step of class `kind`, given as `module:name`, whose record this is."""
    with startup.importing():
        from tokenshard.config.settings import Settings  # Too slow to import for a task.
        from tokenshard.engine.steps import Build, Pending

        private, step_class = _private(record), resolve_name(kind)
    if (config := storage.load(private / "settings" / f"{settings_key}.json", Json)) is None:
        raise changed_meanwhile()
    build = Build(Settings.model_validate(config), in_job=True, threads=threads)
    names = record.parent.relative_to(private / "steps" / step_class.rule).parts
    try:
        step = build.get(step_class, *names)
        if not record.name.startswith(step.key):
            raise changed_meanwhile()
        _record(build.ledger, record, lambda: step.perform(threads))
    except Pending as pending:
        raise changed_meanwhile() from pending


def _private(path: Path) -> Path:
    return next(folder for folder in path.parents if folder.name == PRIVATE)


def _record(ledger: Ledger, record: Path, work: Callable[[], Json]) -> None:
    job = record.parent.relative_to(ledger.private / "steps").as_posix()
    with locks.exclusive(ledger, job, f"Waiting for an earlier attempt at {job} to end."):
        started = time.monotonic()
        outcome = work()
        usage = {"seconds": round(time.monotonic() - started, 3), "memory": _peak_memory()}
        storage.save(record, outcome | {"usage": usage})


@contextmanager
def _failures_told() -> Iterator[None]:
    """Leave the cause for the main process to print last, on its own terminal."""
    try:
        with plain_errors():
            yield
    except Exception:
        import traceback

        console.error(f"tokenshard has a bug; please report it.\n{traceback.format_exc().rstrip()}")
        sys.exit(1)


def _peak_memory() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss counts the parent's memory from before the exec.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(arguments: list[str]) -> None:
    subject, *step, log, threads = arguments
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # They are unused, and slow to start on many cores.
    startup.keep_freed_memory()
    path = Path(subject)
    locks.join_run(_private(path).parent)
    outbox = Outbox(_private(path), subject)
    with console.logging_to(Path(log)), console.heard_by(outbox), _failures_told():
        if step:
            run_step(path, int(threads), *step)
        else:
            run_task(path, int(threads))
        outbox.report()


if __name__ == "__main__":
    main(sys.argv[1:])
