"""Reading documents: one reader for corpora, blends, training and the commands."""

from tokenshard.documents.base import Block, Fault, Format, Parsed, Reading
from tokenshard.documents.batch import Batch
from tokenshard.documents.local import find_files
from tokenshard.documents.spans import READER_VERSION, Findings, Span, Survey, survey
from tokenshard.documents.stream import Documents, Part

__all__ = [
    "READER_VERSION",
    "Batch",
    "Block",
    "Documents",
    "Fault",
    "Findings",
    "Format",
    "Parsed",
    "Part",
    "Reading",
    "Span",
    "Survey",
    "find_files",
    "survey",
]
