"""The items that `decontaminate` names: benchmarks, and the build's own held-out documents."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenshard.config.curation import VALIDATION
from tokenshard.curation import arrays
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.documents import is_one_document
from tokenshard.errors import InputError
from tokenshard.files import discard, fingerprint
from tokenshard.recipes.recipe import Benchmarks
from tokenshard.recipes.source import Entry
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk, documents_of
from tokenshard.sources.judging import IndexItems, ignored_path


class Items:
    """The items, and their index. Creating this may request fetches, scans and the index."""

    def __init__(
        self, cache: SourceCache, benchmarks: Benchmarks, held_out: Sequence[Chunk]
    ) -> None:
        named: list[tuple[str, Chunk]] = []
        cache.require(file for entry in benchmarks.entries for file in cache.files(entry))
        for entry in benchmarks.entries:
            for file in cache.files(entry):
                name = file.listed.name if file.listed.local else file.listed.location
                named += [(name, _checked(entry, chunk)) for chunk in cache.get(file).chunks]
        if benchmarks.held_out and not held_out:
            raise InputError(
                f"decontaminate: it names {VALIDATION}, but no document is held out.\n"
                "Remove it, or hold some out."
            )
        if benchmarks.held_out:
            named += [(f"{VALIDATION}:{chunk.file.name}", chunk) for chunk in held_out]
        self.names = [name for name, _ in named]
        """The name of each chunk's file."""
        self._chunks = [chunk for _, chunk in named]
        self.count = sum(chunk.docs for chunk in self._chunks)
        name = fingerprint(WORDS_VERSION, [chunk.name for chunk in self._chunks])
        self.index = cache.curation / "items" / f"{name}.npz"
        if not self.index.exists():
            cache.perform([IndexItems(self.index, self._chunks)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Items) and self.index == other.index

    def __hash__(self) -> int:
        return hash(self.index)

    @cached_property
    def _places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        files = np.repeat(np.arange(len(self._chunks)), [chunk.docs for chunk in self._chunks])
        return files, np.concatenate([chunk.facts()["line"] for chunk in self._chunks])

    def places(self, items: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """Return each item's file, as a position in `names`, and its line."""
        return [column[items] for column in self._places]

    @property
    def ignored(self) -> int:
        """How many items are too short to count."""
        if (found := arrays.load(ignored_path(self.index), "ignored")) is None:
            raise discard(self.index)
        return int(found[0])


def _checked(entry: Entry, chunk: Chunk) -> Chunk:
    """Refuse a text file of several lines, since as one item it would match no single question."""
    file = chunk.file
    is_whole = not entry.source.reading.include and is_one_document(file.path, file.reader.reading)
    if is_whole and "\n" in next(documents_of([chunk]).texts()).strip():
        raise InputError(
            f"decontaminate: {file.name} has several lines, so it may be one item or many.\n"
            'If each line is an item, write {path: ..., text_separator: "\\n"}. If each file is '
            'one, write {path: ..., include: "*"}.'
        )
    return chunk
