"""Taking a stream's documents, phase after phase, and counting its epochs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

from tokenshard.layout.lengths import EncodedGroups
from tokenshard.layout.mixing import Cursor, KeyRange, Mixed, mix
from tokenshard.recipes.recipe import Cutter
from tokenshard.recipes.source import Source
from tokenshard.sources.streams import Group, RawGroup, Stream


class SourceCursor(Cursor):
    """Takes a stream's documents, and counts its epochs."""

    def __init__(
        self, stream: Stream, encoded: EncodedGroups, check: Callable[[Source], None]
    ) -> None:
        super().__init__(encoded.lengths, self._each_range())
        self.stream, self._encoded, self._check = stream, encoded, check
        self._waiting: list[KeyRange] = []
        self._items = stream.source.items
        self._group: Group | None = None
        self.epoch = self._docs_before = 0
        self.is_over = False

    @property
    def epochs(self) -> float:
        """The epochs used so far, counted in documents."""
        share = (self.docs - self._docs_before) / (self.stream.per_epoch()[0] or 1)
        return self.epoch + min(share, 1)

    def is_beyond(self, most: float) -> bool:
        """Say whether it has passed this limit of epochs."""
        return self.epochs > most or self.epoch >= most

    def end_phase(self) -> None:
        """Do what must be done between the mixing of a phase and its description."""

    def rest(self) -> Group | None:
        """Leave the current group if the phase curates it differently, and return what remains."""
        before, self._items = self._items, self.stream.source.items
        if before == self._items or not (group := self._group):
            return None
        return self.stream.group_of(*self._leave(group))

    def resume(self, group: Group) -> None:
        self._group, self._waiting = group, self._encoded.add(group)[::-1]

    def whole_epoch(self, cutter: Cutter) -> Mixed:
        """Take every document once, in an epoch of their own, and then stand before the next."""
        epoch = self.epoch + (self.docs > self._docs_before)
        self._restart([epoch])
        mixed = mix([self], [1], None, cutter)
        self._restart(count(epoch + 1))
        return mixed

    def _restart(self, epochs: Iterable[int]) -> None:
        self.stream.restart(epochs)
        self.leave_range()
        self._ranges, self._waiting, self._group = self._each_range(), [], None

    def stop(self) -> None:
        """Tell a stream that keeps its order how far it was taken, after the last phase."""
        if self._group and self._group.salt is None and not self.is_over:
            self._leave(self._group)

    def _leave(self, group: Group) -> RawGroup:
        low = self._encoded.first_key(self.range) if self.range.group else 0
        self.leave_range()
        return self.stream.leave(group, low)

    def _each_range(self) -> Iterator[KeyRange]:
        while True:
            while self._waiting:
                self._check(self.stream.entry.source)
                yield self._waiting.pop()
            if (group := next(self.stream.groups, None)) is None:
                self.is_over = True
                return
            if group.epoch > self.epoch:
                self.epoch, self._docs_before = group.epoch, self.docs
            self.resume(group)
