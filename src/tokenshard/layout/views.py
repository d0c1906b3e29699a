"""Taking the documents of length buckets, and of views of the same files.

Before a phase is mixed, each view in turn reserves the documents that its share may need, and the
others then pass over those. In its epoch `n`, a view takes only what has been used at most `n`
times. So it takes the least used first, and no document passes `max_epochs`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from tokenshard.engine.tasks import Request, gathered
from tokenshard.errors import InputError
from tokenshard.layout.cursors import SourceCursor
from tokenshard.layout.lengths import EncodedGroups
from tokenshard.layout.mixing import KeyRange, Mixed, mix
from tokenshard.layout.spool import EncodeRange
from tokenshard.recipes.recipe import Cutter, Phase
from tokenshard.recipes.source import Source
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.curated import MOST_GROWTH
from tokenshard.sources.streams import Group, RawGroup, Stream, TrainingText

_MARGIN = 1.1


class _Unencoded(Exception):  # noqa: N818
    """A view cannot go on until these chunks are encoded."""

    def __init__(self, chunks: list[Chunk]) -> None:
        super().__init__()
        self.chunks = chunks


class _Reserved(NamedTuple):
    group: Group
    ranges: list[KeyRange]
    high: int
    """The key below which the group's documents are reserved."""


class _Taken(NamedTuple):
    """What was taken of a group: from the start of one range to the start of another."""

    group: Group
    first: KeyRange
    following: KeyRange


class ViewCursor(SourceCursor):
    """Counts each document's uses. A lone view that is no bucket reserves nothing."""

    def __init__(
        self, stream: Stream, encoded: EncodedGroups, check: Callable[[Source], None]
    ) -> None:
        super().__init__(stream, encoded, check)
        self._taken: list[_Taken] = []
        self._reserved: deque[_Reserved] = deque()
        self._passed_size = 0
        self._mean_uses = 0.0
        self._ran_out = False

    @property
    def reserves(self) -> bool:
        return self.stream.entry.source.criteria.has_lengths or len(self.stream.views.begun) > 1

    @property
    def epochs(self) -> float:
        return self._mean_uses if self.reserves else super().epochs

    def is_beyond(self, most: float) -> bool:
        if not self.reserves:
            return super().is_beyond(most)
        return self._ran_out or (self.epochs > most and most % 1 > 0)

    def rest(self) -> Group | None:
        return None if self.reserves else super().rest()

    def take(self, docs: int) -> tuple[KeyRange, int]:
        taken, tokens = super().take(docs)
        assert self._group
        is_same = self._taken and self._taken[-1].group is self._group
        first = self._taken.pop().first if is_same else taken
        self._taken.append(_Taken(self._group, first, self.range))
        return taken, tokens

    def width(self) -> tuple[float, ...]:
        """Return a key by which the views with the fewest documents reserve first."""
        self._put_back_group()
        if raw := self.stream.next_raw():  # This opens its first files.
            self.stream.put_back(raw)
        criteria = self.stream.entry.source.criteria
        return -criteria.min_tokens, criteria.max_tokens or math.inf, self.stream.per_epoch()[0]

    def _put_back_group(self) -> None:
        """Give up the group that it was in while it reserved nothing."""
        if self._group:
            self.stream.put_back(self._leave(self._group))
        self._group, self._waiting = None, []

    def reserve(self, tokens: float, most_epochs: float) -> None:
        """Reserve the fewest documents that have so many tokens, as the mixer never takes more.

        With no limit on the tokens, that is every document once, however often it has been used.
        """
        stream, found, size, is_whole = self.stream, 0, 0, tokens == math.inf
        self.is_over = False
        if is_whole:
            stream.restart([self.epoch + (self.docs > 0)])
        while found < tokens and (raw := stream.next_raw()):
            if raw.epoch >= most_epochs and not is_whole:
                stream.put_back(raw)
                break
            most_uses = None if is_whole else raw.epoch
            chunks = stream.candidates(raw.chunks, most_uses)
            growth = tokens if is_whole else min(_MARGIN * tokens / (found or 1), MOST_GROWTH)
            stream.wanted = self._passed_size + (size + 1) * growth
            if self._unencoded(chunks):
                self._request(raw, most_uses, max((size + 1) * (growth - 1), size / 8))
            size += sum(chunk.size for chunk in chunks)
            found += self._reserve_in(stream.group_of(*raw, most_uses), tokens - found)
        self._passed_size += size
        self._ranges = self._reserved_ranges(list(self._reserved))
        if is_whole:  # The epochs cannot show that any one document is used too often.
            chunks = [chunk for each in self._reserved for chunk in each.group.chunks]
            most_uses = max(stream.views.uses(chunk)[chunk.mask].max() for chunk in chunks)
            self._ran_out = bool(most_uses >= most_epochs + 1)

    def _reserve_in(self, group: Group, tokens: float) -> int:
        ranges, found, high = [], 0, 0
        for each in self._encoded.add(group):
            sums = np.cumsum(self._encoded.lengths(each))
            docs = min(int(sums.searchsorted(tokens - found)) + 1, len(sums))
            ranges.append(each._replace(end=docs))
            found, high = found + int(sums[docs - 1]), each.high
            if found >= tokens:
                high = self._encoded.first_key(each._replace(begin=docs))
                self.stream.leave(group, high)
                break
        self._reserved.append(_Reserved(group, ranges, high))
        self._use(group, 0, high, 1)
        return found

    def _unencoded(self, chunks: list[Chunk]) -> list[Chunk]:
        has = self._encoded.spool.has
        return [c.parent for c in chunks if c.parent and not (has(c.parent) or has(c))]

    def _request(self, first: RawGroup, most_uses: int | None, size: float) -> None:
        """Ask for the encoding of this group, and of enough others to have this size."""
        lacking, raw = list[Chunk](), first
        while True:
            lacking += self._unencoded(chunks := self.stream.candidates(raw.chunks, most_uses))
            size -= sum(chunk.size for chunk in chunks)
            following = self.stream.look_ahead() if size > 0 else None
            if following is None or following.epoch != first.epoch:
                raise _Unencoded(lacking)
            raw = following

    def _reserved_ranges(self, reserved: list[_Reserved]) -> Iterator[KeyRange]:
        for group, ranges, _ in reserved:
            self._group = group
            yield from ranges
        self._ran_out |= self.stream.next_raw() is not None
        self._check(self.stream.entry.source)
        self.is_over = True

    def whole_epoch(self, cutter: Cutter) -> Mixed:
        return mix([self], [1], None, cutter) if self.reserves else super().whole_epoch(cutter)

    def _use(self, group: Group, low: int, high: int, times: int) -> None:
        for chunk in group.between(low, high):
            self.stream.views.use(chunk, times)

    def end_phase(self) -> None:
        """Count what was taken, and put back what was only reserved."""
        taken, self._taken, first_key = self._taken, [], self._encoded.first_key
        if not self.reserves:
            for group, first, following in taken:
                self._use(group, first_key(first), first_key(following), 1)
            return
        reserved, self._reserved, low = self._reserved, deque(), 0
        if taken:
            while reserved[0].group is not taken[-1].group:
                reserved.popleft()
            low = first_key(taken[-1].following)
        rests = []
        for group, _, high in reserved:
            self._use(group, low, high, -1)
            rests.append(group.rest(low))
            low = 0
        if self.is_over:
            self.epoch += 1
            self.stream.restart(count(self.epoch))
        else:
            self.stream.put_back(*rests)
            self.epoch = rests[0].epoch if rests else self.epoch
        self._group = None
        self.leave_range()

    def count_epochs(self) -> None:
        """Work out `epochs`, once every view has ended the phase."""
        self._mean_uses = self.stream.mean_uses()


