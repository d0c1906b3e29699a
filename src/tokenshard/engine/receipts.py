"""The hash that each download under `.build/` had when it arrived.

A job does not hash a download again before reading it, since the reader checks each span. It hashes
the download only if reading fails, to tell a damaged copy from a faulty original.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenshard.engine import storage
from tokenshard.errors import DamagedError, InputError
from tokenshard.files import discard, sha256_file

_NAME = ".sha256.json"
"""The receipt's name. A folder has only one, as its files are one download under several names."""
_PRIVATE_FILE = re.compile(re.escape(storage.PRIVATE) + r"/((?:\w+/)+)([^:\n]+)")


def write(download: Path, sha256: str) -> None:
    storage.save(download.with_name(_NAME), sha256)


def read(download: Path) -> str | None:
    return storage.load(download.with_name(_NAME), str)


@contextmanager
def checked_on_failure(private: Path) -> Iterator[None]:
    """If an error names a download that is damaged or gone, raise `DamagedError` in its place."""
    try:
        yield
    except FileNotFoundError as error:  # Another job has found it damaged.
        if error.filename and read(Path(error.filename)):
            raise DamagedError(Path(error.filename)) from error
        raise
    except InputError as error:
        for folder, name in set(_PRIVATE_FILE.findall(str(error))):
            if (sha256 := read(named := private / folder / name)) is None:
                continue
            # A colon in the name cuts `named` short, so the folder says which file is meant.
            for path in list(named.parent.glob("[!.]*")) or [named]:
                if not _has_hash(path, sha256):
                    raise discard(path) from error
        raise


def _has_hash(path: Path, sha256: str) -> bool:
    try:
        return sha256_file(path) == sha256
    except FileNotFoundError:
        return False
