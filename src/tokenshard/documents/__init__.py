"""Reading documents: one reader for corpora, blends, training and the commands.

`locations` is not imported here, so that jobs that only read skip the Hub's code.
"""

from tokenshard.documents.base import Block, Format, Parsed, Reading, TooLargeError
from tokenshard.documents.batch import Batch
from tokenshard.documents.formats import field_names, is_one_document
from tokenshard.documents.names import is_recognised
from tokenshard.documents.spans import READER_VERSION, Scan, Span, check_findings, scan_file
from tokenshard.documents.stream import Documents, Part, Rows

__all__ = [
    "READER_VERSION",
    "Batch",
    "Block",
    "Documents",
    "Format",
    "Parsed",
    "Part",
    "Reading",
    "Rows",
    "Scan",
    "Span",
    "TooLargeError",
    "check_findings",
    "field_names",
    "is_one_document",
    "is_recognised",
    "scan_file",
]
