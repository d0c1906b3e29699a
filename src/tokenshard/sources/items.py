"""The items that `decontaminate` names: benchmarks, and the build's own held-out documents."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from tokenshard import console
from tokenshard.config.curation import VALIDATION, ItemsSettings
from tokenshard.curation import arrays
from tokenshard.curation.dropped import ItemPlaces
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.documents.formats import is_one_document
from tokenshard.files import discard, fingerprint
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.sources.judging import IndexItems, places_path
from tokenshard.sources.order import Hold, leading


def item_entries(decontaminate: Sequence[str | ItemsSettings]) -> list[Entry]:
    """Return the benchmarks as entries of a blend file, so that they are listed like any source."""
    named = (each for each in decontaminate if each != VALIDATION)
    items = (ItemsSettings(path=each) if isinstance(each, str) else each for each in named)
    return [
        Entry(
            each.path,
            Source(each.path, text_field=each.text_field, text_separator=each.text_separator),
            Fraction(1),
            {},
            "decontaminate",
        )
        for each in items
    ]


def _warn_of_mistakes(location: str, files: Sequence[SourceFile]) -> None:
    """Warn if a benchmark is read as one item, or consists only of training files.

    Either mistake would silently leave test questions in the training data.
    """
    first = files[0]
    if len(files) == 1 and is_one_document(first.path, first.options.reading):
        console.warn(
            f"decontaminate: all of {location} is one item, so a short line in it matches nothing. "
            'If each line is an item, write {path: ..., text_separator: "\\n"}.'
        )
    if "train" not in location and all("train" in file.listed.name for file in files):
        console.warn(
            f"decontaminate: {location} gives only training files, such as {first.listed.name}. "
            "For the test questions, name their files with a path or a glob."
        )


class Items:
    """The items of `decontaminate`. All methods but `identity` may request fetches and scans."""

    def __init__(
        self,
        cache: SourceCache,
        decontaminate: Sequence[str | ItemsSettings],
        holds: Callable[[], Sequence[Hold]],
    ) -> None:
        self._cache, self._decontaminate, self._holds = cache, decontaminate, holds
        self._entries = item_entries(decontaminate)

    def identity(self) -> object:
        """Return a value that changes with the benchmarks' files. List remote benchmarks first."""
        states = [(e.source.identity(), self._cache.local_state(e)) for e in self._entries]
        return states, self._cache.pins(self._entries), VALIDATION in self._decontaminate

    @cached_property
    def _files(self) -> list[tuple[str, ScannedFile, int]]:
        """Each file's name, its scan, and how many of its leading documents are items."""
        cache, entries, found = self._cache, self._entries, []
        cache.require(file for entry in entries for file in cache.files(entry))
        for entry in entries:
            for scanned, docs in leading(cache, cache.files(entry), None):
                listed = scanned.file.listed
                found.append((listed.name if listed.local else listed.location, scanned, docs))
        if VALIDATION in self._decontaminate:
            found += [(f"{VALIDATION}:{s.file.listed.name}", s, docs) for s, docs in self._holds()]
        return found

    @cached_property
    def index(self) -> Path:
        content = [(scanned.content, docs) for _, scanned, docs in self._files]
        return (
            self._cache.folder / "curation" / "items" / f"{fingerprint(WORDS_VERSION, content)}.npz"
        )

    def plans(self) -> list[IndexItems]:
        """Return the task that makes the index, unless it is there."""
        if self.index.exists():
            return []
        for entry in self._entries:
            _warn_of_mistakes(entry.source.path, self._cache.files(entry))
        return [
            IndexItems(self.index, [e for _, s, docs in self._files for e in s.excerpts(0, docs)])
        ]

    def places(self) -> tuple[ItemPlaces, int]:
        """Return where each item comes from, and how many were too short to count."""
        self._cache.perform(self.plans())
        if (found := arrays.load(places_path(self.index), "lines", "ignored")) is None:
            raise discard(self.index)
        names, _, docs = zip(*self._files, strict=True) if self._files else ((), (), ())
        return ItemPlaces(names, np.repeat(np.arange(len(docs)), docs), found[0]), int(found[1])
