"""Locks that the kernel frees when their holder dies, so `kill -9` leaves none behind."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import PRIVATE
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, locked


@contextmanager
def claim_data_folder(root: Path) -> Iterator[None]:
    """Keep other runs, and readers, out of a data folder."""
    (root / PRIVATE).mkdir(parents=True, exist_ok=True)
    with (root / PRIVATE / "lock").open("ab") as file:
        _claim(root, file, fcntl.LOCK_EX)
        yield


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


def exclusive(
    ledger: Ledger, subject: str, waiting: str | None = None
) -> AbstractContextManager[None]:
    """Wait until no other job works on `subject`."""
    return locked(ledger.private / "locks" / fingerprint(subject), waiting)
