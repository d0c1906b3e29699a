"""Interleaving encoded sources: first by their lengths alone, then shard by shard."""

import mmap
import resource
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.blends._mix import Copier, Mixer
from tokenshard.blends.order import Window
from tokenshard.blends.stock import Stock
from tokenshard.formats import Piece
from tokenshard.shards.spool import Chunk, Spool
from tokenshard.tokenizers.base import id_dtype

_PIECE_TOKENS = 2**18
"""Few enough to stay in a core's cache until they are written."""
_PIECE_DOCS = 2**16
_MAPPED_BYTES = 320 * 2**20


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


def _allow_many_open_files() -> None:
    """Each map holds its file open, and the usual soft limit of 1,024 may be too few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class _Reader:
    """Maps one window a lane into memory. A system call for each document is slower."""

    def __init__(self, shelf: Shelf, lanes: int) -> None:
        _allow_many_open_files()
        self._shelf, self._dtype = shelf, id_dtype(shelf.spool.vocab_size)
        self._copier = Copier(lanes, self._dtype.itemsize)
        self._allowance = _MAPPED_BYTES // lanes
        self._too_large: dict[int, list[mmap.mmap]] = {}
        """The maps of lanes beyond their allowance, whose pages are let go after every piece."""

    def open(self, lane: int, window: Window) -> NDArray[np.int64]:
        """Returns the lengths of the window's documents."""
        places, width = self._shelf.places(window), self._dtype.itemsize
        maps, extent = [], 0
        for number, chunk in enumerate(places.chunks):
            with self._shelf.spool.whole(chunk).open("rb") as file:
                maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            if (mine := places.chunk == number).any():
                low = int(places.start[mine].min()) * width // mmap.PAGESIZE * mmap.PAGESIZE
                size = int((places.start + places.length)[mine].max()) * width - low
                # A disk serves one long read far sooner than the shuffled short ones to come.
                maps[-1].madvise(mmap.MADV_WILLNEED, low, size)
                extent += size
        self._too_large[lane] = maps if extent > self._allowance else []
        self._copier.supply(lane, maps, places.chunk, places.start, places.length)
        return places.length

    def read(self, picks: NDArray[np.int32], tokens: int) -> Piece:
        ids = np.empty(tokens, self._dtype)
        starts = self._copier.copy(picks, ids.view(np.uint8))
        for maps in self._too_large.values():
            for mapped in maps:
                mapped.madvise(mmap.MADV_DONTNEED)
        return Piece(ids, starts)


def pieces(cut: Cut, shelf: Shelf) -> Iterator[Piece]:
    """The tokens of one shard."""
    reader, left = _Reader(shelf, len(cut.runs)), cut.tokens
    if cut.carried:
        [length] = reader.open(0, cut.carried)
        ids = reader.read(np.zeros(1, np.int32), length).ids
        yield Piece(ids[-cut.carried_tokens :][:left], np.empty(0, np.int64))
        left -= cut.carried_tokens

    mixer = Mixer(cut.weights, cut.taken)
    runs = [iter(run) for run in cut.runs]
    while left > 0:
        picks, tokens, dry = mixer.take(min(left, _PIECE_TOKENS), _PIECE_DOCS)
        if tokens:
            ids, starts = reader.read(picks, tokens)
            yield Piece(ids[:left], starts)
            left -= tokens
        if dry >= 0:
            mixer.supply(dry, reader.open(dry, next(runs[dry])))
