"""Pins: the files of a remote location, as they were when it was first listed.

A pin's name is the same in every version of the cache, so that its commit carries over.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from tokenshard.engine import storage
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.recipes.source import Source

_COMMIT = re.compile(rb'"commit": "([0-9a-f]{40})"')


def pin_path(private: Path, source: Source, text_field: object = "text") -> Path:
    location, reading = source.location, source.reading
    choice = {key: value for key in ("include", "read_as") if (value := getattr(reading, key))}
    listed = [location.path, location.subset, location.split, text_field, *filter(None, [choice])]
    unusual = (location.revision, location.token_shards) != ("main", False)
    extra = [location.revision, location.token_shards] if unusual else []
    return private / "sources" / "listings" / f"{fingerprint(1, listed, *extra)}.json"


def carried_commit(private: Path, source: Source) -> str | None:
    """Return the commit that any version of the cache has pinned for a source."""
    location, reading = source.location, source.reading
    corpus = fingerprint(1, [location.path, location.revision, not location.token_shards])
    pins = pin_path(private, source, reading.text_field), pin_path(private, source)
    return _commit_in([*pins, *private.glob(f"steps/fetch_documents/*/{corpus}.*.json")])


def carried_export_commit(private: Path, repo_id: str, revision: str) -> str | None:
    name = fingerprint(1, [repo_id, revision])
    return _commit_in(private.glob(f"steps/resolve_revision/*/{name}.*.json"))


def _commit_in(paths: Iterable[Path]) -> str | None:
    for path in filter(Path.exists, paths):
        if not storage.is_intact(path):
            raise InputError(
                f"{path}: this record of a source's files is damaged.\n"
                "Delete it to list them again, as they are now."
            )
        if match := _COMMIT.search(path.read_bytes()):
            return match[1].decode()
    return None
