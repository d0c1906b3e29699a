"""Arrays that are kept on disk: cached ones with a checksum, and scratch ones beyond a budget."""

import errno
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.files import atomic

Arrays = Mapping[str, NDArray[Any]]


def save(path: Path, arrays: Arrays) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(path: Path, *names: str) -> list[NDArray[Any]] | None:
    """Return the named arrays, or None if the file is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [_read(archive, name) for name in names]
    except MemoryError:
        raise
    except OSError as error:
        if error.errno not in (None, errno.ENOENT, errno.EINVAL):  # The last is a wild seek.
            raise
        return None
    except Exception:  # Damaged headers raise a dozen kinds, from zipfile's and NumPy's parsers.
        return None


def _read(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        array: NDArray[Any] = np.lib.format.read_array(member)
        if member.read(1):  # The checksum is compared only at the member's end.
            raise ValueError("the header gives too small a shape")
    return array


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
