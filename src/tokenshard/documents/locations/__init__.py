"""Listing and fetching documents, wherever they are."""

from tokenshard.documents.base import Reading
from tokenshard.documents.locations.choice import Choice
from tokenshard.documents.locations.fetching import (
    DocumentFile,
    at_hand,
    cached_path,
    fetch,
    is_remote,
)
from tokenshard.documents.locations.listing import list_files, list_splits
from tokenshard.documents.spans import check_files
from tokenshard.documents.stream import Documents

__all__ = [
    "DocumentFile",
    "at_hand",
    "cached_path",
    "fetch",
    "is_remote",
    "list_files",
    "list_splits",
    "open_documents",
]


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
