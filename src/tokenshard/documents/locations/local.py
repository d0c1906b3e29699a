"""Finding files of documents on this machine."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tokenshard.documents import names
from tokenshard.documents.locations.choice import Choice, Folder, Tagged
from tokenshard.errors import InputError

_END_BYTES = 2**14


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the names of the files under a folder. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not names.is_hidden(entry.name)]
    for entry in visible:
        if entry.is_dir():
            inner = _walk(folder / entry.name, above | {real})
            yield from (f"{entry.name}/{name}" for name in inner)
        else:
            yield entry.name


def _glob(root: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files that match a glob, or that lie in a folder that matches it.

    `**` is expanded here, because the `glob` module would follow loops of symbolic links.
    """
    deep = parts.index("**") if "**" in parts else len(parts)
    rest = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in parts[deep:])
    for name in glob.glob("/".join(parts[:deep]) or ".", root_dir=root):  # noqa: PTH207
        if (match := root / name).is_dir():
            yield from map(match.joinpath, names.matching(_walk(match), rest or "**"))
        elif not rest:
            yield match


def find_names(choice: Choice) -> tuple[Path, Tagged]:
    """Return a root folder, and the relative names of the files that `choice` selects."""
    location = choice.location
    path = Path(location).expanduser()
    if path.is_dir():
        root, found = path, list(_walk(path))
    elif path.exists():
        return path.parent, choice.of_file(path.name)
    elif names.is_glob(location):
        # A leading folder that exists is meant literally, even with brackets in its name.
        root = next(parent for parent in path.parents if parent.is_dir())
        files = _glob(root, path.relative_to(root).parts)
        found = [file.relative_to(root).as_posix() for file in files]
    else:
        raise InputError(f"{location}: no such file or folder.\nCheck the path.")

    def size(name: str) -> int:
        return (root / name).stat().st_size if (root / name).exists() else 0  # A broken link.

    return root, choice.of_folder(
        Folder(found, size, lambda name: (root / name).read_bytes()), not path.is_dir()
    )


@lru_cache(maxsize=2**18)
def content_hash(path: str, version: str, whole: bool) -> bytes:
    """Hash a file, or only its two ends. `version` keeps a changed file out of the cache."""
    with Path(path).open("rb") as file:
        if whole:
            return hashlib.file_digest(file, "sha256").digest()
        head = file.read(_END_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, len(head)))
        return hashlib.sha256(head + file.read()).digest()
