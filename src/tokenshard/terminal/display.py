"""Showing the stages of a run: redrawn in place on a terminal, or as occasional lines in a log."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tokenshard.console import UNEVEN_UNITS
from tokenshard.terminal.stages import Stage
from tokenshard.units import format_amount, format_duration, plural

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ROWS = 10


def _figures(stage: Stage, now: float) -> list[str]:
    if not stage.unfinished:
        amount = [format_amount(stage.amount, stage.unit)] if stage.amount else []
        return ["done", " in ".join([*amount, format_duration(stage.ended - stage.started)])]
    if stage.fraction is None:
        return [f"for {format_duration(now - stage.started)}"]
    figures = [f"{int(100 * stage.fraction):3}%"]
    if stage.unit not in UNEVEN_UNITS and (estimate := stage.pace.estimate(now)):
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
        parts = [f"{s.name}: {', '.join(map(str.strip, _figures(s, now)))}" for s in active[:3]]
        if len(active) > 3:
            parts.append(plural(len(active) - 3, "more stage"))
        self.write(f"[{format_duration(now)}] {'; '.join(parts)}")


class LiveDisplay(Display):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)

    def write(self, line: str) -> None:
        self._console.out(line, highlight=False)

    def draw(self, status: str, stages: Sequence[Stage], now: float) -> None:
        with suppress(OSError):  # It fails if the terminal is not the process's own.
            if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
                return  # The run is in the background, and the shell has the terminal.
        self._live.start()
        self._console.show_cursor()  # After `kill -9` it would stay hidden.
        self._live.update(picture(status, stages, now, *self._console.size), refresh=True)

    def erase(self) -> None:
        self._live.stop()


def for_stderr() -> Display:
    live = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    return LiveDisplay() if live else LogDisplay()


def picture(
    status: str, stages: Sequence[Stage], now: float, width: int, height: int
) -> "RenderableType":
    """Return a row for each running stage and for the latest finished ones, and then the status."""
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    room = max(min(height - 2, _MOST_ROWS), 0)
    active = [stage for stage in stages if stage.unfinished]
    finished = [stage for stage in stages if not stage.unfinished]
    if len(active) > room:
        status += f", {plural(len(active) - room, 'more stage')}"
    names = min(width * 2 // 5, 44)
    bar = min(max(width - names - len("  100%  1000.0 MiB/s  1 h 20 min left"), 1), 30)
    columns = Column(width=names, no_wrap=True), Column(width=bar), Column(no_wrap=True)
    grid = Table.grid(*columns, padding=(0, 1))
    for stage in [*finished[max(len(finished) + len(active) - room, 0) :], *active[:room]]:
        name = stage.name
        if len(name) > names:  # Keep the end, which is where similar subjects differ.
            name = f"{name[: names // 2]}...{name[3 - names // 2 :]}"
        drawn = "" if stage.fraction is None else ProgressBar(1, stage.fraction)
        figures = _figures(stage, now)
        if bar == 1:
            del figures[1:-1]  # There is no room for the rate.
        grid.add_row(Text(name), drawn, Text("  ".join(figures)))
    return Group(grid, Text(f"[{format_duration(now)}] {status}", no_wrap=True))
