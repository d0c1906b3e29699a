"""Listing the files of documents at a location, each with its split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenshard import console, hub
from tokenshard.documents import names
from tokenshard.documents.locations import buckets, cards, local
from tokenshard.documents.locations.choice import Choice, Folder
from tokenshard.documents.locations.fetching import DocumentFile, fetch, is_remote
from tokenshard.documents.names import Split, is_recognised
from tokenshard.errors import InputError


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
    for whole in False, True:  # Each test costs more than the last, and sees fewer files.
        counts = Counter(keys.values())
        keys = {file: (key, content(file, whole)) for file, key in keys.items() if counts[key] > 1}
    firsts = {key: file for file, key in reversed(keys.items())}
    return {file.name for file, key in keys.items() if file is not firsts[key]}
