"""How a job's messages and progress reach the main process, from any node.

Each message is a file in `.build/messages/<kind>/`. The file is named by a hash of its text, so a
message that many jobs send is stored only once.
"""

import json
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.files import fingerprint, write_bytes


class Report(NamedTuple):
    """How far one job has come."""

    label: str
    done: int
    total: int
    unit: str
    resumed: int = 0
    """The part of `done` that an earlier run did."""


class _Box:
    def __init__(self, private: Path) -> None:
        self._folder = private / "messages"
        self._watched = self._folder / "watched"
        """This file exists while the main process displays the jobs' notes and progress."""

    def _report_path(self, job: str) -> Path:
        return self._folder / "progress" / f"{fingerprint(job)}.json"


class Outbox(_Box, console.Listener):
    """The sending side, used by a job. A job is identified by the path of its plan or record."""

    def __init__(self, private: Path, job: str) -> None:
        super().__init__(private)
        self._path, self._is_watched = self._report_path(job), self._watched.exists()
        self._progress: console.Progress | None = None
        self._started = self._due = time.monotonic()
        self._lock = threading.Lock()

    def hear(self, kind: console.Kind, message: str) -> None:
        if kind != "note" or self._is_watched:
            with suppress(OSError):  # On a full disk, the message is printed instead.
                path = self._folder / kind / f"{fingerprint(message)}.txt"
                write_bytes(path, message.encode(errors="backslashreplace"))
                return
        super().hear(kind, message)

    def follow(self, progress: console.Progress) -> bool:
        if not self._is_watched:
            return False
        with self._lock:
            if not _is_part_of(progress, self._progress):
                self._progress = progress
                if (now := time.monotonic()) >= self._due:
                    # A long job reports less often, to spare a shared file system.
                    self._due = now + min(max((now - self._started) / 20, 0.25), 10)
                    self.report()
        return True

    def report(self) -> None:
        """Write down how far the job has come."""
        if (each := self._progress) is not None:
            report = Report(each.label, each.done, each.total, each.unit, each.resumed)
            with suppress(OSError):
                write_bytes(self._path, json.dumps(report).encode())


def _is_part_of(inner: console.Progress, outer: console.Progress | None) -> bool:
    """Say whether `inner` is a piece of larger work, as one file is of a fetch."""
    if outer is None or outer.unit != inner.unit:
        return False
    return outer.done < outer.total and inner.total < outer.total


class Inbox(_Box):
    """The receiving side, used by the main process. Use it only while the data folder is locked."""

    is_watched = False
    """Whether jobs are to leave their notes and progress here too, from the next `reset` on."""

    def reset(self) -> None:
        """Discard the messages that a killed run left, except warnings, which nobody has seen."""
        self._watched.unlink(missing_ok=True)
        for kind in ("note", "result", "error", "progress"):
            shutil.rmtree(self._folder / kind, ignore_errors=True)
        if self.is_watched:
            write_bytes(self._watched, b"")

    def deliver(self, *kinds: console.Kind) -> None:
        """Pass the waiting messages of these kinds to the console, oldest first."""
        for kind in kinds:
            found = []
            for path in (self._folder / kind).glob("*.txt"):
                with suppress(OSError):
                    found.append((path.stat().st_mtime_ns, path.read_text("utf-8", "replace")))
                    path.unlink()
            for _, message in sorted(found):
                console.tell(kind, message)

    def reports(self, jobs: Iterable[str]) -> dict[str, Report]:
        """Return the latest report of each of these jobs that has made one."""
        # NFS caches a failed lookup until the folder is listed again, so list it first.
        present = {*(self._folder / "progress").glob("*.json")}
        paths = {job: path for job in jobs if (path := self._report_path(job)) in present}
        return {job: report for job, path in paths.items() if (report := _read(path))}

    def last_report(self, job: str) -> Report | None:
        """Return the report of a job that has finished, and remove it."""
        report = _read(path := self._report_path(job))
        with suppress(OSError):
            path.unlink()
        return report


def _read(path: Path) -> Report | None:
    try:
        return Report(*json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
