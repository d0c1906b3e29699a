"""Deciding how the documents of each group reach the shards. No choice here affects the output.

A small group is read straight from the spool. A large one is first sorted into runs, each made from
a few chunks. If a shard would then read a little from each of very many runs, the runs are
merged, in as many rounds as it takes. So every job has bounded memory, a bounded number of inputs,
and long reads.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tokenshard.engine import storage
from tokenshard.files import fingerprint
from tokenshard.ids import id_dtype
from tokenshard.layout.gathering import DOCUMENT_BYTES, Member
from tokenshard.layout.lengths import EncodedGroups, even_bounds
from tokenshard.layout.mixing import KeyRange, Mixture
from tokenshard.layout.shuffled import SEGMENT_BYTES
from tokenshard.layout.sorted_runs import Inputs, RunPlan, SortedRuns, SortRuns
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.sort_keys import KEYS
from tokenshard.sources.streams import Group

RUN_BYTES = 256 * 2**20
_LONG_READ = 2**20
_FEWEST_MERGED = 16
_MOST_REREADS = 3
"""A group that the shards would read more often than this gets runs, however small it is."""
_LEAST_SHARE = 1 / 16
"""When a cap uses only a share of a group, each run is made from more chunks so that it is full.

A share smaller than this one does not raise the number of chunks any further.
"""


def joined(mixture: Mixture) -> Mixture:
    """Return the mixture with each source's consecutive ranges of one group joined into one."""

    def join(ranges: list[KeyRange]) -> Iterator[KeyRange]:
        whole, *others = ranges
        for each in others:
            if (each.group, each.begin) == (whole.group, 0) and each.low >= whole.high:
                whole = whole._replace(high=each.high, end=whole.end + each.end)
            else:
                yield whole
                whole = each
        yield whole

    return replace(mixture, sources=[own and list(join(own)) for own in mixture.sources])


def _members(group: Group) -> list[Member]:
    files = {name: n for n, name in enumerate(dict.fromkeys(c.file.name for c in group.chunks))}
    pairs = zip(group.chunks, group.firsts, strict=False)
    return [Member(chunk, group.salt, before, files[chunk.file.name]) for chunk, before in pairs]


class _Sorted(NamedTuple):
    """Runs made from the same chunks, each of which holds the next range of sort keys."""

    names: list[str]
    bounds: list[int]
    memory: float
    text_bytes: float

    def covering(self, low: int, high: int) -> list[str]:
        return self.names[bisect_right(self.bounds, low) - 1 : bisect_left(self.bounds, high)]


class _Planned(NamedTuple):
    plan: RunPlan
    round: int
    text_bytes: int


