"""A byte-level BPE model as plain data. Each file format has a module that reads and writes it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect, Grammar

MAX_IDS = 2**23
"""Far above any real vocabulary, and within what the kernel's tables hold."""


class Pairs(Sequence[tuple[int, int]]):
    """Pairs of ids that stay in an array, since a model may list half a million."""

    def __init__(self, rows: NDArray[np.uint32]) -> None:
        self.rows = rows
        """Each row holds a pair, and the id that the pair makes."""

    @classmethod
    def of(cls, pairs: Sequence[tuple[int, int]], tokens: Sequence[bytes]) -> "Pairs":
        """Return `pairs` as a `Pairs`, without those whose joined bytes are not a token."""
        if isinstance(pairs, Pairs):
            return pairs
        ids = {token: index for index, token in enumerate(tokens)}
        rows = ((left, right, ids.get(tokens[left] + tokens[right])) for left, right in pairs)
        return cls(np.array([row for row in rows if row[2] is not None], np.uint32).reshape(-1, 3))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.rows[:, 0].tolist(), self.rows[:, 1].tolist(), strict=True)

    def __getitem__(self, index: Any) -> Any:
        found = self.rows[index]
        return Pairs(found.copy()) if isinstance(index, slice) else tuple(found[:2].tolist())


@dataclass(frozen=True)
class Metaspace:
    """How a model with byte fallback treats text. A "▁" is a space to it."""

    byte_ids: Mapping[int, int]
    """The id that stands for each byte of a character that is not a token."""
    in_normalizer: bool
    """Whether "▁" and spaces become one before the normalized added tokens are looked for."""
    prepend: bool
    """Whether normalizing puts a space before any text, even if it starts with one."""
    first_only: bool
    """Whether `prefix_space` leaves out the text that follows an added token."""


@dataclass(frozen=True)
class AddedToken:
    """A string that is not special, and becomes its id wherever it stands in a text."""

    id: int
    normalized: bool
    """Whether it is looked for after normalizing, not before."""


@dataclass(frozen=True)
class Vocabulary:
    tokens: Sequence[bytes]
    """The distinct tokens, by id. An id that is unused, or only special or added, has b""."""
    merges: Sequence[tuple[int, int]] | None
    """Pairs of ids, by rank. None is tiktoken's rule: a token's id is the rank of any two that
    spell it."""
    splits: Sequence[str | Grammar] = ()
    """Patterns, each of which splits the pretokens of the one before."""
    special_tokens: Mapping[str, int] = field(default_factory=dict)
    """The ids of the special tokens, by name. No text encodes to them."""
    ignore_merges: bool = False
    """Whether a pretoken that is a token is taken whole, even if no merges lead to it."""
    added_tokens: Mapping[str, AddedToken] = field(default_factory=dict)
    shadowing: Mapping[str, bool] = field(default_factory=dict)
    """Special strings, with their `normalized`: no added token is looked for inside them."""
    nfc: bool = False
    prefix_space: bool = False
    """Whether a space is put before text that does not start with one."""
    metaspace: Metaspace | None = None
    """If this is set, merging starts from characters, and not from bytes."""

    @classmethod
    def from_merges(
        cls,
        merges: Iterable[tuple[bytes, bytes]],
        pattern: str | None = None,
        special_tokens: Sequence[str] = (),
    ) -> "Vocabulary":
        """Build a vocabulary from merges.

        Ids go to the 256 bytes, then to each new token in turn, then to the special tokens.
        """
        ids = {bytes([byte]): index for index, byte in enumerate(alphabet.BYTE_ORDER)}
        pairs = list(merges)
        for left, right in pairs:
            ids.setdefault(left + right, len(ids))
        special = {text: len(ids) + n for n, text in enumerate(dict.fromkeys(special_tokens))}
        for text in special:
            if alphabet.unspell(text) in ids:
                raise InputError(
                    f"The special token {text!r} is also an ordinary token.\n"
                    "Choose a special token that the documents do not hold."
                )
        return cls(
            tokens=[*ids, *[b""] * len(special)],
            merges=[(ids[left], ids[right]) for left, right in pairs],
            splits=() if pattern is None else (pattern,),
            special_tokens=special,
        )

    @property
    def dialect(self) -> Dialect:
        return "tiktoken" if self.merges is None else "tokenizers"

    def merged_bytes(self) -> list[tuple[bytes, bytes]]:
        """Return the listed merges as bytes, by rank."""
        assert self.merges is not None
        return [(self.tokens[left], self.tokens[right]) for left, right in self.merges]
