"""Interleaving encoded sources: first by their lengths alone, then shard by shard."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.blends._mix import Mixer, gather
from tokenshard.blends.order import Window
from tokenshard.blends.stock import Stock
from tokenshard.shards import Piece
from tokenshard.shards.spool import Chunk, Spool
from tokenshard.tokenizers.base import Ids, id_dtype

_PIECE_TOKENS = 2**22
_PIECE_DOCS = 2**17


class Places(NamedTuple):
    """Where a window's documents lie, in their shuffled order."""

    chunks: list[Chunk]
    chunk: NDArray[np.int64]
    start: NDArray[np.int64]
    length: NDArray[np.int64]


@dataclass(frozen=True)
class Shelf:
    """Encoded documents. Whatever is not yet encoded is encoded when asked for."""

    stock: Stock
    spool: Spool
    dropped_bytes: dict[str, int] = field(default_factory=dict)
    """Of each chunk that was asked for."""

    def places(self, window: Window) -> Places:
        chunks, starts, lengths = [], [], []
        for chunk, first, stop in self.stock.load(window.file).chunks(window.first, window.stop):
            index = self.spool.index(chunk, self.stock.threads)
            self.dropped_bytes[chunk.name] = index.dropped_bytes
            offsets = index.offsets[first : stop + 1]
            chunks.append(chunk)
            starts.append(offsets[:-1])
            lengths.append(np.diff(offsets))
        owners = [np.full(len(array), number) for number, array in enumerate(starts)]
        order = window.positions()
        return Places(chunks, *(np.concatenate(part)[order] for part in (owners, starts, lengths)))

    def tokens(self, windows: Iterable[Window]) -> int:
        return sum(int(self.places(window).length.sum()) for window in windows)


@dataclass
class Cut:
    """All that one shard holds. It can be written with no knowledge of any other."""

    tokens: int
    weights: list[int]
    taken: list[int]
    """Tokens that each lane has given so far, the carried document included."""
    runs: list[list[Window]]
    """For each lane, the documents that begin in this shard."""
    carried: Window | None = None
    """The document that began in an earlier shard."""
    carried_tokens: int = 0
    """How much of it is still to write."""

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Cut":
        cut = cls(**value)
        cut.runs = [[Window(*window) for window in run] for run in cut.runs]
        cut.carried = cut.carried and Window(*cut.carried)
        return cut

    def content(self, stock: Stock) -> list[object]:
        """JSON that changes only if the tokens would, given the tokenizer."""

        def described(window: Window) -> list[object]:
            stocked = stock.load(window.file)
            return [stocked.survey.sha256, stocked.reading.text_field, *window[1:]]

        runs = [[described(window) for window in run] for run in self.runs]
        carried = self.carried and described(self.carried)
        return [self.tokens, self.weights, self.taken, runs, carried, self.carried_tokens]


class Lane:
    """One source's documents, and how far they are used."""

    def __init__(self, shelf: Shelf, windows: Iterable[Window]) -> None:
        self._shelf, self._windows = shelf, iter(windows)
        self.window = Window.whole("", 0, 0)
        """What is left of the current window."""
        self.lengths: NDArray[np.int64] = np.empty(0, np.int64)
        self.docs = self.tokens = 0

    def refill(self) -> None:
        self.window = next(self._windows)
        self.lengths = self._shelf.places(self.window).length

    def take(self, docs: int) -> tuple[Window, int]:
        """The next documents of the current window, and their tokens."""
        middle = self.window.begin + docs
        taken, self.window = self.window._replace(end=middle), self.window._replace(begin=middle)
        tokens, self.lengths = int(self.lengths[:docs].sum()), self.lengths[docs:]
        self.docs += docs
        self.tokens += tokens
        return taken, tokens


@dataclass
class Mixed:
    cuts: list[Cut] = field(default_factory=list)
    docs: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """Written from each lane."""
    dropped_tokens: int = 0
    """The rest of the document at which the budget ended."""


def _extend(run: list[Window], window: Window) -> None:
    if run and run[-1][:4] == window[:4] and run[-1].end == window.begin:
        window = window._replace(begin=run.pop().begin)
    run.append(window)


