"""Reading and writing files so that none is ever seen half-written."""

import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tokenshard import console
from tokenshard.errors import DamagedError, InputError, shortened

PARTIAL_SUFFIX = ".tokenshard-partial"
_CRC_BYTES = 4
_WAITING_BYTES = 2**24
_JSON_STRING_OR_BRACE = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]')


@contextmanager
def partial(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path` that no trainer's glob matches, and then delete it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        yield temporary
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`, and delete it afterwards unless it has been renamed."""
    folder = parent / f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    with partial(path) as temporary:
        yield temporary
        temporary.replace(path)


class HashedFile(io.BufferedWriter):
    """A new file, which is hashed as it is written, and goes to the disk as it grows.

    So it is never read back, `sync` has little to wait for, and it does not fill the page cache.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.sha256, self._waiting = hashlib.sha256(), 0

    def write(self, data: Any, /) -> int:
        self.sha256.update(data)
        self._waiting += (count := super().write(data))
        if self._waiting >= _WAITING_BYTES and sys.platform == "linux":
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._waiting = 0
        return count


def sync(path: Path) -> None:
    """Force a file, or the names in a folder, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(lock: Path, waiting: str | None = None) -> Iterator[None]:
    """Hold an exclusive lock on the file `lock`, printing `waiting` if that means a wait.

    The kernel releases the lock if its holder dies.
    """
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("ab") as file:
        # Go on if the file system has no locks. A run reports that when it starts.
        with suppress(OSError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if waiting:
                    console.say(waiting)
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def write_bytes(path: Path, data: bytes) -> Path:
    with atomic(path) as temporary:
        temporary.write_bytes(data)
    return path


def write_checked(path: Path, data: bytes) -> None:
    """Write a working file, with a checksum for `read_checked`."""
    write_bytes(path, data + _crc(data))


def read_checked(path: Path) -> bytes:
    stored = path.read_bytes()
    data = stored[:-_CRC_BYTES]
    # The CRC of empty data is zero, so four zero bytes would otherwise pass.
    if not data or stored[-_CRC_BYTES:] != _crc(data):
        raise DamagedError(path)
    return data


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES)


def discard(path: Path) -> DamagedError:
    """Remove a damaged working file, so that it is made again, and return the error to raise."""
    path.unlink(missing_ok=True)
    return DamagedError(path)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def refuse_lfs_pointer(path: Path, head: bytes) -> None:
    """Raise if `head`, the start of the file at `path`, shows that it is a Git LFS pointer."""
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer, not the file.\nRun `git lfs pull`.")


def read_text(path: Path) -> str:
    """Read a small text file that is in UTF-8, UTF-16 or UTF-32."""
    data = path.read_bytes()
    refuse_lfs_pointer(path, data)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not valid UTF-8.\nSave the file as UTF-8.") from error


def read_json(path: Path, *, unique_keys: bool = False) -> Any:
    text = read_text(path)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}:{error.colno}: invalid JSON ({error.msg}).\n"
            "Correct it (JSON has no comments or trailing commas) or, if cut short, fetch it again."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path}: the JSON is nested too deeply, or has too long a number.\nCorrect it."
        ) from error
    objects: list[dict[str, int]] = []
    for token in _JSON_STRING_OR_BRACE.finditer(text) if unique_keys else ():
        if token[0] == "{":
            objects.append({})
        elif token[0] == "}":
            objects.pop()
        elif token[2]:
            key, at = json.loads(token[1]), token.start()
            if (first := objects[-1].setdefault(key, at)) != at:
                raise repeated_key(path, key, *(text.count("\n", 0, i) + 1 for i in (first, at)))
    return value


def repeated_key(origin: object, key: str, first: int, second: int) -> InputError:
    lines = f"on line {first} and " if first != second else "twice "
    return InputError(
        f"{origin}:{second}: the key {shortened(key, 100)!r} is set {lines}on line {second}.\n"
        "Keep one of them, or join their values."
    )


def has_control(text: str) -> bool:
    """Return whether text has a control character or a lone surrogate.

    `str.isprintable` also refuses joiners, no-break spaces and other parts of ordinary spelling.
    """
    return bool(re.search(r"[\0-\x1f\x7f-\x9f\ud800-\udfff]", text))


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def combined_sha256(hashes: list[str]) -> str:
    """Return one file's hash or, for several, the hash of their hashes, each on a line."""
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()


def fingerprint(*values: object) -> str:
    """Return a short hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def inside(root: Path, name: str, origin: object) -> Path:
    """Return `root / name`, or raise if `name`, which was read from `origin`, leaves `root`."""
    relative = PurePosixPath(name)
    if not relative.parts or relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise InputError(
            f"{origin}: the path {name!r} does not stay inside {root}.\n"
            "Paths there must be relative, with no '..'."
        )
    return root / relative
