"""Passes over a spill, on as many threads as the budget allows."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.parallel import ordered_map
from tokenshard.training import _sweeps, spill
from tokenshard.training._merger import Full
from tokenshard.training._table import Table
from tokenshard.training.budget import Budget, require_disk
from tokenshard.training.counting import THREAD_TABLE, PerThread, SharedTable
from tokenshard.training.spill import END, Block, Spill, Tokens, Weights

_BYTES_A_TOKEN = 48
"""The most that a thread holds for each token of a block, with the blocks that wait for it."""
_SLOTS_A_TOKEN = 64
"""Hashed counts for each token of the vocabulary: enough that collisions heat few pairs."""
_FEWEST_SLOTS = 2**10

Heat = NDArray[np.uint8] | None
"""A bit for each hashed count that reaches a band's floor. None cuts nothing."""


class Split(NamedTuple):
    token: int
    left: int
    right: int


@dataclass(frozen=True)
class Rewriting:
    """What a band did, to be done to the whole text."""

    heat: Heat
    table: Table
    """The number of each segment."""
    merged: Tokens
    starts: Tokens
    """Where in `merged` each segment starts, and where the last one ends."""
    splits: Sequence[Split]
    """Deletions that came after the last merge, and that `merged` does not show."""

    def apply(self, block: Block) -> Block:
        tokens = block.tokens
        starts, stops = _segments(tokens, self.heat)
        numbers = self.table.look_up(tokens.view(np.uint8), starts, stops)
        places = self.starts[numbers]
        most = len(tokens)
        if self.heat is None:  # Deletions may have made the sequences longer.
            most = int((self.starts[numbers + 1] - places).sum())
        tokens = _sweeps.substitute(tokens, starts, stops, places, self.merged, most)
        for token, left, right in self.splits:
            found = np.flatnonzero(tokens == token)
            tokens[found] = right
            tokens = np.insert(tokens, found, left)
        return Block(tokens, block.weights)


def _segments(tokens: Tokens, heat: Heat) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if heat is not None:
        return _sweeps.cut(tokens, heat)
    bounds = tokens.itemsize * np.append(0, np.flatnonzero(tokens == END) + 1)
    return bounds[:-1], bounds[1:]


class Sweeper:
    """Holds the text's spill, and an upper bound on each pair's count in it."""

    def __init__(self, text: Spill, vocab_size: int, budget: Budget, threads: int) -> None:
        self.text, self._vocab_size = text, vocab_size
        self._budget, self._threads = budget, threads
        self.counts = self._tally(lambda block: block)

    def heat(self, floor: int) -> Heat:
        return np.packbits(self.counts >= floor, bitorder="little")

    def token_counts(self, tokens: int) -> Weights:
        counts = np.zeros(tokens, np.uint64)
        for block in self.text.blocks():
            _sweeps.tally_tokens(*block, counts)
        return counts

    def gather(self, heat: Heat, room: int) -> Table:
        """The distinct segments, with their weights. Raises Full if they outgrow `room`."""
        shared, full = SharedTable(room), threading.Event()

        def add(block: Block) -> None:
            tokens, weights = block
            starts, stops = _segments(tokens, heat)
            if weights is not None:
                ends = tokens.itemsize * np.flatnonzero(tokens == END)
                weights = weights[np.searchsorted(ends, starts)]
            try:
                shared.add(tokens.view(np.uint8), starts, stops, weights)
            except Full:  # Raised through a future, it would keep the tables alive in a cycle.
                full.set()

        blocks = takewhile(lambda _: not full.is_set(), self.text.blocks())
        self._sweep(add, blocks, THREAD_TABLE, self._budget.free() - room)
        if full.is_set():
            raise Full
        return shared.finish()

    def rewrite(self, rewriting: Rewriting, path: Path, shortest: int) -> None:
        """Move on to a new spill at `path`, without the sequences under `shortest` tokens."""
        require_disk(path.parent, self.text.path.stat().st_size // 2)
        del self.counts
        with spill.writing(path) as writer:

            def rewritten(block: Block) -> Block:
                block = rewriting.apply(block).pruned(shortest)
                writer.write(block)
                return block

            self.counts = self._tally(rewritten)
        self.text = Spill(path)

    def _tally(self, change: Callable[[Block], Block]) -> Weights:
        free = self._budget.free()
        slots = min(_SLOTS_A_TOKEN * self._vocab_size, 2 * self.text.size, free // 64)
        slots = 1 << max(slots, _FEWEST_SLOTS).bit_length() - 1
        counts = PerThread(lambda: np.zeros(slots, np.uint64))

        def add(block: Block) -> None:
            _sweeps.tally_pairs(*change(block), counts.get())

        self._sweep(add, self.text.blocks(), 8 * slots, free)
        total, *parts = counts.all or [counts.get()]
        for part in parts:
            total += part
        return total

    def _sweep(
        self, work: Callable[[Block], None], blocks: Iterable[Block], own_bytes: int, room: int
    ) -> None:
        each = own_bytes + _BYTES_A_TOKEN * self.text.largest_block
        if each > room:
            raise self._budget.refusal(each - room, "to pass over the longest stretch of text")
        for _ in ordered_map(work, blocks, min(self._threads, room // each)):
            pass
