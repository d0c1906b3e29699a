"""The interfaces of the operations that choose documents, and of those that change encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Rows
from tokenshard.errors import InputError
from tokenshard.ops.pieces import Pieces


class RefusedDocumentError(InputError):
    """An operation cannot encode one document, which `where` could leave out."""


class Applied(NamedTuple):
    chosen: NDArray[np.bool_]
    found: set[str]
    """The fields that the documents were seen to have."""


class DocumentOp(ABC):
    """Chooses among documents. It is made from the value of its config key, and checks that."""

    version: ClassVar[object] = 1
    """Change this whenever the same value could choose other documents."""
    columns: tuple[str, ...] = ()
    """The top-level fields that it reads."""

    @abstractmethod
    def apply(self, documents: Iterable[Rows]) -> Applied:
        """Go through consecutive documents of one file."""

    def check_file(self, name: str, found: set[str], elsewhere: Callable[[], set[str]]) -> None:  # noqa: B027
        """Raise if a file lacks a field, given those that it and the source's others have."""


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
