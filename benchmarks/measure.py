"""What the benchmarks share: timing a function in a fresh process, and showing the results.

A measured function lives at the top level of its script, takes and returns JSON values, and
imports what it needs itself: it may run under a peer's interpreter, which lacks tokenshard.
"""

import argparse
import importlib
import json
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_readings: dict[str, float] = {}


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_mb: float
    """The process's resident memory, at its highest before the timed part ended."""
    value: Any
    """What the function returned."""


class FailedError(Exception):
    """The function did not finish. The message is the last line that its process wrote."""


def parser(description: str | None) -> argparse.ArgumentParser:
    """The flags that every benchmark has."""
    flags = argparse.ArgumentParser(description=description)
    add = flags.add_argument
    add("--peers", default=sys.executable, metavar="PYTHON", help="has the peers installed")
    add("--tokenizers-1", metavar="PYTHON", help="has tokenizers 1.0 (default: as --peers)")
    add("--repeats", type=int, default=3, help="runs of each case; the fastest counts")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    return flags


def run(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    python: str | None = None,
    cores: int | None = None,
    repeats: int = 1,
    timeout: float | None = None,
) -> Result:
    """The fastest of `repeats` calls, each in a fresh process that may use `cores` cores."""
    script = Path(function.__code__.co_filename).resolve()
    call = json.dumps([str(script), function.__name__, arguments, cores], default=str)
    environment = os.environ | ({"RAYON_NUM_THREADS": str(cores)} if cores else {})
    results = []
    for _ in range(repeats):
        with tempfile.NamedTemporaryFile("r") as answer:
            command = [python or sys.executable, __file__, call, answer.name]
            try:
                process = subprocess.run(
                    command, env=environment, capture_output=True, timeout=timeout
                )
            except subprocess.TimeoutExpired as error:
                raise FailedError(f"took over {timeout} s") from error
            if process.returncode:
                lines = process.stderr.decode(errors="replace").strip().splitlines()
                raise FailedError(lines[-1] if lines else f"exit status {process.returncode}")
            results.append(Result(**json.load(answer)))
    return min(results, key=lambda result: result.seconds)


@contextmanager
def timed() -> Iterator[None]:
    """Marks the part of a measured function that counts. Without it, the whole does."""
    started = time.perf_counter()
    yield
    _readings.setdefault("seconds", time.perf_counter() - started)
    _readings.setdefault("peak_mb", _peak_bytes() / 1e6)


def table(rows: Sequence[Row]) -> str:
    """In Markdown."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)


def report(rows: Sequence[Row], json_path: Path | None = None, **facts: Any) -> None:
    """Print a table. The JSON file also has `facts`, and the machine's description."""
    print(table(rows))
    if json_path:
        record = {"machine": machine(), **facts, "rows": rows}
        json_path.parent.mkdir(parents=True, exist_ok=True)
        json_path.write_text(json.dumps(record, indent=2, default=str) + "\n")


def machine() -> Row:
    name = _from_proc("cpuinfo", r"model name\s*: (.*)") or platform.machine()
    return {"cpu": name, "cores": os.cpu_count(), "python": platform.python_version()}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def _from_proc(name: str, pattern: str) -> str | None:
    path = Path("/proc", name)
    match = re.search(pattern, path.read_text()) if path.exists() else None
    return match[1] if match else None


def _peak_bytes() -> int:
    # On Linux, ru_maxrss starts from the parent's peak. On macOS it is in bytes.
    if kilobytes := _from_proc("self/status", r"VmHWM:\s*(\d+)"):
        return int(kilobytes) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _answer(call: str, answer: str) -> None:
    script, name, arguments, cores = json.loads(call)
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    sys.modules["measure"] = sys.modules[__name__]  # So that the script's `timed` is this one.
    sys.path.insert(0, str(Path(script).parent))
    function = getattr(importlib.import_module(Path(script).stem), name)
    with timed():
        value = function(*arguments)
    Path(answer).write_text(json.dumps(_readings | {"value": value}))


if __name__ == "__main__":
    _answer(*sys.argv[1:])
