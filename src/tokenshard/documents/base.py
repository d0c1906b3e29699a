"""The interface that every file format has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.units import format_size

BLOCK_BYTES = 2**20
"""How much is read at a time: little enough to stay in a core's cache until it is encoded."""
MAX_DOCUMENT_BYTES = 256 * 2**20

EMPTY = Batch.from_texts([])


class Fault(NamedTuple):
    """A line, or row, that is no document."""

    line: int
    """Counted from 0 within its block."""
    cause: str
    remedy: str
    skippable: bool = True
    """False where the rest of the file is lost with it."""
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
    """Under a lowered limit it is never skipped: memory must not decide what is read."""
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
    """What one block holds."""

    batch: Batch
    lines: int
    """Lines or rows, blank and bad ones too."""
    end: int | None = None
    """The position after the block, if reading can start there."""
    source_bytes: int = 0
    """Its size with markup, where that is more than its text."""
    faults: Sequence[Fault] = ()
    surrogates: int = 0
    numbers: NDArray[np.int64] | None = None
    """Each document's line, where they are not simply one a line. Use `line_numbers`."""
    fields: Any = None
    """A pyarrow Table with a row for each document, if `Reading.fields` asks for any that exist.

    JSON lines give each value's JSON text, and CSV its cell. Such a column's metadata has the key
    `json` or `csv`.
    """
    warning: str | None = None
    """Something about the file that the user should know."""

    def line_numbers(self) -> NDArray[np.int64]:
        """Return the line or row at which each document starts, from 0 within the block."""
        return np.arange(len(self.batch)) if self.numbers is None else self.numbers


class Block(NamedTuple):
    parse: Callable[[], Parsed]
    """Does the heavy work. Called once, on any thread, perhaps after later blocks were made."""
    file_bytes: int
    """Its share of the file's size, for progress."""


class Format(ABC):
    seekable: bool = True
    """False if reading from a position means reading all that comes before it."""

    @abstractmethod
    def blocks(
        self, path: Path, reading: "Reading", start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        """The documents between two positions, in blocks of about `block_bytes`.

        Positions are in the format's own unit. `start` is 0 or some `Parsed.end`; `stop` is
        another, or None for the end of the file.
        """

    def decoder_bytes(self, path: Path, reading: "Reading") -> int:
        """The memory that reading this file takes beside its blocks, under a lowered `longest`."""
        return 0

    def field_names(self, path: Path, reading: "Reading") -> list[str]:
        """Return the file's columns, or the keys that its first lines have."""
        return []


@dataclass(frozen=True)
class Reading:
    """How files are read."""

    text_field: str = "text"
    skip_bad: bool = False
    format: Format | None = None
    """By default, each file's own name and first bytes decide."""
    longest: int = MAX_DOCUMENT_BYTES
    """The most bytes in a line or row; at least two blocks."""
    text_separator: str | None = None
    """The string that parts the documents of a plain text file. Without it the file is one."""
    include: tuple[str, ...] = ()
    """The patterns that chose the files. With any, a file of no known format is plain text."""
    fields: tuple[str, ...] = ()
    """The top-level fields or columns to give beside the text, in `Parsed.fields`."""
    stream: bool = False
    """Give a text file that is one document as consecutive pieces of about a block, at any size.

    A piece ends at a line's end, or between two characters of a line that is longer than a block.
    """
