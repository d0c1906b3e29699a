"""Documents as pieces of plain text with tokens between them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Batch

NO_TOKEN = 2**32 - 1


class Pieces(NamedTuple):
    """Each piece is encoded on its own, as text. Every document has at least one."""

    texts: Batch
    leads: NDArray[np.uint32]
    """The id that goes before each piece, or `NO_TOKEN`."""
    firsts: NDArray[np.int64]
    """The index of each document's first piece, and then the count of pieces."""

    @classmethod
    def of(cls, batch: Batch, lead: int = NO_TOKEN) -> "Pieces":
        return cls(batch, np.full(len(batch), lead, np.uint32), np.arange(len(batch) + 1))

    @property
    def owners(self) -> NDArray[np.int64]:
        """The document to which each piece belongs."""
        return np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))

    def cut(self, texts: Batch, leads: NDArray[np.uint32], firsts: NDArray[np.int64]) -> "Pieces":
        """Return the same documents in finer pieces. Old piece i starts at new one `firsts[i]`."""
        return Pieces(texts, leads, firsts[self.firsts])

    def replaced(self, chosen: NDArray[np.bool_], others: "Pieces") -> "Pieces":
        """Return these documents, with `others` in the places of the chosen ones."""
        if chosen.all():
            return others
        owners = np.append(self.owners, np.flatnonzero(chosen)[others.owners])
        kept = np.flatnonzero(np.append(~chosen[self.owners], np.ones(len(others.leads), np.bool_)))
        order = kept[np.argsort(owners[kept], kind="stable")]
        texts = Batch.join([self.texts, others.texts])
        return Pieces(
            texts.gather(texts.offsets[order], texts.offsets[order + 1]),
            np.append(self.leads, others.leads)[order],
            owners[order].searchsorted(np.arange(len(self.firsts))),
        )
