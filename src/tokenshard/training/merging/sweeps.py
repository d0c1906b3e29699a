"""Passes over a spill, on as many threads as the budget allows. Each takes a file at a time."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenshard.parallel import ordered_map
from tokenshard.training import _sweeps, spill
from tokenshard.training.budget import Budget, FullError
from tokenshard.training.counting._table import Table
from tokenshard.training.counting.counters import THREAD_TABLE, PerThread, SharedTable
from tokenshard.training.spill import END, Block, Spill, Tokens, Weights

_BYTES_A_TOKEN = 48
"""The most that a thread holds for each token of a block."""
_SLOTS_A_MERGE = 64, 256
"""The fewest and the most hashed counts for each merge: enough that collisions heat few pairs."""
_TOKENS_A_SLOT = 16
"""A large text needs more, since its many rare pairs add up to the counts of the last merges."""
_SLOTS_A_TOKEN = 512
"""Few kinds of token make few pairs, whose counts are then best kept within the cache."""
_FEWEST_SLOTS, _MOST_SLOTS = 2**10, 2**26

T = TypeVar("T")
Spans = tuple[NDArray[np.int64], NDArray[np.int64]]


class Heat(NamedTuple):
    """Where a band cuts the text."""

    hot: NDArray[np.uint8] | None = None
    """A bit for each hash of a pair that reaches the band's floor. None cuts nothing."""
    token_bits: int = 31
    """The bits above these say which language a token is in, and are not hashed."""

    def segments(self, tokens: Tokens) -> Spans:
        """Return the start and the stop of each segment, as byte offsets into `tokens`."""
        if self.hot is not None:
            return _sweeps.cut(tokens, self.hot, self.token_bits)
        bounds = tokens.itemsize * np.append(0, np.flatnonzero(tokens == END) + 1)
        return bounds[:-1], bounds[1:]


class TokenSplit(NamedTuple):
    token: int
    left: int
    right: int


@dataclass(frozen=True)
class Rewriting:
    """The changes that a band made to its segments, ready to be applied to the whole text."""

    heat: Heat
    table: Table
    """Where in `merged` each segment starts and, in the high 32 bits, its length."""
    merged: Tokens
    splits: Sequence[TokenSplit] = ()
    """Deletions that came after the last merge, and that `merged` does not show."""

    def apply(self, block: Block) -> Block:
        tokens = block.tokens
        starts, stops = self.heat.segments(tokens)
        places = self.table.look_up(tokens.view(np.uint8), starts, stops)
        most = len(tokens)
        if self.heat.hot is None:  # Deletions may have made the sequences longer.
            most = int((places >> 32).sum()) + len(places)
        tokens = _sweeps.substitute(tokens, starts, stops, places, self.merged, most)
        for token, left, right in self.splits:
            found = np.flatnonzero(tokens == token)
            tokens[found] = right
            tokens = np.insert(tokens, found, left)
        return Block(tokens, block.weights)


