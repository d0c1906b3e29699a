"""The interface that every tokenizer has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch

Ids = NDArray[np.unsignedinteger[Any]]


def id_dtype(vocab_size: int) -> np.dtype[np.unsignedinteger[Any]]:
    """The narrowest type that holds every id."""
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


@dataclass(frozen=True)
class Encoded:
    """Document i is `ids[offsets[i] : offsets[i + 1]]`: the delimiter, then its tokens."""

    ids: Ids
    offsets: NDArray[np.int64]
    dropped_bytes: int = 0
    """Bytes of text for which the vocabulary has no token."""


class Tokenizer(ABC):
    """Text to ids and back. Only `encode`, `decode` and `vocab_size` are public."""

    kind: str
    """The manifest's name for this family of tokenizers."""
    vocab_size: int
    bos_id: int
    """The delimiter, put before each document in llm.c shards; -1 if the model names none."""
    eos_id: int
    """Put after each document in Megatron files; -1 if the model names none."""
    library_reason: str | None = None
    """Why the reference library encodes this model, where the kernel cannot."""

    @abstractmethod
    def encode_batch(self, batch: Batch) -> Encoded:
        """Encode to ids of `id_dtype(vocab_size)`. Many threads may call this at once."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | Ids) -> str:
        """The text that `ids` spell."""

    def encode(self, text: str) -> Ids:
        """The ids of `text`, with no delimiter."""
        return self.encode_batch(Batch.from_texts([text])).ids[1:]
