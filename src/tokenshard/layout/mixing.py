"""The mixed order, which interleaves the documents of several sources.

The interleaving is first worked out from the documents' lengths alone. Each shard's job then
repeats its own part of it, and copies the tokens.
"""

import mmap
import resource
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.formats import Piece
from tokenshard.ids import id_dtype
from tokenshard.layout._mix import Copier, Mixer
from tokenshard.layout.folders import Placed, ShardPlan
from tokenshard.layout.spool import Index, Spool
from tokenshard.sources.chunks import Chunk, Excerpt
from tokenshard.sources.files import ScannedFile
from tokenshard.sources.order import Window

PIECE_TOKENS = 2**18
"""The size of a piece, which is small enough to stay in a core's cache until it is written."""
_PIECE_DOCS = 2**16
_MAPPED_BYTES = 320 * 2**20
_NONE = np.zeros(0, np.int64)


class Places(NamedTuple):
    """Where a window's documents lie, in their shuffled order."""

    chunks: list[Chunk]
    chunk: NDArray[np.int64]
    start: NDArray[np.int64]
    length: NDArray[np.int64]
    document: NDArray[np.int64]
    """The number of each document within its chunk."""


def places(spool: Spool, window: Window, excerpts: Iterable[Excerpt], threads: int = 1) -> Places:
    chunks, starts, lengths, numbers = [], [], [], []
    for chunk, first, stop in excerpts:
        offsets = spool.index(chunk, threads).offsets[first : stop + 1]
        chunks.append(chunk)
        starts.append(offsets[:-1])
        lengths.append(np.diff(offsets))
        numbers.append(np.arange(first, stop))
    owners = [np.full(len(array), number) for number, array in enumerate(starts)]
    order = window.positions()
    columns = owners, starts, lengths, numbers
    return Places(chunks, *(np.concatenate(column)[order] for column in columns))


@dataclass(frozen=True)
class EncodedSources:
    """Gives the lengths of documents, encoding on demand any chunk that is not yet in the spool."""

    files: Mapping[str, ScannedFile]
    spool: Spool
    threads: int
    dropped_bytes: dict[str, int] = field(default_factory=dict)
    """The bytes of text that the tokenizer dropped, for each chunk whose index has been read."""

    def excerpts(self, window: Window) -> list[Excerpt]:
        return list(self.files[window.file].excerpts(window.first, window.stop))

    def lengths(self, window: Window) -> NDArray[np.int64]:
        found = places(self.spool, window, self.excerpts(window), self.threads)
        for chunk in found.chunks:
            if chunk.name not in self.dropped_bytes:
                self.index(chunk)
        return found.length

    def index(self, chunk: Chunk) -> Index:
        index = self.spool.index(chunk, self.threads)
        self.dropped_bytes[chunk.name] = index.dropped_bytes
        return index

    def tokens(self, windows: Iterable[Window]) -> int:
        return sum(int(self.lengths(window).sum()) for window in windows)


