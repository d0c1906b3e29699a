"""The interface that every shard format has."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.base import Ids

_BLOCK_TOKENS = 2**22


class Vocabulary(NamedTuple):
    """What a format must know of the tokenizer."""

    size: int
    bos_id: int
    eos_id: int


class Piece(NamedTuple):
    """A stretch of a token stream, in which a delimiter comes before each document."""

    ids: Ids
    starts: NDArray[np.int64]
    """Where in `ids` the delimiters are."""


class ShardFormat(Protocol):
    suffixes: tuple[str, ...]
    """Of the files that make up one shard."""
    whole_documents: bool
    """Whether a shard must begin where a document does."""

    def delimiter(self, vocabulary: Vocabulary) -> int:
        """The id that parts documents in this format; -1 if the tokenizer has none."""

    def write(self, paths: Sequence[Path], pieces: Iterable[Piece], vocabulary: Vocabulary) -> int:
        """Write one shard, a path for each suffix, and return its token count."""


def occurrences(ids: Ids, token: object) -> int:
    """Counted a block at a time, since a shard is large."""
    blocks = (ids[at : at + _BLOCK_TOKENS] for at in range(0, len(ids), _BLOCK_TOKENS))
    return sum(int(np.count_nonzero(block == token)) for block in blocks)
