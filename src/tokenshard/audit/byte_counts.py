"""The byte count that divides a bits-per-byte score, both true and as trainers estimate it."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.formats import read_shard
from tokenshard.tokenizers import Tokenizer
from tokenshard.tokenizers.base import META_SPACE

TOLERANCE = 0.001
"""A larger difference shows in the third decimal of a score near 1, where records are decided."""
_REMEDY = "Score with the true counts that `val_bytes: true` writes."

_BLOCK_TOKENS = 2**18


class PieceTable:
    """Counts bytes from the pieces, as parameter-golf's train_gpt.py does.

    That script reads SentencePiece models only. With any other, a token counts what it spells.
    """

    def __init__(self, tokenizer: Tokenizer, operations: Collection[str] = ()) -> None:
        transform, tokenizer = tokenizer.transform, tokenizer.plain
        self._bytes = np.array([len(token) for token in tokenizer.token_bytes()], np.int64)
        self._leading_space = np.zeros(tokenizer.vocab_size, bool)
        self._boundary = np.zeros(tokenizer.vocab_size, bool)
        self.cause = "the tokenizer changes or drops text"
        """The likeliest reason for a count to be wrong."""
        if tokenizer.kind.startswith("sentencepiece"):
            self._read_pieces(tokenizer.model.pieces)  # type: ignore[attr-defined]
        if tokenizer.bos_id >= 0 and self._bytes[tokenizer.bos_id]:
            self.cause = "the delimiter is an ordinary token, whose bytes count too"
        if "fim" in operations:
            self.cause += ", or the markers of `fim` are ordinary tokens, whose bytes count too"
        if transform:
            self.cause = f"the markers that {transform.name} adds count as text"

    def _read_pieces(self, pieces: Any) -> None:
        for index, piece in enumerate(pieces):
            if piece.type in (piece.CONTROL, piece.UNKNOWN, piece.UNUSED):
                self._bytes[index], self._boundary[index] = 0, True
            elif piece.type != piece.BYTE:
                self._leading_space[index] = piece.piece.startswith(META_SPACE)
                self._bytes[index] = len(piece.piece.removeprefix(META_SPACE).encode())
        texts = [piece.piece for piece in pieces]
        if META_SPACE not in texts and self._leading_space.any():
            self.cause = "the vocabulary has no lone ▁, so a space can count as three bytes"
        elif any(META_SPACE in text[1:] for text in texts):
            self.cause = "a ▁ inside a piece counts as three bytes"

    def count(self, runs: Iterable[NDArray[np.integer[Any]]]) -> int:
        """Count the bytes in consecutive runs of ids.

        A piece's leading space is not counted just after a boundary token.
        """
        total, after_boundary = 0, True
        for run in runs:
            for start in range(0, len(run), _BLOCK_TOKENS):
                ids = run[start : start + _BLOCK_TOKENS].astype(np.intp)
                boundaries = self._boundary[ids]
                counted = self._leading_space[ids] & ~np.append(after_boundary, boundaries[:-1])
                total += int(self._bytes[ids].sum()) + int(np.count_nonzero(counted))
                after_boundary = boundaries[-1]
        return total


class ByteCounts(NamedTuple):
    text: int
    pieces: int

    @property
    def score_error(self) -> float:
        """The relative error in bits per byte when bytes are counted from the pieces."""
        return self.text / self.pieces - 1 if self.pieces else 0.0

    @property
    def moves_a_score(self) -> bool:
        return abs(self.score_error) > TOLERANCE

    def warning(self, cause: str, text: str = "validation text") -> str | None:
        if not self.moves_a_score:
            return None
        direction = "high" if self.score_error > 0 else "low"
        return (
            f"the {text} has {self.text:,} bytes, but counting from the pieces, as train_gpt.py "
            f"does, gives {self.pieces:,}: {cause}. Bits per byte will come out "
            f"{abs(self.score_error):.2%} too {direction}. {_REMEDY}"
        )


class SidecarCounts(ByteCounts):
    """The byte counts of a dataset with sidecars. `pieces` is their sum, which its trainers use."""

    def warning(self, cause: str, text: str = "validation text") -> str | None:
        if not self.moves_a_score:
            return None
        return (
            f"the {text} has {self.text:,} bytes, but the byte sidecars sum to {self.pieces:,}, so "
            f"bits per byte will be off by {self.score_error:+.2%}. Like parameter-golf's, they "
            f"leave out white space at a document's ends. {_REMEDY}"
        )


def sidecar_sum(paths: Iterable[Path]) -> int:
    return sum(int(read_shard(path).sum(dtype=np.int64)) for path in paths)
