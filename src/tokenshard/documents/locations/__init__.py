"""Listing and fetching documents, wherever they are."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from tokenshard import console, hub
from tokenshard.documents import names
from tokenshard.documents.base import Reading
from tokenshard.documents.locations import buckets, cards, local
from tokenshard.documents.locations.choice import Choice, Folder
from tokenshard.documents.names import Split, is_recognised
from tokenshard.documents.spans import check_files
from tokenshard.documents.stream import Documents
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


def list_splits(choice: Choice, revision: str = "main") -> list[DocumentFile]:
    """Return the document files of a location, sorted, each with its split.

    At least one is for training. An `@revision` in the location overrides `revision`.
    """
    location = choice.location
    tagged = sorted(_listed(choice, revision), key=lambda each: each[0].name)
    files = [replace(file, split=split) for file, split in tagged]
    if not any(file.split == "train" for file in files):
        raise InputError(f"{location}: its training split has no files.\nChoose one with `split`.")
    # Token shards are parts of one stream, so equal ones are not copies.
    copies = _copies(files) if choice.recognise is is_recognised else set()
    choice.say_left_out(copies, "the same as another file")
    return [file for file in files if file.name not in copies]


def list_files(choice: Choice) -> list[DocumentFile]:
    """Return the training files of `list_splits`, and say which others there are."""
    files = list_splits(choice)
    if left := [file.name for file in files if file.split != "train"]:
        console.say(f"{choice.location}: reading the train split, without {names.listed(left, 3)}.")
    return [file for file in files if file.split == "train"]


def _listed(choice: Choice, revision: str) -> Iterator[tuple[DocumentFile, Split]]:
    location = choice.location
    if not is_remote(location):
        root, tagged = local.find_names(choice)
        return ((DocumentFile.of_path(root / name, name), tagged[name]) for name in tagged)
    if hub.is_hub_path(location):
        return ((DocumentFile.of_hub(f), split) for f, split in cards.hub_files(choice, revision))
    if location.partition("://")[0] not in buckets.SCHEMES:
        raise InputError(
            f"{location}: documents cannot be read from such an address.\n"
            "Give a local path, or one that starts with hf://, s3:// or gs://."
        )
    folder, found = buckets.listing(location)
    files = {name: DocumentFile(name, *found[name], f"{folder}/{name}") for name in found}

    def read(name: str) -> bytes:
        with TemporaryDirectory() as scratch:
            return fetch(files[name], Path(scratch, "file")).read_bytes()

    if [file.location for file in files.values()] == [location]:
        tagged = choice.of_file(*files)
    else:
        visible = [name for name in files if not names.is_hidden(name)]
        listed = Folder(visible, lambda name: files[name].size, read)
        tagged = choice.of_folder(listed, names.is_glob(location))
    return ((files[name], split) for name, split in tagged.items())


def _copies(files: list[DocumentFile]) -> set[str]:
    """Return the names of the files that have the same content as an earlier one of their split."""

    def content(file: DocumentFile, whole: bool) -> object:
        if file.local:
            return local.content_hash(file.location, file.version, whole)
        return file.version or file.name

    keys: dict[DocumentFile, object] = {f: (f.split, f.size) for f in files if f.size}
    for whole in False, True:  # Each test is dearer than the last, and is put to fewer files.
        counts = Counter(keys.values())
        keys = {file: (key, content(file, whole)) for file, key in keys.items() if counts[key] > 1}
    firsts = {key: file for file, key in reversed(keys.items())}
    return {file.name for file, key in keys.items() if file is not firsts[key]}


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


def open_documents(
    location: str,
    reading: Reading | None = None,
    subset: str | None = None,
    split: str | None = None,
) -> Documents:
    """Return the training documents at `location`. Remote files are fetched to the user's cache."""
    reading = reading or Reading()
    files = list_files(Choice(location, subset, split, reading.include, reading.read_as))
    paths = at_hand(files)
    check_files(location, reading, paths)
    return Documents.whole(paths, reading)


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
