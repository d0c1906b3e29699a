"""Reading documents: one reader for corpora, blends, training and the commands."""

from tokenshard.documents.base import Block, Fault, Format, Parsed, Reading, TooLargeError
from tokenshard.documents.batch import Batch
from tokenshard.documents.formats import field_names, is_one_document, is_recognised
from tokenshard.documents.local import find_files
from tokenshard.documents.locations import (
    DocumentFile,
    cached_path,
    fetch,
    is_remote,
    list_files,
    open_documents,
)
from tokenshard.documents.spans import READER_VERSION, Findings, Span, Survey, survey
from tokenshard.documents.stream import Documents, Part, Rows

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
    "Span",
    "Survey",
    "TooLargeError",
    "cached_path",
    "fetch",
    "field_names",
    "find_files",
    "is_one_document",
    "is_recognised",
    "is_remote",
    "list_files",
    "open_documents",
    "survey",
]
