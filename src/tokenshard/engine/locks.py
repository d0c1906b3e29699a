"""Locks that the kernel frees when their holder dies, so `kill -9` leaves none behind.

Jobs can outlive a run that is killed. So `.build/jobs` names the run whose jobs may work. Each job
shares a lock on that file, and exits once the name has gone. Whoever next takes the data folder
erases the name and waits for the lock, before reading or changing anything.
"""

import fcntl
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import PRIVATE
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, locked

RUN_VARIABLE = "TOKENSHARD_RUN"
"""The environment variable that gives each job the name of its run."""
THIS_RUN = os.urandom(8).hex()


@contextmanager
def claim_data_folder(root: Path) -> Iterator[None]:
    """Keep other runs, and readers, out of a data folder."""
    (root / PRIVATE).mkdir(parents=True, exist_ok=True)
    with (root / PRIVATE / "lock").open("ab") as file:
        _claim(root, file, fcntl.LOCK_EX)
        (jobs := root / PRIVATE / "jobs").write_text(THIS_RUN)
        try:
            yield
        finally:
            with suppress(OSError):
                os.truncate(jobs, 0)


@contextmanager
def keeping_still(root: Path) -> Iterator[None]:
    """Keep runs out of a data folder while it is read. The folder may be read-only."""
    if not (lock := root / PRIVATE / "lock").exists():
        yield
        return
    with lock.open("rb") as file:
        _claim(root, file, fcntl.LOCK_SH)
        yield


def _claim(root: Path, file: IO[bytes], mode: int) -> None:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"{root}: another run is using this data folder.\n"
            + remedies("wait for it to end", "set another <data_dir>")
        ) from None
    except OSError:
        console.warn(f"{root}: this file system has no locks; start one run at a time.")
        return
    with suppress(OSError):  # The folder may be new, or read-only.
        if (jobs := root / PRIVATE / "jobs").stat().st_size:
            os.truncate(jobs, 0)
        with locked(jobs, "Stopping the jobs that a killed run left behind."):
            pass


@cache
def join_run(root: Path) -> None:
    """Tie this process to the run that started it, if any: exit as soon as that run is replaced."""
    if (run := os.environ.get(RUN_VARIABLE)) is None:
        return
    jobs = root / PRIVATE / "jobs"

    def exit_if_replaced() -> None:
        with suppress(OSError):  # A shared file system may fail for a moment.
            if jobs.exists() and jobs.read_text() == run:
                return
            try:
                print(
                    f"{root}: this job's run has ended, so it stops.", file=sys.stderr, flush=True
                )
            finally:
                os._exit(1)

    def watch() -> None:
        while True:
            time.sleep(1)
            exit_if_replaced()

    with suppress(OSError):  # The descriptor stays open, and so locked, until the process ends.
        fcntl.flock(os.open(jobs, os.O_RDONLY), fcntl.LOCK_SH)
    exit_if_replaced()
    threading.Thread(target=watch, daemon=True).start()


def exclusive(
    ledger: Ledger, subject: str, waiting: str | None = None
) -> AbstractContextManager[None]:
    """Wait until no other job works on `subject`."""
    return locked(ledger.private / "locks" / fingerprint(subject), waiting)
