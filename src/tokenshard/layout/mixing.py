"""Interleaving the documents of several sources, and cutting the result into shards.

This works from the documents' lengths alone. Each shard's job then repeats its own part of it, and
copies the tokens.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.layout._mix import Mixer
from tokenshard.layout.folders import MAX_SHARDS

if TYPE_CHECKING:  # A shard's job starts faster without the config.
    from tokenshard.recipes.recipe import Cutter

_MOST_PICKS = 2**16
_MOST_TOKENS = 2**62
Lengths = NDArray[np.int64]


class KeyRange(NamedTuple):
    """A group's documents with `low <= key < high`, sorted, and sliced from `begin` to `end`."""

    group: str
    low: int
    high: int
    begin: int
    end: int


@dataclass
class Mixture:
    """The documents that one shard holds. It can be written with no knowledge of any other."""

    tokens: int
    weights: list[int]
    taken: list[int]
    """Tokens that each source has given so far, the carried document included."""
    sources: list[list[KeyRange]]
    """For each source, the documents that begin in this shard."""
    carried: KeyRange | None = None
    """The document that began in an earlier shard."""
    carried_tokens: int = 0
    """How many tokens of the carried document remain to be written."""

    @property
    def ranges(self) -> list[KeyRange]:
        return [*filter(None, [self.carried]), *(each for own in self.sources for each in own)]

    def ranks(self, lengths: Sequence[Lengths]) -> NDArray[np.int64]:
        """Replay the mixer on each source's document lengths, and return each document's rank.

        The result lists the documents source by source. A rank is a position in the mixed order.
        """
        mixer, picked = Mixer(self.weights, self.taken), [np.zeros(0, np.int64)]
        for source, own in enumerate(lengths):
            if len(own):
                mixer.supply(source, own)
        left = self.tokens - self.carried_tokens
        while left > 0:
            picks, tokens, empty = mixer.take(left, _MOST_PICKS)
            if empty >= 0:
                raise ValueError("the shard's documents hold too few tokens")
            picked.append(picks.astype(np.int64))
            left -= tokens
        return np.argsort(np.concatenate(picked), kind="stable")


class Cursor:
    """How far one source's documents have been taken."""

    def __init__(self, lengths: Callable[[KeyRange], Lengths], ranges: Iterable[KeyRange]) -> None:
        self._lengths_of, self._ranges = lengths, iter(ranges)
        self.docs = self.tokens = 0
        self.leave_range()

    def leave_range(self) -> None:
        self.range = KeyRange("", 0, 0, 0, 0)
        """What is left of the current range."""
        self.lengths: Lengths = np.empty(0, np.int64)

    def advance(self) -> bool:
        """Go on to the next range, and say whether there is one."""
        if (following := next(self._ranges, None)) is not None:
            self.range, self.lengths = following, self._lengths_of(following)
        return following is not None

    def take(self, docs: int) -> tuple[KeyRange, int]:
        """Take the next `docs` documents. Return them as a range, with their token count."""
        middle = self.range.begin + docs
        taken, self.range = self.range._replace(end=middle), self.range._replace(begin=middle)
        tokens, self.lengths = int(self.lengths[:docs].sum()), self.lengths[docs:]
        self.docs += docs
        self.tokens += tokens
        return taken, tokens


@dataclass
class Mixed:
    docs: list[int]
    tokens: list[int]
    """The number of tokens written from each source."""
    shards: list[Mixture] = field(default_factory=list)
    dropped_tokens: int = 0
    """The tokens cut from the end of the document in which the budget ran out."""


def _extend(ranges: list[KeyRange], more: KeyRange) -> None:
    if ranges and ranges[-1][:3] == more[:3] and ranges[-1].end == more.begin:
        more = more._replace(begin=ranges.pop().begin)
    ranges.append(more)


def _join(shard: Mixture, tail: Mixture) -> None:
    shard.tokens += tail.tokens
    for own, others in zip(shard.sources, tail.sources, strict=True):
        for each in others:
            _extend(own, each)


def mix(
    cursors: Sequence[Cursor], weights: list[int], budget: int | None, cutter: "Cutter"
) -> Mixed:
    """Mix the sources until the budget is met or one of them ends, and cut the shards."""
    mixed = Mixed(docs=[0] * len(cursors), tokens=[0] * len(cursors))
    mixer = Mixer(weights, mixed.tokens)
    for number, cursor in enumerate(cursors):
        if len(cursor.lengths):
            mixer.supply(number, cursor.lengths)
    carried, surplus, last, start = None, 0, 0, 0
    left = math.inf if budget is None else budget
    while left > 0:
        # Beyond the limit the build will be refused, so the tokens are only counted.
        least = cutter.least_tokens(start) if len(mixed.shards) <= MAX_SHARDS else _MOST_TOKENS
        size, sources = int(min(least, left)), [list[KeyRange]() for _ in cursors]
        shard = Mixture(size, weights, mixed.tokens.copy(), sources, carried, surplus)
        surplus -= size
        while surplus < 0:
            picks, tokens, empty = mixer.take(-surplus, _MOST_PICKS)
            surplus += tokens
            for number, docs in enumerate(np.bincount(picks).tolist()):
                if docs:
                    taken, tokens = cursors[number].take(docs)
                    _extend(sources[number], taken)
                    mixed.docs[number] += docs
                    mixed.tokens[number] += tokens
            if empty >= 0 and cursors[empty].advance():
                mixer.supply(empty, cursors[empty].lengths)
            elif empty >= 0:
                shard.tokens = left = size + surplus
                surplus = 0
            elif surplus > 0:
                last = int(picks[-1])
                carried = sources[last][-1]._replace(begin=sources[last][-1].end - 1)
        if cutter.whole_documents:
            more = int(min(surplus, left - shard.tokens)) if cutter.aligned else surplus
            shard.tokens, surplus = shard.tokens + more, surplus - more
        if not surplus:
            carried = None
        start, left = start + shard.tokens, left - shard.tokens
        if shard.tokens:
            mixed.shards.append(shard)
    if len(mixed.shards) > 1 and cutter.is_tail(mixed.shards[-1].tokens):
        _join(mixed.shards[-2], mixed.shards.pop())
    mixed.tokens[last] -= surplus
    mixed.dropped_tokens = surplus
    return mixed
