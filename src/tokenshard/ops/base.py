"""The interface that every operation on documents has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Rows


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