class Sorter:
    def __init__(
        self, runs: SortedRuns, encoded: EncodedGroups, mixtures: Iterable[Mixture], run_bytes: int
    ) -> None:
        """`mixtures` has the mixture of every shard, after `joined` has been applied to it."""
        self._runs, self._encoded, self._run_bytes = runs, encoded, run_bytes
        self._width = id_dtype(runs.spool.vocab_size).itemsize
        self._most_merged = max(run_bytes // _LONG_READ, _FEWEST_MERGED)
        self._planned: dict[str, _Planned] = {}
        self.reads = Counter[str]()
        """How many times each group is read from."""
        highs: dict[str, int] = {}
        for mixture in mixtures:
            segments = -(-mixture.tokens * self._width // SEGMENT_BYTES)
            for key in {each.group for each in mixture.ranges}:
                self.reads[key] += segments if len(mixture.sources) > 1 else 1
            for each in mixture.ranges:
                highs[each.group] = max(highs.get(each.group, 0), each.high)
        self._members = {key: _members(encoded.groups[key]) for key in highs}
        self._parts = {key: self._plan(encoded.groups[key], high) for key, high in highs.items()}

    def inputs(self, docs: KeyRange) -> Inputs:
        """Return where a shard finds these documents."""
        if parts := self._parts[docs.group]:
            return _covering(parts, docs.low, docs.high)
        return Inputs(self._members[docs.group], [])

    def _plan(self, group: Group, high: int) -> list[_Sorted]:
        """Plan the runs for the keys below `high`, if the group needs any."""
        reads, share, own = self.reads[group.key], high / KEYS, self._members[group.key]
        tokens = [self._encoded.tokens[chunk.name] for chunk in group.chunks]
        pairs = zip(group.chunks, tokens, strict=True)
        sizes = [count * self._width + chunk.docs * DOCUMENT_BYTES for chunk, count in pairs]
        if group.salt is None or (sum(sizes) <= self._run_bytes and reads <= _MOST_REREADS):
            return []
        parts = []
        for members, size in _parts(own, sizes, self._run_bytes / max(share, _LEAST_SHARE)):
            text_bytes = sum(member.chunk.text_bytes for member in members)
            name = self._add(RunPlan(Inputs(members, []), 0, high), 0, text_bytes)
            parts.append(_Sorted([name], [0, high], share * size, share * text_bytes))
        long_reads = int(share * sum(tokens) * self._width / reads / _LONG_READ)
        while len(parts) > min(max(long_reads, 1), self._most_merged):
            bounds = even_bounds(len(parts), -(-len(parts) // self._most_merged))
            parts = [self._merge(parts[first:stop], high) for first, stop in pairwise(bounds)]
        return parts

    def _merge(self, parts: Sequence[_Sorted], high: int) -> _Sorted:
        memory, text_bytes = sum(s.memory for s in parts), sum(s.text_bytes for s in parts)
        count = 1 + int(memory // self._run_bytes)
        bounds, round_ = even_bounds(high, count), self._planned[parts[0].names[0]].round + 1
        plans = (RunPlan(_covering(parts, *pair), *pair) for pair in pairwise(bounds))
        names = [self._add(plan, round_, int(text_bytes / count)) for plan in plans]
        return _Sorted(names, bounds, memory, text_bytes)

    def _add(self, plan: RunPlan, round_: int, text_bytes: int) -> str:
        members = [(m.chunk.name, m.chunk.file.name, *m[1:]) for m in plan.inputs.members]
        name = fingerprint(members, plan.inputs.runs, plan.low, plan.high)
        self._planned[name] = _Planned(plan, round_, text_bytes)
        return name

    def prepare(self, wanted: set[str], cache: SourceCache) -> None:
        """Make these runs, a round at a time, or raise `Request` for the next round's tasks."""
        runs, planned = self._runs, self._planned
        for path in runs.folder.glob("[!.]*"):
            if path.stem not in planned:
                path.unlink(missing_ok=True)
        for name, each in planned.items():
            if storage.load(runs.plan_path(name), RunPlan) != each.plan:
                storage.save(runs.plan_path(name), each.plan)
        while True:
            useful, missing = self._trace(wanted)
            for path in runs.folder.glob("*.run"):
                if path.stem not in useful:
                    runs.release(path.stem)
            if not missing:
                return
            earliest = min(planned[name].round for name in missing)
            names = [n for n, each in planned.items() if each.round == earliest and n in missing]
            ranges = cache.in_ranges(names, size=lambda name: planned[name].text_bytes)
            cache.perform(
                [SortRuns(runs, own, sum(planned[n].text_bytes for n in own)) for own in ranges]
            )

    def _trace(self, wanted: set[str]) -> tuple[set[str], set[str]]:
        """Return the runs that are still useful, and those among them that are missing.

        A run is useful if it is in `wanted`, or is an input of a useful run that is missing.
        """
        useful, missing = set[str](), set[str]()
        while wanted:
            absent = {name for name in wanted if not self._runs.has(name)}
            useful, missing = useful | wanted, missing | absent
            wanted = {each for name in absent for each in self._planned[name].plan.inputs.runs}
        return useful, missing


def _covering(parts: Iterable[_Sorted], low: int, high: int) -> Inputs:
    return Inputs([], [name for part in parts for name in part.covering(low, high)])


def _parts(
    members: list[Member], sizes: list[int], limit: float
) -> Iterator[tuple[list[Member], int]]:
    """Yield lists of consecutive members, each with its total size.

    That size is at most `limit`, unless it has only one member.
    """
    part, filled = list[Member](), 0
    for member, size in zip(members, sizes, strict=True):
        if part and filled + size > limit:
            yield part, filled
            part, filled = [], 0
        part.append(member)
        filled += size
    yield part, filled
