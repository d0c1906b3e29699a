"""Reading documents: one reader for corpora, blends, training and the commands."""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenshard.documents.base import Block, Fault, Format, Parsed, Reading, TooLargeError
from tokenshard.documents.batch import Batch
from tokenshard.documents.formats import field_names, is_one_document
from tokenshard.documents.names import is_recognised
from tokenshard.documents.spans import (
    READER_VERSION,
    Findings,
    Scan,
    Span,
    check_findings,
    scan_file,
)
from tokenshard.documents.stream import Documents, Part, Rows

if TYPE_CHECKING:
    from tokenshard.documents.locations import (
        DocumentFile,
        cached_path,
        fetch,
        is_remote,
        list_files,
        list_splits,
        open_documents,
    )
else:

    def __getattr__(name):
        """Import `locations` on first use, so that jobs that only read skip the Hub's code."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("tokenshard.documents.locations"), name)


__all__ = [
    "READER_VERSION",
    "Batch",
    "Block",
    "DocumentFile",
    "Documents",
    "Fault",
    "Findings",
    "Format",
    "Parsed",
    "Part",
    "Reading",
    "Rows",
    "Scan",
    "Span",
    "TooLargeError",
    "cached_path",
    "check_findings",
    "fetch",
    "field_names",
    "is_one_document",
    "is_recognised",
    "is_remote",
    "list_files",
    "list_splits",
    "open_documents",
    "scan_file",
]
