"""A run and its jobs: what the main process sets up, and what each job's process does."""

import json
import resource
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO

from tokenshard import console
from tokenshard.config.settings import Settings
from tokenshard.errors import InputError, describe
from tokenshard.files import PARTIAL_SUFFIX, atomic, fingerprint, read_json, write_json
from tokenshard.pipeline import locks, manifest
from tokenshard.pipeline.steps import PRIVATE, Build, Pending, Step

FOLDER_FORMAT = 1
"""Of everything under `.build/`."""


class Run:
    """The main process's hold on the data folder."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._lock: IO[bytes] | None = None
        self._promised: list[Step] = []
        with suppress(FileNotFoundError, ValueError):
            if json.loads((build.private / "run.json").read_bytes())["format"] > FOLDER_FORMAT:
                raise InputError(
                    f"{build.root}: a newer tokenshard has built here.\n"
                    "Upgrade tokenshard, or set another data_dir."
                )

    def start(self) -> None:
        build = self._build
        self._lock = locks.claim_data_folder(build)
        shutil.rmtree(build.private / "failures", ignore_errors=True)
        for leftover in build.root.rglob(f".*{PARTIAL_SUFFIX}"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        config = build.settings.model_dump(mode="json")
        write_json(build.private / "run.json", {"format": FOLDER_FORMAT, "settings": config})

    def promise(self, step: Step) -> Step:
        """Note the step that provides a target."""
        self._promised.append(step)
        return step

    def check_promises(self) -> None:
        """Snakemake can report success with work left, as after `--forcerun`."""
        for step in self._promised:
            if not step.record.exists():
                raise InputError(
                    f"Snakemake stopped before {step.rule} ran for {step.name}.\n"
                    "Run the command again, with no --forcerun."
                )

    def report(self) -> None:
        """Say what went wrong last of all, once, and on this terminal wherever the job ran."""
        with suppress(InputError, KeyError):  # Whatever is damaged, the failures must be shown.
            manifest.warn_of_outdated(self._build)
        for path in sorted((self._build.private / "failures").glob("*.txt")):
            console.error(path.read_text(encoding="utf-8"))


def run_job(kind: str, record: Path, log: Path, threads: int) -> None:
    """Run the step of class `kind` (module:name) whose record this is."""
    private = next(folder for folder in record.parents if folder.name == PRIVATE)
    with console.logging_to(log), _failures_kept_in(private / "failures"):
        module, name = kind.split(":")
        step_class: type[Step] = getattr(import_module(module), name)
        settings = Settings.model_validate(read_json(private / "run.json")["settings"])
        build = Build(settings, in_job=True)
        names = record.parent.relative_to(private / "steps" / step_class.rule).parts
        step = build.get(step_class, *names)
        waiting = f"Waiting for a job that an earlier run left behind: {step.rule} {step.name}."
        with locks.exclusive(build, f"{step.rule}/{step.name}", waiting):
            if not record.name.startswith(step.key):
                raise Pending(step)
            started = time.monotonic()
            result = step.run(threads)
            usage = {"seconds": round(time.monotonic() - started, 3), "memory": _peak_memory()}
            write_json(record, {"result": result, "usage": usage})


@contextmanager
def _failures_kept_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except (Pending, InputError, OSError, MemoryError) as error:
        message = describe(error)
        if isinstance(error, Pending):
            message = (
                "The documents, a tokenizer or the data folder changed during the build.\n"
                "Let whatever writes to them finish, and run the same command again."
            )
        try:
            with atomic(folder / f"{fingerprint(message)}.txt") as temporary:
                temporary.write_text(message, encoding="utf-8", errors="backslashreplace")
            console.log(f"Error: {message}")
        except OSError:  # A full disk.
            print(console.printable(f"Error: {message}"), file=sys.stderr)
        sys.exit(1)


def _peak_memory() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss counts the parent's memory from before the exec.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
