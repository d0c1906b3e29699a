"""The interfaces of the operations that choose documents, and of those that change encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Rows
from tokenshard.documents.pieces import Pieces
from tokenshard.errors import InputError


class RefusedDocumentError(InputError):
    """An operation cannot encode one document, which `where` could leave out."""


class Applied(NamedTuple):
    chosen: NDArray[np.bool_]
    found: set[str]
    """The fields that some document has, by dotted name: those in use, and their neighbours."""


class DocumentOp(ABC):
    """Chooses among documents. It is made from the value of its config key, and checks that."""

    version: ClassVar[object] = 1
    """Change this whenever the same value could choose other documents."""
    columns: tuple[str, ...] = ()
    """The top-level fields that it reads."""

    @abstractmethod
    def apply(self, documents: Iterable[Rows]) -> Applied:
        """Say which of these consecutive documents of one file are kept."""

    def check_file(self, name: str, found: set[str], elsewhere: Callable[[], set[str]]) -> None:  # noqa: B027
        """Raise if the file lacks a needed field. `elsewhere` gives the other files' fields."""


class EncodingOp(ABC):
    """Changes how documents are encoded. Hashes, curation and hold-outs never see what it does.

    It is made from the value of its config key, the tokenizer, and a keyword for each of `needs`.
    What it does to a document must not depend on the others in its batch.
    """

    version: ClassVar[object] = 1
    """Change this whenever the same value could give other pieces."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The settings of the whole build that it reads, such as `seed` or `delimiters`."""

    @abstractmethod
    def apply(self, rows: Rows, pieces: Pieces) -> Pieces:
        """Refine the pieces of these documents. Many threads may call this at once."""
