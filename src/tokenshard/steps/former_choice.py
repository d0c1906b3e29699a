"""Detecting that version 1 chose different files of a Hub dataset from those chosen now."""

import shlex
from pathlib import Path

from tokenshard import console, documents, hub
from tokenshard.documents import DocumentFile, names
from tokenshard.errors import InputError
from tokenshard.sources.blend_file import Entry


def require_same_choice(entry: Entry, former: list[DocumentFile], record: Path) -> None:
    """Raise unless the same commit still gives these files, or the user has chosen to keep them.

    `record` is the file or folder in which version 1 listed them.
    """
    keep, source = record.with_name(f"{record.name}.keep"), entry.source
    if keep.exists() or entry.token_shards or not (first := former[0].hub_file):
        return
    repo, path = first.repo, hub.parse(source.path).path
    location = f"hf://{repo.repo_type}s/{repo.repo_id}@{repo.commit}/{path}"
    try:
        with console.muted(True):
            now = {
                file.name for file in documents.list_files(location, source.subset, source.split)
            }
    except hub.UnreachableError:
        raise
    except InputError as error:
        change = f"It is now refused: {str(error).splitlines()[0]}"
    else:
        then = {file.name for file in former}
        if now == then:
            return
        changes = {"No longer read": then - now, "Now read as well": now - then}
        change = " ".join(f"{how}: {names.listed(f, 5)}." for how, f in changes.items() if f)
    raise InputError(
        f"{source.path}: this data folder was built from another choice of the dataset's files. "
        f"They are now chosen as the `datasets` library does. {change}\n"
        "No shard has changed. Run one of these, and then the same command again.\n"
        f"To keep the former files and their shards: touch {shlex.quote(str(keep))}\n"
        f"To build again from the new choice: rm -r {shlex.quote(str(record))}"
    )
