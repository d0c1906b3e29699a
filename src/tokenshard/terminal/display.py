"""Showing the stages of a run: redrawn in place on a terminal, or as occasional lines in a log."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from tokenshard import console
from tokenshard.terminal.stages import Stage
from tokenshard.units import format_amount, format_duration, plural

_MOST_ROWS = 10
_FIGURES_WIDTH = len(" 100%  1000.0 MiB/s  1 h 20 min left")
_CLEAR_BELOW, _WRAP_OFF, _WRAP_ON = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


def name_of(stage: Stage) -> str:
    name = f"{stage.title} {stage.first.subject}".strip()
    return console.printable(name).replace("\n", " ").replace("\t", " ")


def _figures(stage: Stage, now: float) -> list[str]:
    if not stage.unfinished:
        amount = [format_amount(stage.amount, stage.unit)] if stage.amount else []
        return ["done", " in ".join([*amount, format_duration(stage.ended - stage.started)])]
    if stage.fraction is None:
        return [f"for {format_duration(now - stage.started)}"]
    figures = [f"{int(100 * stage.fraction):3}%"]
    if estimate := stage.pace.estimate(now):
        rate, left = estimate
        if rate >= 1:
            figures.append(f"{format_amount(rate, stage.unit)}/s")
        figures.append(f"{format_duration(max(left, 1))} left")
    return figures


class Display:
    """The base display, which prints messages but no progress. `--quiet` uses it."""

    def write(self, line: str) -> None:
        """Print a permanent line, which later drawing does not erase."""
        sys.stderr.write(line + "\n")

    def draw(self, status: str, stages: Sequence[Stage], now: float) -> None:
        """Show the stages, oldest first. `now` is in seconds since the run began."""

    def erase(self) -> None:
        """Erase the progress rows, and leave the permanent lines."""


class LogDisplay(Display):
    """Writes a line after 10 s, and then at doubling intervals of up to half an hour."""

    def __init__(self) -> None:
        self._due = 10.0

    def draw(self, status: str, stages: Sequence[Stage], now: float) -> None:
        active = [stage for stage in stages if stage.unfinished]
        if now < self._due or not active:
            return
        self._due = now + min(now, 1800)
        parts = [f"{name_of(s)}: {', '.join(map(str.strip, _figures(s, now)))}" for s in active[:3]]
        if len(active) > 3:
            parts.append(plural(len(active) - 3, "more stage"))
        self.write(f"[{format_duration(now)}] {'; '.join(parts)}")


class LiveDisplay(Display):
    """Draws below the cursor, and leaves the cursor where it was.

    Stray output and a change of the terminal's size then leave no old rows behind.
    """

    def write(self, line: str) -> None:
        self.erase()
        super().write(line)

    def draw(self, status: str, stages: Sequence[Stage], now: float) -> None:
        width, height = os.get_terminal_size(sys.stderr.fileno())
        lines = ["", *rows(status, stages, now, width or 80, (height or 24) - 2)]
        self._send(_WRAP_OFF + "\n".join(lines) + f"{_WRAP_ON}\r\x1b[{len(lines) - 1}A")

    def erase(self) -> None:
        self._send("")

    def _send(self, text: str) -> None:
        # This fails if the terminal is not the process's controlling terminal.
        with suppress(OSError):
            if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
                return  # The run is in the background, and the shell has the terminal.
        sys.stderr.write(_CLEAR_BELOW + text)
        sys.stderr.flush()


def for_stderr() -> Display:
    live = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    return LiveDisplay() if live else LogDisplay()


def rows(status: str, stages: Sequence[Stage], now: float, width: int, height: int) -> list[str]:
    """Return a row for each running stage and for the latest finished ones, and then the status."""
    room = max(min(height - 1, _MOST_ROWS), 0)
    active = [stage for stage in stages if stage.unfinished]
    finished = [stage for stage in stages if not stage.unfinished]
    shown = [*finished[max(len(finished) + len(active) - room, 0) :], *active[:room]]
    if len(active) > room:
        status += f", {plural(len(active) - room, 'more stage')}"
    names = max(min(width - _FIGURES_WIDTH - 1, 44), min(width // 2, 22))
    bar = min(width - names - _FIGURES_WIDTH - 3, 30)
    lines = [_row(stage, now, names, bar, width - 1) for stage in shown]
    return [*lines, f"[{format_duration(now)}] {status}"[: width - 1]]


def _row(stage: Stage, now: float, names: int, bar: int, width: int) -> str:
    name, figures = name_of(stage), _figures(stage, now)
    if len(name) > names:  # Keep the end of the subject, which is where similar subjects differ.
        kept = names - len(stage.title) - 4
        name = f"{stage.title} ...{name[-kept:]}" if kept > 3 else stage.title[:names]
    cells = [name.ljust(names)]
    if bar >= 8:
        filled = int(bar * (stage.fraction or 0))
        marks = "█░" if sys.stderr.encoding.lower() == "utf-8" else "#-"
        drawn = marks[0] * filled + marks[1] * (bar - filled)
        cells.append(" " * bar if stage.fraction is None else drawn)
    while len(line := " ".join([*cells, "  ".join(figures)])) > width and len(figures) > 1:
        del figures[1]  # Drop the rate first, and then the time left.
    return line[:width]
