"""What the views of the same files share: how often each document is used, and `dedup`."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokenshard.recipes.source import Source
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.files import SourceFile
from tokenshard.sources.judging import Stage


class Views:
    """The sources that read the same files in the same way."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        """All that the recipe has. No byte may depend on those of later phases."""
        self.unfiltered: list[Source] = []
        """Those with no condition and no lengths."""
        self.begun: set[Source] = set()
        self.stages: list[Stage] = []
        self.opened_files = 0
        """How many leading files `dedup` has decided for good, as some view has opened them."""
        self._uses: dict[object, bytes] = {}
        """The counts of each span. They are compressed, since most spans have one or two values."""

    def begin(self, sources: Iterable[Source]) -> None:
        """Go on into a phase. What its new views choose comes after all that was opened before."""
        self.begun.update(sources := list(sources))
        known = self.stages[-1].views if self.stages else ()
        named = (each.criteria.ops for each in sources if each.criteria.dedup != "none")
        if (views := tuple(dict.fromkeys([*known, *named]))) != known:
            last = [each._replace(files=self.opened_files) for each in self.stages[-1:]]
            self.stages = [*self.stages[:-1], *last, Stage(views)]

    def uses(self, chunk: Chunk) -> NDArray[np.int32]:
        """Return how often each document of a chunk's span has been taken."""
        if chunk.position not in self._uses:
            return np.zeros(chunk.span.docs, np.int32)
        return np.frombuffer(zlib.decompress(self._uses[chunk.position]), np.int32)

    def use(self, chunk: Chunk, times: int) -> None:
        counts = self.uses(chunk) + np.int32(times) * chunk.mask
        self._uses[chunk.position] = zlib.compress(counts.tobytes(), 1)


def views_of(sources: Iterable[tuple[Source, list[SourceFile]]]) -> dict[Source, Views]:
    by_files, found = dict[tuple[object, ...], Views](), {}
    for source, files in sources:
        same = tuple((file.path, file.listed.name, file.reader) for file in files)
        found[source] = by_files.setdefault(same, Views())
        found[source].sources.append(source)
        if not (source.criteria.ops or source.criteria.has_lengths):
            found[source].unfiltered.append(source)
    return found