class Sweeper:
    """Holds the text's spill, and the counts of its pairs, which are to serve for `merges`."""

    def __init__(self, text: Spill, merges: int, budget: Budget, threads: int) -> None:
        self.text, self._merges = text, merges
        self._budget, self._threads = budget, threads
        self._counts: Weights | None = None

    @property
    def counts(self) -> Weights:
        """An upper bound on each pair's count in the text, by the pair's hash."""
        return (
            self._tally(_each_block, self.text.token_limit)
            if self._counts is None
            else self._counts
        )

    def forget_counts(self) -> None:
        """Free the memory of the counts. They are tallied again if they are asked for."""
        self._counts = None

    def heat(self, floor: int) -> Heat:
        return Heat(np.packbits(self.counts >= floor, bitorder="little"))

    def heat_in_any(self, floors: Sequence[int], token_bits: int) -> Heat:
        """Return a Heat in which a pair is hot in every language if it reaches any one's floor."""
        counts, least = self.counts, np.array(floors, np.int64)
        hot = np.zeros(len(counts), np.uint8)

        def flag(block: Block) -> None:
            _sweeps.heat_pairs(block.tokens, counts, least, token_bits, hot)

        self._sweep(
            lambda path: _each_block(path, flag), 0, self._budget.free() - len(hot), self.text.files
        )
        return Heat(np.packbits(hot, bitorder="little"), token_bits)

    def token_counts(self, tokens: int) -> Weights:
        counts = PerThread(lambda: np.zeros(tokens, np.uint64))

        def add(block: Block) -> None:
            _sweeps.tally_tokens(*block, counts.get())

        self._sweep(
            lambda path: _each_block(path, add), 8 * tokens, self._budget.free(), self.text.files
        )
        return _total(counts)

    def gather(
        self, heat: Heat, room: int, sample: Iterable[Iterable[Block]] | None = None
    ) -> Table:
        """Return the distinct segments, of all the text or of a sample, with their weights.

        Raise FullError beyond `room`.
        """
        shared, full = SharedTable(room), threading.Event()

        def add(blocks: Iterable[Block]) -> None:
            for tokens, weights in takewhile(lambda _: not full.is_set(), blocks):
                starts, stops = heat.segments(tokens)
                if weights is not None:
                    weights = _sweeps.weights_at(tokens, weights, starts)
                try:
                    shared.add(tokens.view(np.uint8), starts, stops, weights)
                except FullError:  # Through a future, it would keep the tables alive in a cycle.
                    full.set()

        parts = map(spill.read, self.text.files) if sample is None else sample
        self._sweep(add, THREAD_TABLE, self._budget.free() - room, parts)
        if full.is_set():
            raise FullError
        return shared.finish()

    def forecast(self, heat: Heat, every: int, room: int) -> float:
        """Estimate the `entry_bytes` that `gather` would reach, from one file in `every`.

        Distinct segments grow as a power of the text's size. The exponent is found by comparing the
        sample with a part of it. The forecast is infinite if the sample alone outgrows `room`.
        """
        chosen = self.text.files[every // 2 :: every]

        def sample(stride: int) -> tuple[int, int]:
            sizes = [1]

            def read(path: Path) -> Iterator[Block]:
                for block in islice(spill.read(path), 0, None, stride):
                    sizes.append(len(block.tokens))
                    yield block

            return self.gather(heat, room // stride, map(read, chosen)).entry_bytes, sum(sizes)

        try:
            (less, fewer), (entry_bytes, tokens) = sample(4), sample(1)
        except FullError:
            return math.inf
        power = math.log(entry_bytes / less, tokens / fewer) if tokens > fewer else 1
        return float(entry_bytes * (self.text.size / tokens) ** min(power, 1))

    def rewrite(
        self, change: Callable[[Block], Block], folder: Path, shortest: int, tokens: int
    ) -> None:
        """Move the text to `folder`, changed, and without the sequences under `shortest` tokens.

        It will have `tokens` kinds of token. Each file is deleted as soon as its successor is
        whole, so the disk holds one copy.
        """

        def move(path: Path, add: Callable[[Block], None]) -> None:
            with spill.writing(folder / path.name) as writer:
                for old in spill.read(path):
                    block = change(old).pruned(shortest)
                    writer.write(block)
                    add(block)
            path.unlink()

        folder.mkdir(exist_ok=True)
        self._tally(move, tokens)
        self.text.path.rmdir()
        self.text = Spill(folder)

    def _tally(
        self, visit: Callable[[Path, Callable[[Block], None]], None], tokens: int
    ) -> Weights:
        self.forget_counts()
        free = self._budget.free()
        fewest, most = (each * self._merges for each in _SLOTS_A_MERGE)
        slots = min(max(fewest, self.text.size // _TOKENS_A_SLOT), most, _SLOTS_A_TOKEN * tokens)
        slots = min(slots, 2 * self.text.size, free // 64, _MOST_SLOTS)
        slots = 1 << max(slots, _FEWEST_SLOTS).bit_length() - 1
        counts = PerThread(lambda: np.zeros(slots, np.uint64))

        def add(block: Block) -> None:
            _sweeps.tally_pairs(*block, counts.get())

        self._sweep(lambda path: visit(path, add), 8 * slots, free, self.text.files)
        self._counts = _total(counts)
        return self._counts

    def _sweep(
        self, work: Callable[[T], None], own_bytes: int, room: int, parts: Iterable[T]
    ) -> None:
        each = own_bytes + _BYTES_A_TOKEN * self.text.largest_block
        if each > room:
            purpose = "to pass over the longest stretch of text"
            raise self._budget.stretch_refusal(self.text.largest_block, purpose)
        for _ in ordered_map(work, parts, min(self._threads, room // each)):
            pass


def _each_block(path: Path, work: Callable[[Block], None]) -> None:
    for block in spill.read(path):
        work(block)


def _total(counts: PerThread[Weights]) -> Weights:
    total, *parts = counts.all or [counts.get()]
    for part in parts:
        total += part
    return total
