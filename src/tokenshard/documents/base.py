"""The interface that every file format has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
        """At least."""


def too_large(line: int, size: int, longest: int) -> Fault:
    """Under a lowered limit it is never skipped: memory must not decide what is read."""
    cause = f"the document is larger than the limit of {format_size(longest)}"
    remedy = "Split it into smaller documents, one JSON object a line."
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


class Block(NamedTuple):
    parse: Callable[[], Parsed]
    """Does the heavy work. Called once, on any thread, perhaps after later blocks were made."""
    file_bytes: int
    """Its share of the file's size, for progress."""


class Format(ABC):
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


@dataclass(frozen=True)
class Reading:
    """How files are read."""

    text_field: str = "text"
    skip_bad: bool = False
    format: Format | None = None
    """By default, each file's own name and first bytes decide."""
    longest: int = MAX_DOCUMENT_BYTES
    """The most bytes in a line or row; at least two blocks."""
