"""Finding files of documents on this machine."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from tokenshard import console
from tokenshard.documents.formats import READABLE, is_recognised
from tokenshard.errors import InputError

_SIDECAR = re.compile(
    r"(readme|license|licence)(\.(md|txt|rst))?|(.*\.source_)?manifest\.json|_success"
    r"|dataset_(infos?|dict)\.json|_(common_)?metadata|sha256sums(\.txt)?|.*\.(sha256|md5|crc)"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
Recognise = Callable[[str], bool]


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def choose(names: Iterable[str], location: str, recognise: Recognise = is_recognised) -> list[str]:
    """The names that hold documents, sorted. Warns of all others but sidecars."""
    names = sorted({name for name in names if not _SIDECAR.fullmatch(PurePosixPath(name).name)})
    chosen = [name for name in names if recognise(name)]
    others = [name for name in names if not recognise(name)]
    listed = ", ".join(others[:5]) + (f" and {len(others) - 5:,} more" if len(others) > 5 else "")
    if not chosen:
        found = f", only {listed}" if others else ""
        raise InputError(
            f"{location}: no files of documents{found}.\n"
            f"Check the path. The formats read are {READABLE}."
        )
    if others:
        console.warn(f"{location}: not read, since their names show no known format: {listed}.")
    return chosen


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Links are followed, unless they lead back up. An unreadable folder is an error."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_hidden(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        else:
            yield str(folder / entry.name)


def candidates(location: str) -> list[str]:
    """Every visible file in a folder, or matched by a glob, or in a folder that it matches."""
    path = Path(location).expanduser()
    if path.exists():
        matches = [path]
    elif is_glob(location):
        # A leading folder that exists is meant literally, even with brackets in its name.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        matches = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    else:
        raise InputError(f"{location}: no such file or folder.\nCheck the path.")
    return [
        name for match in matches for name in (_walk(match) if match.is_dir() else [str(match)])
    ]


def find_files(location: str, recognise: Recognise = is_recognised) -> list[Path]:
    """The documents in a file, folder or glob, sorted. A file that is named outright is taken."""
    path = Path(location).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    return [Path(name) for name in choose(candidates(location), location, recognise)]