def reserve_shares(
    text: TrainingText, encoded: EncodedGroups, phase: Phase, cursors: Mapping[Source, SourceCursor]
) -> list[ViewCursor]:
    """Have the views of each set of files reserve, the narrowest first. Return those that did."""
    views = {s: c for s in phase.sources if isinstance(c := cursors[s], ViewCursor) and c.reserves}
    lacking: list[Chunk] = []

    def in_turn(sources: list[Source]) -> None:
        own = [source for source in sources if source in views]
        widths = dict(zip(own, gathered(lambda source: views[source].width(), own), strict=True))
        for source in sorted(own, key=widths.__getitem__):
            share, budget = phase.shares[source], phase.tokens
            tokens = math.inf if budget is None else math.ceil(share * budget)
            try:
                views[source].reserve(tokens, text.recipe.epochs_allowed(source))
            except _Unencoded as unencoded:
                lacking.extend(unencoded.chunks)

    gathered(in_turn, text.by_views(phase).values())
    if ranges := text.cache.chunk_ranges(lacking):
        raise Request([EncodeRange(encoded.spool, each, 1) for each in ranges])
    return list(views.values())


def view_runs_out(phase: Phase, source: Source, most_epochs: float, tokens: int) -> InputError:
    return InputError(
        f"{phase.sources[source][0].place}: this source runs out in the phase {phase.name}, having "
        f"given {tokens:,} tokens in all. max_epochs is {most_epochs:g}, and it counts the uses of "
        "a document by every view of the same files.\n"
        "Lower its weight or the tokens, choose more documents, or raise max_epochs."
    )