def mix(
    lanes: Sequence[Lane], weights: list[int], budget: int, shard_size: int, whole_documents: bool
) -> Mixed:
    """Take `budget` tokens. With `whole_documents`, a shard runs on to the end of its last."""
    mixed = Mixed(docs=[0] * len(lanes), tokens=[0] * len(lanes))
    mixer = Mixer(weights, mixed.tokens)
    for index, lane in enumerate(lanes):
        if len(lane.lengths):
            mixer.supply(index, lane.lengths)
    carried, surplus, last = None, 0, 0
    while budget > 0:
        size = min(shard_size, budget)
        cut = Cut(size, weights, mixed.tokens.copy(), [[] for _ in lanes], carried, surplus)
        surplus -= size
        while surplus < 0:
            picks, tokens, dry = mixer.take(-surplus, _PIECE_DOCS)
            surplus += tokens
            for index, docs in enumerate(np.bincount(picks).tolist()):
                if docs:
                    window, tokens = lanes[index].take(docs)
                    _extend(cut.runs[index], window)
                    mixed.docs[index] += docs
                    mixed.tokens[index] += tokens
            if dry >= 0:
                lanes[dry].refill()
                mixer.supply(dry, lanes[dry].lengths)
            elif surplus > 0:
                last = int(picks[-1])
                carried = cut.runs[last][-1]._replace(begin=cut.runs[last][-1].end - 1)
        if whole_documents:
            cut.tokens, surplus = cut.tokens + surplus, 0
        if not surplus:
            carried = None
        budget -= cut.tokens
        mixed.cuts.append(cut)
    mixed.tokens[last] -= surplus
    mixed.dropped_tokens = surplus
    return mixed


class _Reader:
    """Copies the documents of one window, in order."""

    def __init__(self, shelf: Shelf, window: Window) -> None:
        self.places = shelf.places(window)
        self._paths = [shelf.spool.whole(chunk) for chunk in self.places.chunks]
        self._at = 0
        for index, path in enumerate(self._paths):
            self._read_ahead(path, self.places.chunk == index, id_dtype(shelf.spool.vocab_size))

    def _read_ahead(self, path: Path, mine: NDArray[np.bool_], dtype: np.dtype[Any]) -> None:
        """A disk serves one long read far sooner than the shuffled short ones that follow."""
        if mine.any() and hasattr(os, "posix_fadvise"):
            starts = self.places.start[mine] * dtype.itemsize
            with path.open("rb", buffering=0) as file:
                low, high = int(starts.min()), int(starts.max()) + 1
                os.posix_fadvise(file.fileno(), low, high - low, os.POSIX_FADV_WILLNEED)

    def lengths(self, docs: int) -> NDArray[np.int64]:
        return self.places.length[self._at : self._at + docs]

    def copy(self, out: Ids, targets: NDArray[np.int64]) -> None:
        """Write the next documents to `out`, one at each of `targets`."""
        wanted = slice(self._at, self._at + len(targets))
        self._at = wanted.stop
        chunk = self.places.chunk[wanted]
        columns = np.array([self.places.start[wanted], self.places.length[wanted], targets])
        columns *= out.itemsize
        for index, path in enumerate(self._paths):
            mine = columns if len(self._paths) == 1 else np.compress(chunk == index, columns, 1)
            with path.open("rb", buffering=0) as file:
                gather(file.fileno(), mine[0], mine[1], mine[2], out.view(np.uint8))


def pieces(cut: Cut, shelf: Shelf) -> Iterator[Piece]:
    """The tokens of one shard."""
    dtype, left = id_dtype(shelf.spool.vocab_size), cut.tokens
    if cut.carried:
        reader = _Reader(shelf, cut.carried)
        ids = np.empty(reader.lengths(1)[0], dtype)
        reader.copy(ids, np.zeros(1, np.int64))
        yield Piece(ids[-cut.carried_tokens :][:left], np.empty(0, np.int64))
        left -= cut.carried_tokens

    mixer = Mixer(cut.weights, cut.taken)
    runs = [iter(run) for run in cut.runs]
    readers: dict[int, _Reader] = {}
    while left > 0:
        picks, tokens, dry = mixer.take(min(left, _PIECE_TOKENS), _PIECE_DOCS)
        if tokens:
            slots = {lane: np.flatnonzero(picks == lane) for lane in np.unique(picks).tolist()}
            lengths = np.empty(len(picks), np.int64)
            for lane, mine in slots.items():
                lengths[mine] = readers[lane].lengths(len(mine))
            ids, starts = np.empty(tokens, dtype), np.cumsum(lengths) - lengths
            for lane, mine in slots.items():
                readers[lane].copy(ids, starts[mine])
            yield Piece(ids[:left], starts)
            left -= tokens
        if dry >= 0:
            readers[dry] = _Reader(shelf, next(runs[dry]))
            mixer.supply(dry, readers[dry].places.length)
