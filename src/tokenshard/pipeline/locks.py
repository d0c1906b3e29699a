"""Locks that the kernel frees when their holder dies, so `kill -9` leaves none behind."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tokenshard import console
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.pipeline.steps import PRIVATE, Build


def _open(path: Path) -> IO[bytes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("ab")


def claim_data_folder(build: Build) -> IO[bytes]:
    """Keep other runs out for as long as the returned file stays open."""
    file = _open(build.private / "lock")
    _claim(build.root, file, fcntl.LOCK_EX)
    return file


@contextmanager
def keeping_still(root: Path) -> Iterator[None]:
    """Keep runs out of a data folder while it is read. Writes nothing: it may be read-only."""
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
            "Wait for it to end, or set another data_dir."
        ) from None
    except OSError:
        console.warn(f"{root}: this file system has no locks; start one run at a time.")


@contextmanager
def exclusive(build: Build, subject: str, waiting: str | None = None) -> Iterator[None]:
    """Wait until no other job works on `subject`."""
    with _open(build.private / "locks" / fingerprint(subject)) as file:
        with suppress(OSError):  # No locks here: `claim_data_folder` has said so.
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if waiting:
                    console.say(waiting)
                fcntl.flock(file, fcntl.LOCK_EX)
        yield
