"""A listed file of documents, and downloading it if it is remote."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tokenshard import console, hub
from tokenshard.documents.locations import buckets
from tokenshard.documents.names import Split
from tokenshard.errors import InputError
from tokenshard.files import discard, fingerprint, inside, locked, sync
from tokenshard.units import format_size


@dataclass(frozen=True)
class DocumentFile:
    name: str
    """The path within the listed folder or the repository. Files are read in order of name."""
    size: int
    version: str
    """A value that changes with the content: a hash, an ETag or a local file's timestamps."""
    location: str
    """A path on this machine, or a URL."""
    hub_file: hub.RemoteFile | None = None
    split: Split = "train"

    @classmethod
    def of_path(cls, path: Path, name: str) -> "DocumentFile":
        state = path.stat()
        return cls(name, state.st_size, f"{state.st_mtime_ns}-{state.st_ctime_ns}", str(path))

    @classmethod
    def of_hub(cls, file: hub.RemoteFile) -> "DocumentFile":
        version = file.sha256 or file.blob_id or file.repo.commit
        return cls(file.path, file.size, version, str(file), file)

    @property
    def local(self) -> bool:
        return not is_remote(self.location)


def is_remote(location: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9]*://", location))


def fetch(file: DocumentFile, to: Path) -> Path:
    """Return a local file's own path, or download a remote file to `to` and return that.

    `to` appears only once it is complete, and is never fetched again. Its name must therefore
    depend on the file's version, as `cached_path` ensures. An interrupted download resumes. If
    several jobs ask at once, only one downloads.
    """
    if file.local:
        return Path(file.location)
    if to.exists():
        return to
    staging = to.with_name(f".{fingerprint(to.name, file.size, file.version)}.download")
    with locked(staging.with_suffix(".lock")):
        if to.exists():
            return to
        if file.hub_file:
            hub.download(file.hub_file, staging)
        else:
            buckets.download(file.location, file.size, file.version, staging)
            sync(staging)  # A bucket gives no hash that would reveal data lost in a power cut.
        if staging.stat().st_size != file.size:
            staging.unlink()
            raise InputError(
                f"{file.location}: two jobs wrote to its download at once.\n"
                "This file system has no locks: ask for one target at a time."
            )
        return staging.replace(to)


def cached_path(file: DocumentFile, folder: Path) -> Path:
    """Return a path under `folder` for this version of a remote file, keeping the file's name."""
    origin = file.hub_file.repo.repo_id if file.hub_file else file.location
    key = fingerprint(origin, file.size, file.version)
    return inside(folder / key, PurePosixPath(file.name).name, file.location)


def _is_sound(file: DocumentFile, copy: Path) -> bool:
    if file.hub_file:
        return hub.sha256_if_same(file.hub_file, copy) is not None
    return copy.stat().st_size == file.size


def at_hand(files: list[DocumentFile]) -> list[Path]:
    """Return the paths of a location's files, once remote ones are fetched to the user's cache."""
    if all(file.local for file in files):
        return [Path(file.location) for file in files]
    from platformdirs.unix import Unix  # The same folder on macOS as on Linux.

    cache = Unix("tokenshard").user_cache_path
    targets = [(file, cached_path(file, cache)) for file in files]
    for file, to in targets:
        if to.exists() and not _is_sound(file, to):
            discard(to).warn()
    if size := sum(file.size for file, to in targets if not to.exists()):
        hub.require_space(cache, size)
        console.say(f"Fetching {format_size(size)} to {cache}, where it stays until you delete it.")
    return [fetch(file, to) for file, to in targets]
