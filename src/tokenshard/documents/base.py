"""The interface that every file format has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.config.reading import ReadAs
from tokenshard.documents.batch import Batch
from tokenshard.documents.names import format_name
from tokenshard.errors import InputError
from tokenshard.units import format_size

BLOCK_BYTES = 2**20
"""The bytes read at a time. A block is small enough to stay in a CPU's cache until encoded."""
MAX_DOCUMENT_BYTES = 256 * 2**20

EMPTY = Batch.from_texts([])


class Fault(NamedTuple):
    """A line or row that cannot be read as a document."""

    line: int
    """The line's number within its block, counted from 0."""
    cause: str
    remedy: str
    skippable: bool = True
    """False if the fault also makes the rest of the file unreadable."""
    error: Callable[[str], InputError] = InputError


class TooLargeError(InputError):
    """A document, with its markup, is larger than `Reading.longest`."""

    def __init__(self, message: str, size: int) -> None:
        super().__init__(message)
        self.size = size
        """The document's size with its markup."""


def too_large(
    line: int,
    size: int,
    longest: int,
    remedy: str = "Split it into smaller documents, one JSON object a line.",
) -> Fault:
    """Return the fault for a document that is larger than `longest`.

    The fault cannot be skipped if the limit was lowered to save memory, because the memory budget
    must not change which documents are read.
    """
    cause = f"the document is larger than the limit of {format_size(longest)}"
    return Fault(
        line, cause, remedy, longest == MAX_DOCUMENT_BYTES, partial(TooLargeError, size=size)
    )


def changed(path: Path) -> InputError:
    return InputError(
        f"{path}: the file changed while the build was using it.\n"
        "Let whatever writes to it finish, and run the same command again."
    )


@dataclass(frozen=True)
class Parsed:
    """The result of parsing one block."""

    batch: Batch
    lines: int
    """The number of lines or rows in the block, including blank and bad ones."""
    end: int | None = None
    """The position after the block, if reading can start there."""
    source_bytes: int = 0
    """The block's size including markup, if that is larger than its text."""
    faults: Sequence[Fault] = ()
    surrogates: int = 0
    numbers: NDArray[np.int64] | None = None
    """Each document's line, or None if document i is on line i. Read it with `line_numbers`."""
    fields: Any = None
    """A pyarrow Table with a row for each document, if `Reading.fields` asks for any that exist.

    JSON lines give each value's JSON text, and CSV its cell. Such a column's metadata has the key
    `json`, or the key `csv` with the delimiter as its value.
    """
    separators: int | None = None
    """How often `text_separator` occurs in the block, or None if it does not apply."""
    chats: NDArray[np.object_] | None = None
    """Each document's `Chat` or None, if any document is one."""

    def line_numbers(self) -> NDArray[np.int64]:
        """Return the line or row at which each document starts, from 0 within the block."""
        return np.arange(len(self.batch)) if self.numbers is None else self.numbers


class Block(NamedTuple):
    parse: Callable[[], Parsed]
    """Parses the block. It is called once, on any thread, perhaps after later blocks were made."""
    file_bytes: int
    """The block's share of the file's size, used to report progress."""


class Format(ABC):
    seekable: bool = True
    """False if reading from a position means reading all that comes before it."""

    @abstractmethod
    def blocks(
        self, path: Path, reading: "Reading", start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        """Yield the documents between two positions, in blocks of about `block_bytes`.

        Positions are in the format's own unit. `start` is 0 or some `Parsed.end`; `stop` is
        another, or None for the end of the file.
        """

    def decoder_bytes(self, path: Path, reading: "Reading") -> int:
        """Return the memory needed to read this file, not counting its blocks.

        The estimate assumes that `reading.longest` has been lowered.
        """
        return 0

    def field_names(self, path: Path, reading: "Reading") -> list[str]:
        """Return the file's columns, or the keys that its first lines have."""
        return []


@dataclass(frozen=True)
class Reading:
    """How files are read."""

    text_field: str | int | tuple[str | int, ...] = "text"
    """The field that holds the text or a chat, or several whose texts are joined.

    In a table with no header, a field is a column's number, from 1.
    """
    skip_bad: bool = False
    format: Format | None = None
    """The format of every file. If None, it is detected from each file's name and first bytes."""
    longest: int = MAX_DOCUMENT_BYTES
    """The size limit of a line or row, in bytes. It must be at least twice `BLOCK_BYTES`."""
    text_separator: str | None = None
    """The string between documents in a plain text file. If None, each file is one document."""
    include: tuple[str, ...] = ()
    """The patterns that selected the files. If set, files of unknown format are read as text."""
    fields: tuple[str, ...] = ()
    """The top-level fields or columns to return in `Parsed.fields`, in addition to the text."""
    stream: bool = False
    """Whether to read a one-document text file, of any size, in pieces of about a block.

    A piece ends at a line's end, or between two characters of a line that is longer than a block.
    """
    read_as: ReadAs | None = None
    """The format of every file but Parquet and Arrow, whatever its name."""

    @property
    def text_fields(self) -> tuple[str | int, ...]:
        return self.text_field if isinstance(self.text_field, tuple) else (self.text_field,)

    def of_file(self, name: str) -> "Reading":
        """Drop the options that cannot affect this file, so that changing them causes no rescan."""
        named = format_name(name)
        read_as = None if named in ("parquet", "arrow") else self.read_as
        kind = read_as or named
        include = ("*",) if self.include and kind is None else ()
        separator = self.text_separator if kind == "text" or include else None
        return replace(self, read_as=read_as, include=include, text_separator=separator)
