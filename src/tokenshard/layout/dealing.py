"""Deciding how the documents of each pool reach the shards. No choice here affects the output.

A small pool is read straight from the spool. A large one is first sorted into decks, each made from
a few chunks. If a shard would then read a little from each of very many decks, the decks are
merged, in as many rounds as it takes. So every job has bounded memory, a bounded number of inputs,
and long reads.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from tokenshard.engine import storage
from tokenshard.files import fingerprint
from tokenshard.ids import id_dtype
from tokenshard.layout.decks import DeckPlan, Decks, Inputs, MakeDecks
from tokenshard.layout.gathering import DOCUMENT_BYTES, Member
from tokenshard.layout.mixing import Mixture
from tokenshard.layout.pools import KEYS, Pool, even_bounds
from tokenshard.layout.shuffled import SEGMENT_BYTES
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.order import Window

DECK_BYTES = 256 * 2**20
_LONG_READ = 2**20
_FEWEST_MERGED = 16
_MOST_REREADS = 3
"""A pool that the shards would read more often than this gets decks, however small it is."""
_LEAST_SHARE = 1 / 16
"""When a cap uses only a share of a pool, each deck is made from more chunks so that it is full.

A share smaller than this one does not raise the number of chunks any further.
"""


def joined(mixture: Mixture) -> Mixture:
    """Return the mixture with each lane's consecutive windows of one pool joined into one."""

    def join(run: list[Window]) -> Iterator[Window]:
        for _, group in groupby(run, key=lambda window: window.file):
            first, *_ = windows = list(group)
            docs = sum(window.end - window.begin for window in windows)
            yield first._replace(stop=windows[-1].stop, end=first.begin + docs)

    return replace(mixture, runs=[list(join(run)) for run in mixture.runs])


class _Stack(NamedTuple):
    """Decks made from the same chunks, each of which holds the next range of sort keys."""

    names: list[str]
    bounds: list[int]
    memory: float
    text_bytes: float

    def covering(self, low: int, high: int) -> list[str]:
        return self.names[bisect_right(self.bounds, low) - 1 : bisect_left(self.bounds, high)]


class _Planned(NamedTuple):
    plan: DeckPlan
    round: int
    text_bytes: int


