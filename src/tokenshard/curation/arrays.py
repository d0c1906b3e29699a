"""Arrays that are kept on disk: cached ones with a checksum, and scratch ones beyond a budget."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError
from tokenshard.files import atomic

Arrays = Mapping[str, NDArray[Any]]


def save(path: Path, arrays: Arrays) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(path: Path, *names: str) -> list[NDArray[Any]] | None:
    """Return the named arrays, or None if the file is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [np.lib.format.read_array(archive.open(f"{name}.npy")) for name in names]
    except (FileNotFoundError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def damaged(path: Path) -> InputError:
    """Remove a file that this job cannot make again, so that the next run does."""
    path.unlink(missing_ok=True)
    return InputError(f"{path}: it was damaged, and is now removed.\nRun the same command again.")


def scratch_array(size: int, memory: int, scratch: Path) -> NDArray[np.uint64]:
    """Return an unfilled array. If it needs more than `memory` bytes, a nameless file backs it."""
    if 8 * size <= memory:
        return np.empty(size, np.uint64)
    with tempfile.TemporaryFile(dir=scratch) as file:
        zeros = bytes(2**20)
        for _ in range(0, 8 * size, len(zeros)):  # A full disk is then an error, not a signal.
            file.write(zeros)
        file.flush()
        return np.memmap(file, np.uint64, "r+", shape=size)
