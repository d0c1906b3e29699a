"""Messages and progress, on standard error and in the running job's log.

A command prints each message at once. In the workflow a `Listener` takes them instead, so that the
main process can show those of all its jobs together.
"""

import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Literal, TextIO

from tokenshard.units import format_amount

Kind = Literal["note", "warning", "result", "error"]

UNEVEN_UNITS = ("merges",)
"""Work counted in these has no rate or time left: one item may take thousands of times another."""

_PREFIXES = {"warning": "Warning: ", "error": "Error: "}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_logs: list[TextIO] = []
_muted = ContextVar("muted", default=False)
_lead = ContextVar("lead", default="")


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    """Escape all that is not printable, line breaks and tabs too."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Return the lines of a table whose first `left` columns are aligned left, and the rest right.

    No cell is shortened, wrapped or read as markup.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(justify="left" if n < left else "right") for n in range(len(rows[0])))
    grid = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(one_line(cell)) for cell in row))
    lines = Console(width=sys.maxsize).render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def worded(kind: Kind, message: str) -> str:
    """Return a message as the user reads it."""
    return printable(_PREFIXES.get(kind, "") + message)


class Listener:
    """Receives every message and all progress. This one prints them at once."""

    def hear(self, kind: Kind, message: str) -> None:
        sys.stderr.write(worded(kind, message) + "\n")

    def follow(self, progress: "Progress") -> bool:
        """Receive a progress update. Return False to have progress printed as ordinary lines."""
        return False


_listeners = [Listener()]


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """Give the messages of all threads to `listener`."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Start this thread's messages with `subject`, to tell them from those of similar jobs."""
    token = _lead.set(f"{subject}: ")
    try:
        yield
    finally:
        _lead.reset(token)


def tell(kind: Kind, message: str) -> None:
    message = _lead.get() + message
    _listeners[-1].hear(kind, message)
    log(worded(kind, message))


def say(message: str) -> None:
    """Tell the user something now."""
    if not _muted.get():
        tell("note", message)


def conclude(message: str) -> None:
    """Say what was built. The workflow shows it when the run ends, after the warnings."""
    tell("result", message)


def log(message: str) -> None:
    for stream in _logs:
        stream.write(printable(message) + "\n")
        stream.flush()


def warn(message: str) -> None:
    """Warn the user. The workflow shows each distinct warning once, when the run ends."""
    if not _muted.get():
        tell("warning", message)


@contextmanager
def muted(really: bool) -> Iterator[None]:
    """If `really` is true, suppress this thread's notes and warnings, which the user has seen."""
    token = _muted.set(really)
    try:
        yield
    finally:
        _muted.reset(token)


def error(message: str) -> None:
    tell("error", message)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Copy every message to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        _logs.append(file)
        try:
            yield
        finally:
            _logs.remove(file)


class Progress:
    """Reports rate and time left every few seconds, so short work stays silent. Thread-safe."""

    INTERVAL = 5.0

    def __init__(self, label: str, total: int, unit: str = "bytes", done: int = 0) -> None:
        self.label, self.total, self.unit = label, total, unit
        self.done = self.resumed = done
        self._started = self._reported = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        with self._lock:
            self.done += amount
            followed, now = _listeners[-1].follow(self), time.monotonic()
            if now - self._reported >= self.INTERVAL and self.done > self.resumed:
                self._reported = now
                (log if followed else say)(self._line(now - self._started))

    def _line(self, seconds: float) -> str:
        gained, to_go = self.done - self.resumed, max(self.total - self.done, 0)
        done, total = (format_amount(n, self.unit) for n in (self.done, self.total))
        line = f"{self.label}: {done} of {total}"
        if self.unit in UNEVEN_UNITS:
            return line
        # So little work would give a rate that reflects only start-up time.
        if 100 * gained < to_go and seconds < 60:
            return line
        rate = gained / seconds
        left = timedelta(seconds=round(to_go / rate))
        return f"{line}, {format_amount(rate, self.unit)}/s, {left} left"
