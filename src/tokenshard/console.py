"""Messages and progress, on standard error and in the running job's log.

Progress is printed as whole lines, since many jobs share one terminal.
"""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import TextIO

from tokenshard.units import format_count, format_size

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_logs: list[TextIO] = []
_muted = ContextVar("muted", default=False)


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(message: str) -> None:
    sys.stderr.write(printable(message) + "\n")
    log(message)


def log(message: str) -> None:
    for stream in _logs:
        stream.write(printable(message) + "\n")
        stream.flush()


def warn(message: str) -> None:
    if not _muted.get():
        say(f"Warning: {message}")


@contextmanager
def muted(really: bool) -> Iterator[None]:
    """Drop this thread's warnings, which the user has had already."""
    token = _muted.set(really)
    try:
        yield
    finally:
        _muted.reset(token)


def error(message: str) -> None:
    say(f"Error: {message}")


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
        self._label, self._total, self._unit = label, total, unit
        self._done = self._resumed = done
        self._started = self._reported = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now - self._reported < self.INTERVAL or self._done <= self._resumed:
                return
            self._reported = now
            rate = (self._done - self._resumed) / (now - self._started)
            left = timedelta(seconds=round(max(self._total - self._done, 0) / rate))
            done, total, speed = (self._show(n) for n in (self._done, self._total, rate))
            say(f"{self._label}: {done} of {total}, {speed}/s, {left} left")

    def _show(self, amount: float) -> str:
        if self._unit == "bytes":
            return format_size(amount)
        return f"{format_count(amount)} {self._unit}"
