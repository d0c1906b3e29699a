"""Where each file in the data folder came from. Only what we built is ever replaced or removed."""

import filecmp
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tokenshard.advice import remedies
from tokenshard.engine import storage
from tokenshard.errors import InputError
from tokenshard.files import partial, sha256_file, sync, write_json

Origin = Literal["built", "downloaded", "adopted", "inherited"]
"""How a file arrived.

An adopted file was there already, with the bytes that we built. An earlier release made an
inherited one.
"""


class FileRecord(msgspec.Struct, frozen=True):
    origin: Origin
    build_key: str
    """A hash of what determines the file."""
    sha256: str
    size: int
    mtime_ns: int


class Ledger:
    def __init__(self, root: Path) -> None:
        self.root, self.private = root, root / storage.PRIVATE
        self._depth = len(root.parts)

    def name(self, path: Path) -> str:
        """Return the path within the data folder, as the manifest spells it."""
        return "/".join(path.parts[self._depth :])

    def written(self, path: Path) -> FileRecord | None:
        """Return the record of what was last written at `path`, whatever is there now."""
        return storage.load(self._record_path(path), FileRecord)

    def untouched(self, path: Path, build_key: str | None = None) -> bool:
        """Say whether `path` has its recorded size and mtime, and `build_key` if one is given.

        The file's content is not read.
        """
        record = self.written(path)
        keyed = record is not None and build_key in (None, record.build_key)
        return record is not None and keyed and _same_state(record, path)

    def current(self, path: Path) -> FileRecord | None:
        """Return the record of the file now at `path`, or None if it is absent or not ours."""
        record = self.written(path)
        if record is None or not path.is_file() or path.stat().st_size != record.size:
            return None
        return record if _same_state(record, path) or sha256_file(path) == record.sha256 else None

    def confirm(self, path: Path, build_key: str) -> FileRecord | None:
        """Return the record of `path` if the file is unchanged and has this key.

        The record is updated to the file's current mtime.
        """
        record = self.written(path)
        if record is None or record.build_key != build_key:
            return None
        if _same_state(record, path):
            return record
        return self.current(path) and self.note(path, build_key, record.origin, record.sha256)

    def accept_touch(self, path: Path) -> None:
        """Record the mtime that Snakemake gives an output after its job, without rehashing it."""
        record = self.written(path)
        if record and path.is_file() and path.stat().st_size == record.size:
            self.note(path, record.build_key, record.origin, record.sha256)

    def replaceable(self, path: Path) -> bool:
        if not path.exists() and not path.is_symlink():
            return True
        record = self.current(path)
        return record is not None and record.origin == "built"

    def refusal(self, paths: Iterable[Path], advice: str = "") -> InputError:
        first, *others = paths
        record = self.written(first)
        if record is None or record.origin == "adopted":
            cause = "tokenshard has no record of building this file"
        elif record.origin == "inherited":
            cause = "an earlier release made this file, and this one would write other bytes"
            advice = "CHANGELOG.md says what has changed, and how to keep using these files."
        elif record.origin == "downloaded":
            cause = "this file was downloaded"
        else:
            cause = "this file has changed since it was built"
        more, them = (f" (and {len(others):,} more)", "them") if others else ("", "it")
        return InputError(
            f"{first}{more}: {cause}, so it will not be replaced or removed.\n"
            + f"{remedies(f'move or delete {them}', 'set another <data_dir>')} {advice}".strip()
        )

    def adopt(
        self, path: Path, build_key: str, sha256: str, origin: Origin = "built"
    ) -> FileRecord | None:
        """Record the file at `path` under this key, if it exists and has this hash."""
        present = self.current(path)
        if not path.is_file() or sha256 != (present.sha256 if present else sha256_file(path)):
            return None
        if origin == "built":
            origin = present.origin if present else "adopted"
        return self.note(path, build_key, origin, sha256)

    def install(
        self,
        temporary: Path,
        path: Path,
        build_key: str,
        origin: Origin = "built",
        sha256: str | None = None,
    ) -> FileRecord:
        """Sync a finished file to disk and move it to `path`, unless an identical file is there."""
        sync(temporary)
        sha256 = sha256 or sha256_file(temporary)
        if adopted := self.adopt(path, build_key, sha256, origin):
            temporary.unlink()
            return adopted
        # In this order, a kill leaves the old file, no file or the new one, each with its record.
        self.remove(path)
        status = temporary.stat()
        record = FileRecord(origin, build_key, sha256, status.st_size, status.st_mtime_ns)
        storage.save(self._record_path(path), record, durable=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)
        sync(path.parent)
        return record

    def share(self, path: Path, twin: Path) -> None:
        """Make `path` a hard link to `twin`, if we built both, with the same bytes, on one disk."""
        own, other = self.current(path), self.current(twin)
        if not (own and other and own.origin == other.origin == "built") or path.samefile(twin):
            return
        with suppress(OSError), partial(path) as link:
            if filecmp.cmp(path, twin, shallow=False):
                link.hardlink_to(twin)
                link.replace(path)
                self.note(path, own.build_key, own.origin, own.sha256)

    def install_json(self, value: object, path: Path, build_key: str) -> None:
        with partial(path) as temporary:
            write_json(temporary, value)
            self.install(temporary, path, build_key)

    def note(self, path: Path, build_key: str, origin: Origin, sha256: str) -> FileRecord:
        """Record a file that is already in place."""
        status = path.stat()
        record = FileRecord(origin, build_key, sha256, status.st_size, status.st_mtime_ns)
        storage.save(self._record_path(path), record, durable=True)
        return record

    def remove(self, path: Path) -> None:
        if not self.replaceable(path):
            raise self.refusal([path])
        path.unlink(missing_ok=True)

    def _record_path(self, path: Path) -> Path:
        return self.private / f"files/{self.name(path)}.json"


def _same_state(record: FileRecord, path: Path) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return (status.st_size, status.st_mtime_ns) == (record.size, record.mtime_ns)
