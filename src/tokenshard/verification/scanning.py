"""One pass over a shard, a block at a time: its hash, its id range and a key for each document.

A key is a polynomial hash modulo 2**64, so that the parts of a document can be hashed apart, in
different blocks or shards, and joined. It tells documents apart, and resists no attacker.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.formats.base import Bounds, Shard, Tokens

BLOCK_TOKENS = 2**16
_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64
_NONE = np.zeros(0, np.intp)


class Run(NamedTuple):
    """The hash and the length of a run of consecutive tokens."""

    key: int = 0
    tokens: int = 0

    def then(self, other: "Run") -> "Run":
        key = self.key + other.key * pow(_BASE, self.tokens, _MODULUS)
        return Run(key % _MODULUS, self.tokens + other.tokens)


@dataclass(frozen=True)
class Runs:
    keys: NDArray[np.uint64]
    tokens: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Run:
        return Run(int(self.keys[index]), int(self.tokens[index]))

    @classmethod
    def join(cls, parts: Sequence["Runs"]) -> "Runs":
        keys = np.concatenate([np.zeros(0, np.uint64), *(part.keys for part in parts)])
        return cls(keys, np.concatenate([np.zeros(0, np.int64), *(part.tokens for part in parts)]))

    def after(self, run: Run) -> tuple["Runs", Run]:
        """Join `run` to the first run. Return the runs that a delimiter ends, and the open one."""
        keys, tokens = self.keys.copy(), self.tokens.copy()
        keys[0], tokens[0] = run.then(self[0])
        return Runs(keys[:-1], tokens[:-1]), Run(int(keys[-1]), int(tokens[-1]))

    @classmethod
    def of(cls, run: Run) -> "Runs":
        return cls(np.array([run.key], np.uint64), np.array([run.tokens], np.int64))


@cache
def _powers(exponent: int) -> NDArray[np.uint64]:
    factors = np.full(BLOCK_TOKENS + 1, pow(_BASE, exponent, _MODULUS), np.uint64)
    factors[0] = 1
    return np.cumprod(factors)


def _between(block: Tokens, stops: NDArray[np.intp]) -> Runs:
    """Return the runs before, between and after one block's delimiters, which are at `stops`."""
    starts = np.append(0, stops + 1)
    terms = np.zeros(len(block) + 1, np.uint64)
    np.add(block, 1, out=terms[:-1], dtype=np.uint64, casting="unsafe")
    terms *= _powers(1)[: len(terms)]
    terms[stops] = 0
    keys = np.add.reduceat(terms, starts) * _powers(-1)[starts]
    return Runs(keys, np.append(stops, len(block)) - starts)


def run_of(ids: Sequence[int]) -> Run:
    run = Run()
    for start in range(0, len(ids), BLOCK_TOKENS):
        run = run.then(_between(np.array(ids[start : start + BLOCK_TOKENS], np.int64), _NONE)[0])
    return run


@dataclass(frozen=True)
class Scan:
    shard: Shard
    bounds: Bounds | None
    sha256: str
    lowest: int
    highest: int
    runs: Runs
    """The runs of tokens around the delimiters: one more than the shard has delimiters."""


def scan(
    shard: Shard, delimiter: int, progress: Callable[[int], None], places: Bounds | None = None
) -> Scan:
    """Scan a shard. If `places` are given, a delimiter that stands elsewhere is any other token."""
    digest, lowest, highest, at = hashlib.sha256(), 0, 0, 0
    closed, still_open = [], Run()
    for block in shard.blocks(BLOCK_TOKENS, digest.update):
        digest.update(block.data)
        lowest, highest = int(block.min(initial=lowest)), int(block.max(initial=highest))
        stops = np.flatnonzero(block == delimiter)
        if places is not None:
            stops = stops[places.searchsorted(at + stops) < places.searchsorted(at + stops + 1)]
        runs, still_open = _between(block, stops).after(still_open)
        at += len(block)
        closed.append(runs)
        progress(block.nbytes)
    runs = Runs.join([*closed, Runs.of(still_open)])
    return Scan(shard, shard.bounds(), digest.hexdigest(), lowest, highest, runs)