class Dealer:
    def __init__(
        self, decks: Decks, pools: Mapping[str, Pool], mixtures: Iterable[Mixture], deck_bytes: int
    ) -> None:
        """`mixtures` has the mixture of every shard, after `joined` has been applied to it."""
        self._decks, self._pools, self._deck_bytes = decks, pools, deck_bytes
        self._width = id_dtype(decks.spool.vocab_size).itemsize
        self._most_merged = max(deck_bytes // _LONG_READ, _FEWEST_MERGED)
        self._planned: dict[str, _Planned] = {}
        self.reads = Counter[str]()
        """How many times each pool is read from."""
        highs: dict[str, int] = {}
        for mixture in mixtures:
            segments = -(-mixture.tokens * self._width // SEGMENT_BYTES)
            for key in {window.file for window in mixture.windows}:
                self.reads[key] += segments if len(mixture.runs) > 1 else 1
            for window in mixture.windows:
                highs[window.file] = max(highs.get(window.file, 0), window.stop)
        self._stacks = {key: self._deal(pools[key], high) for key, high in highs.items()}

    def inputs(self, window: Window) -> Inputs:
        """Return where a shard finds the documents of a window."""
        if stacks := self._stacks[window.file]:
            return _covering(stacks, window.first, window.stop)
        return Inputs(self._pools[window.file].members, [])

    def _deal(self, pool: Pool, high: int) -> list[_Stack]:
        """Plan the decks for the keys below `high`, if the pool needs any."""
        reads, share = self.reads[pool.key], high / KEYS
        sizes = [
            tokens * self._width + (member.excerpt.stop - member.excerpt.first) * DOCUMENT_BYTES
            for member, tokens in zip(pool.members, pool.tokens, strict=True)
        ]
        if sum(sizes) <= self._deck_bytes and reads <= _MOST_REREADS:
            return []
        stacks = []
        for members, size in _groups(pool, sizes, self._deck_bytes / max(share, _LEAST_SHARE)):
            text_bytes = sum(member.excerpt.chunk.span.text_bytes for member in members)
            name = self._add(DeckPlan(Inputs(members, []), 0, high), 0, text_bytes)
            stacks.append(_Stack([name], [0, high], share * size, share * text_bytes))
        long_reads = int(share * sum(pool.tokens) * self._width / reads / _LONG_READ)
        while len(stacks) > min(max(long_reads, 1), self._most_merged):
            bounds = even_bounds(len(stacks), -(-len(stacks) // self._most_merged))
            stacks = [self._merge(stacks[first:stop], high) for first, stop in pairwise(bounds)]
        return stacks

    def _merge(self, stacks: Sequence[_Stack], high: int) -> _Stack:
        memory, text_bytes = sum(s.memory for s in stacks), sum(s.text_bytes for s in stacks)
        parts = 1 + int(memory // self._deck_bytes)
        bounds, round_ = even_bounds(high, parts), self._planned[stacks[0].names[0]].round + 1
        plans = (DeckPlan(_covering(stacks, *pair), *pair) for pair in pairwise(bounds))
        names = [self._add(plan, round_, int(text_bytes / parts)) for plan in plans]
        return _Stack(names, bounds, memory, text_bytes)

    def _add(self, plan: DeckPlan, round_: int, text_bytes: int) -> str:
        members = [(m.excerpt.chunk.name, *m.excerpt[1:], *m[1:]) for m in plan.inputs.members]
        name = fingerprint(members, plan.inputs.decks, plan.low, plan.high)
        self._planned[name] = _Planned(plan, round_, text_bytes)
        return name

    def prepare(self, wanted: set[str], cache: SourceCache) -> None:
        """Make these decks, a round at a time, or raise `Request` for the next round's tasks."""
        decks, planned = self._decks, self._planned
        for path in decks.folder.glob("[!.]*"):
            if path.stem not in planned:
                path.unlink(missing_ok=True)
        for name, each in planned.items():
            if storage.load(decks.plan_path(name), DeckPlan) != each.plan:
                storage.save(decks.plan_path(name), each.plan)
        while True:
            useful, missing = self._trace(wanted)
            for path in decks.folder.glob("*.deck"):
                if path.stem not in useful:
                    decks.release(path.stem)
            if not missing:
                return
            earliest = min(planned[name].round for name in missing)
            names = [n for n, each in planned.items() if each.round == earliest and n in missing]
            ranges = cache.in_ranges(names, size=lambda name: planned[name].text_bytes)
            cache.perform(
                [MakeDecks(decks, own, sum(planned[n].text_bytes for n in own)) for own in ranges]
            )

    def _trace(self, wanted: set[str]) -> tuple[set[str], set[str]]:
        """Return the decks that are still useful, and those among them that are missing.

        A deck is useful if it is in `wanted`, or is an input of a useful deck that is missing.
        """
        useful, missing = set[str](), set[str]()
        while wanted:
            absent = {name for name in wanted if not self._decks.has(name)}
            useful, missing = useful | wanted, missing | absent
            wanted = {each for name in absent for each in self._planned[name].plan.inputs.decks}
        return useful, missing


def _covering(stacks: Iterable[_Stack], low: int, high: int) -> Inputs:
    return Inputs([], [name for stack in stacks for name in stack.covering(low, high)])


def _groups(pool: Pool, sizes: list[int], limit: float) -> Iterator[tuple[list[Member], int]]:
    """Yield groups of consecutive members, each with its total size.

    A group's size is at most `limit`, unless it has only one member.
    """
    group, filled = list[Member](), 0
    for member, size in zip(pool.members, sizes, strict=True):
        if group and filled + size > limit:
            yield group, filled
            group, filled = [], 0
        group.append(member)
        filled += size
    yield group, filled