@dataclass
class Mixture:
    """The documents that one shard holds. It can be written with no knowledge of any other."""

    tokens: int
    weights: list[int]
    taken: list[int]
    """Tokens that each lane has given so far, the carried document included."""
    runs: list[list[Window]]
    """For each lane, the documents that begin in this shard."""
    carried: Window | None = None
    """The document that began in an earlier shard."""
    carried_tokens: int = 0
    """How many tokens of the carried document remain to be written."""

    @property
    def windows(self) -> list[Window]:
        return [*([self.carried] if self.carried else []), *(w for run in self.runs for w in run)]

    def ranks(self, lengths: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        """Replay the mixer on each lane's document lengths, and return each document's rank.

        The result lists the documents lane by lane. A rank is a position in the mixed order.
        """
        mixer, picked = Mixer(self.weights, self.taken), [_NONE]
        for lane, own in enumerate(lengths):
            if len(own):
                mixer.supply(lane, own)
        left = self.tokens - self.carried_tokens
        while left > 0:
            picks, tokens, dry = mixer.take(left, _PIECE_DOCS)
            if dry >= 0:
                raise ValueError("the shard's windows hold too few tokens")
            picked.append(picks.astype(np.int64))
            left -= tokens
        return np.argsort(np.concatenate(picked), kind="stable")

    def content(self, files: Mapping[str, ScannedFile]) -> list[object]:
        """Return JSON that changes only if the tokens would, given the tokenizer."""

        def described(window: Window) -> list[object]:
            scanned = files[window.file]
            return [scanned.scan.sha256, scanned.file.options.interpretation, *window[1:]]

        runs = [[described(window) for window in run] for run in self.runs]
        carried = self.carried and described(self.carried)
        return [self.tokens, self.weights, self.taken, runs, carried, self.carried_tokens]


class Lane:
    """One source's stream of documents, and how much of it has been taken."""

    def __init__(self, sources: EncodedSources, windows: Iterable[Window]) -> None:
        self._sources, self._windows = sources, iter(windows)
        self.window = Window.whole("", 0, 0)
        """What is left of the current window."""
        self.lengths: NDArray[np.int64] = np.empty(0, np.int64)
        self.docs = self.tokens = 0

    def refill(self) -> None:
        self.window = next(self._windows)
        self.lengths = self._sources.lengths(self.window)

    def take(self, docs: int) -> tuple[Window, int]:
        """Take the next `docs` documents. Return them as a window, with their token count."""
        middle = self.window.begin + docs
        taken, self.window = self.window._replace(end=middle), self.window._replace(begin=middle)
        tokens, self.lengths = int(self.lengths[:docs].sum()), self.lengths[docs:]
        self.docs += docs
        self.tokens += tokens
        return taken, tokens


@dataclass
class Mixed:
    shards: list[Mixture] = field(default_factory=list)
    docs: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """The number of tokens written from each lane."""
    dropped_tokens: int = 0
    """The tokens cut from the end of the document in which the budget ran out."""


def _extend(run: list[Window], window: Window) -> None:
    if run and run[-1][:4] == window[:4] and run[-1].end == window.begin:
        window = window._replace(begin=run.pop().begin)
    run.append(window)


def mix(
    lanes: Sequence[Lane], weights: list[int], budget: int, shard_size: int, whole_documents: bool
) -> Mixed:
    """Mix `budget` tokens from the lanes, and divide them into shards.

    With `whole_documents`, each shard is extended to the end of its last document.
    """
    mixed = Mixed(docs=[0] * len(lanes), tokens=[0] * len(lanes))
    mixer = Mixer(weights, mixed.tokens)
    for index, lane in enumerate(lanes):
        if len(lane.lengths):
            mixer.supply(index, lane.lengths)
    carried, surplus, last = None, 0, 0
    while budget > 0:
        size = min(shard_size, budget)
        shard = Mixture(size, weights, mixed.tokens.copy(), [[] for _ in lanes], carried, surplus)
        surplus -= size
        while surplus < 0:
            picks, tokens, dry = mixer.take(-surplus, _PIECE_DOCS)
            surplus += tokens
            for index, docs in enumerate(np.bincount(picks).tolist()):
                if docs:
                    window, tokens = lanes[index].take(docs)
                    _extend(shard.runs[index], window)
                    mixed.docs[index] += docs
                    mixed.tokens[index] += tokens
            if dry >= 0:
                lanes[dry].refill()
                mixer.supply(dry, lanes[dry].lengths)
            elif surplus > 0:
                last = int(picks[-1])
                carried = shard.runs[last][-1]._replace(begin=shard.runs[last][-1].end - 1)
        if whole_documents:
            shard.tokens, surplus = shard.tokens + surplus, 0
        if not surplus:
            carried = None
        budget -= shard.tokens
        mixed.shards.append(shard)
    mixed.tokens[last] -= surplus
    mixed.dropped_tokens = surplus
    return mixed


def _allow_many_open_files() -> None:
    """Raise the limit on open files. Each mmap holds one, and the usual 1,024 may be too few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class _Reader:
    """Memory-maps one window for each lane, which is faster than a system call per document."""

    def __init__(self, spool: Spool, lanes: int) -> None:
        _allow_many_open_files()
        self._spool, self._dtype = spool, id_dtype(spool.vocab_size)
        self._copier = Copier(lanes, self._dtype.itemsize)
        self._allowance = _MAPPED_BYTES // lanes
        self._too_large: dict[int, list[mmap.mmap]] = {}
        """The maps of lanes that exceed their allowance. Their pages are freed after each piece."""

    def open(self, lane: int, window: Window, excerpts: list[Excerpt]) -> NDArray[np.int64]:
        """Check and map a window's tokens, and return the lengths of its documents."""
        found = places(self._spool, window, excerpts)
        maps, extent = [], 0
        for number, chunk in enumerate(found.chunks):
            if not (mine := (found.chunk == number) & (found.length > 0)).any():
                # A placeholder, which keeps `maps` aligned with the chunks.
                maps.append(mmap.mmap(-1, 1))
                continue
            low, high = found.start[mine].min(), (found.start + found.length)[mine].max()
            # This read verifies the checksums. It also fills the page cache, far faster than the
            # short reads in shuffled order would.
            deque(self._spool.read(chunk, int(low), int(high)), maxlen=0)
            extent += int(high - low) * self._dtype.itemsize
            with self._spool.open(chunk) as file:
                maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self._too_large[lane] = maps if extent > self._allowance else []
        starts = np.where(found.length, found.start, 0)
        self._copier.supply(lane, maps, found.chunk, starts, found.length)
        return found.length

    def read(self, picks: NDArray[np.int32], tokens: int) -> Piece:
        ids = np.empty(max(tokens, 1), self._dtype)  # The picks may all be empty documents.
        starts = self._copier.copy(picks, ids.view(np.uint8))
        for maps in self._too_large.values():
            for mapped in maps:
                mapped.madvise(mmap.MADV_DONTNEED)
        return Piece(ids[:tokens], starts)


@dataclass(frozen=True)
class MixedShard(ShardPlan):
    mixture: Mixture
    excerpts: list[list[Excerpt]]
    """The excerpts that make up each of the mixture's `windows`."""

    def placements(self) -> Iterator[Placed]:
        mixture, windows = self.mixture, self.mixture.windows
        found = [places(self.spool, *pair) for pair in zip(windows, self.excerpts, strict=True)]
        at, first = mixture.carried_tokens, int(mixture.carried is not None)
        edges = list(accumulate(map(len, mixture.runs), initial=first))
        lanes = [slice(*pair) for pair in pairwise(edges)]
        lengths = [np.concatenate([_NONE, *(f.length for f in found[lane])]) for lane in lanes]
        ranks = mixture.ranks(lengths)
        in_order = np.empty(len(ranks), np.int64)
        in_order[ranks] = np.concatenate(lengths)
        laid = (at + np.cumsum(in_order) - in_order)[ranks]
        starts = [at - each.length for each in found[:first]]
        starts += np.split(laid, np.cumsum([len(f.length) for f in found[first:]], dtype=int))[:-1]
        for name, each, own in zip(self.names, found, starts, strict=True):
            for number, chunk in enumerate(each.chunks):
                mine = each.chunk == number
                yield Placed(name, chunk, each.document[mine], own[mine])

    def pieces(self, threads: int) -> Iterator[Piece]:
        mixture, left = self.mixture, self.tokens
        reader = _Reader(self.spool, len(mixture.runs))
        excerpts = dict(zip(mixture.windows, self.excerpts, strict=True))
        if mixture.carried:
            [length] = reader.open(0, mixture.carried, excerpts[mixture.carried])
            ids = reader.read(np.zeros(1, np.int32), length).ids
            yield Piece(ids[-mixture.carried_tokens :][:left], np.empty(0, np.int64))
            left -= mixture.carried_tokens

        mixer = Mixer(mixture.weights, mixture.taken)
        runs = [iter(run) for run in mixture.runs]
        while left > 0:
            picks, tokens, dry = mixer.take(min(left, PIECE_TOKENS), _PIECE_DOCS)
            if len(picks):
                ids, starts = reader.read(picks, tokens)
                yield Piece(ids[:left], starts)
                left -= tokens
            if dry >= 0:
                window = next(runs[dry])
                mixer.supply(dry, reader.open(dry, window, excerpts[window]))
