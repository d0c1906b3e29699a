"""Where each file in the data folder came from. Only what we built is ever replaced or removed."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from tokenshard.errors import InputError
from tokenshard.files import partial, sha256_file, write_json

Origin = Literal["built", "downloaded", "adopted"]
"""An adopted file was already there, with the very bytes that we built."""


@dataclass(frozen=True)
class Entry:
    origin: Origin
    recipe: str
    """A hash of what determines the file."""
    sha256: str
    size: int
    mtime_ns: int


class Ledger:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root, self._folder = root, folder

    def name(self, path: Path) -> str:
        """As the manifest spells it."""
        return path.relative_to(self._root).as_posix()

    def written(self, path: Path) -> Entry | None:
        """What was last written at `path`, whatever is there now."""
        try:
            return Entry(**json.loads(self._entry_path(path).read_bytes()))
        except (FileNotFoundError, ValueError):  # A power cut can leave a renamed file empty.
            return None

    def untouched(self, path: Path, recipe: str | None = None) -> bool:
        """Whether `path` is as we left it, and made to `recipe`. Reads none of the file."""
        entry = self.written(path)
        return entry is not None and recipe in (None, entry.recipe) and _same_state(entry, path)

    def entry(self, path: Path) -> Entry | None:
        """The entry of the file now at `path`; None if it is absent, or someone else's."""
        entry = self.written(path)
        if entry is None or not path.is_file() or path.stat().st_size != entry.size:
            return None
        return entry if _same_state(entry, path) or sha256_file(path) == entry.sha256 else None

    def confirm(self, path: Path, recipe: str) -> Entry | None:
        """The entry of `path` if it was made to `recipe`. A mere `touch` is noted, and forgiven."""
        entry = self.entry(path)
        if entry is None or entry.recipe != recipe:
            return None
        if not _same_state(entry, path):
            self._write(path, replace(entry, mtime_ns=path.stat().st_mtime_ns))
        return entry

    def replaceable(self, path: Path) -> bool:
        if not path.exists() and not path.is_symlink():
            return True
        entry = self.entry(path)
        return entry is not None and entry.origin == "built"

    def refusal(self, paths: Iterable[Path], advice: str = "") -> InputError:
        first, *others = paths
        entry = self.written(first)
        if entry is None or entry.origin == "adopted":
            cause = "tokenshard did not build this file"
        elif entry.origin == "downloaded":
            cause = "this file was downloaded"
        else:
            cause = "this file has changed since it was built"
        more, them = (f" (and {len(others):,} more)", "them") if others else ("", "it")
        return InputError(
            f"{first}{more}: {cause}, so it will not be replaced or removed.\n"
            f"Move or delete {them}, or set another data_dir. {advice}".strip()
        )

    def install(
        self,
        temporary: Path,
        path: Path,
        recipe: str,
        origin: Origin = "built",
        sha256: str | None = None,
    ) -> Entry:
        """Move a finished file into place; but leave one with the same bytes as it is."""
        sha256 = sha256 or sha256_file(temporary)
        if path.is_file():
            present = self.entry(path)
            if sha256 == (present.sha256 if present else sha256_file(path)):
                temporary.unlink()
                if origin == "built":
                    origin = present.origin if present else "adopted"
                return self.note(path, recipe, origin, sha256)
        # In this order, a kill leaves the old file, no file or the new one, each with its entry.
        self.remove(path)
        status = temporary.stat()
        entry = Entry(origin, recipe, sha256, status.st_size, status.st_mtime_ns)
        self._write(path, entry)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)
        return entry

    def install_json(self, value: object, path: Path, recipe: str) -> None:
        with partial(path) as temporary:
            write_json(temporary, value)
            self.install(temporary, path, recipe)

    def note(self, path: Path, recipe: str, origin: Origin, sha256: str) -> Entry:
        """Enter a file that is already in place."""
        status = path.stat()
        entry = Entry(origin, recipe, sha256, status.st_size, status.st_mtime_ns)
        self._write(path, entry)
        return entry

    def remove(self, path: Path) -> None:
        if not self.replaceable(path):
            raise self.refusal([path])
        path.unlink(missing_ok=True)

    def _entry_path(self, path: Path) -> Path:
        return self._folder / f"{self.name(path)}.json"

    def _write(self, path: Path, entry: Entry) -> None:
        write_json(self._entry_path(path), asdict(entry))


def _same_state(entry: Entry, path: Path) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns)
