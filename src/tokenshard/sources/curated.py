"""One source, curated a few files at a time, as they are needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np

from tokenshard.curation import arrays
from tokenshard.curation.marks import Criteria
from tokenshard.curation.verdicts import Dropped, Reason, dropped
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.documents import check_findings, field_names
from tokenshard.engine.keys import key
from tokenshard.engine.tasks import Plan
from tokenshard.errors import naming
from tokenshard.files import discard, write_bytes
from tokenshard.ops import Op, check
from tokenshard.recipes.recipe import Order
from tokenshard.recipes.source import Entry
from tokenshard.sources.cache import INLINE_BYTES, SourceCache, covering
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.files import SourceFile, stored_bytes
from tokenshard.sources.groups import batches, sampling_batches
from tokenshard.sources.items import Items
from tokenshard.sources.judging import ExamineRange, JudgeFiles, copies_path, marks_of

MOST_GROWTH = 8
"""The share that curation keeps of some files is extrapolated to at most this many times more."""


class CuratedSource:
    """Applies a source's operations, `dedup` and `decontaminate`. Any method may raise `Request`.

    Of two duplicates, the one whose file the order opens first counts as the original.
    """

    def __init__(self, cache: SourceCache, entry: Entry, order: Order) -> None:
        self._cache, self.entry, self.files = cache, entry, cache.files(entry)
        self._in_turn = list(chain(*batches(order, self.files, 0)))
        self._numbers = {file.path.absolute(): n for n, file in enumerate(self._in_turn)}
        self.names = [file.listed.name for file in self._in_turn]
        self._criteria = entry.source.criteria
        self._held_out: list[tuple[int, Chunk]] | None = None
        self._verdicts: list[Path] = []
        self._representatives = sampling_batches(self.files)[0]
        self._fields: dict[Op, set[str]] = {}
        self.items: Items | None = None

    @property
    def drops_much(self) -> bool:
        return bool(self._criteria.kinds or self.items)

    def match_first(self, held_out: Sequence[Chunk]) -> None:
        """Have `dedup` take these documents for the earliest, if they are of this source."""
        numbered = ((self._numbers.get(chunk.file.path.absolute()), chunk) for chunk in held_out)
        self._held_out = [(number, chunk) for number, chunk in numbered if number is not None]

    def opened(
        self, wanted: Sequence[list[SourceFile]], lacking: Callable[[], float]
    ) -> Iterator[list[SourceFile]]:
        """Yield batches of files, which are made ready only as the caller needs them.

        `lacking` says how much more the caller wants, as a multiple of what it has had. At a batch
        that is not ready, that much is prepared. If it wants no more, an eighth is prepared, so
        that a poor estimate causes few reruns of the step.
        """
        size = 0
        for at, batch in enumerate(wanted):
            if not all(map(self._cache.is_ready, batch)) or self._plans(batch):
                more = more if (more := lacking()) > 0 else 1 / 8
                if self.drops_much and more < math.inf:
                    more = min(more, MOST_GROWTH)
                self.prepare(covering(wanted[at:], more * (size + 1)))
            self._check(batch)
            yield batch
            size += stored_bytes(batch)

    def prepare(self, files: Sequence[SourceFile]) -> None:
        if not all(map(self._cache.is_ready, files)):
            with naming(self.entry.place):
                check(self._criteria.ops)  # A mistake shows before any download.
        self._cache.require([*self._in_turn[: self._judged(files)], *files])
        self._cache.perform(self._plans(files))

    def chosen(self, files: Sequence[SourceFile]) -> list[Chunk]:
        """Return the chunks of these files, with the documents that its operations choose."""
        self.prepare(files)
        self._check(files)
        return [self.choose(chunk) for chunk in self._chunks(files)]

    def choose(self, chunk: Chunk) -> Chunk:
        if not self._criteria.ops:
            return chunk
        return chunk.masked(marks_of(self._cache.curation, chunk, self._criteria).chosen())

    def dropped(self, chunk: Chunk, items: Items | None) -> list[Dropped]:
        """Return, for each reason that applies, the documents of a chunk's span that have it."""
        found, folder = [], self._cache.curation
        if self._criteria.ops:
            chosen = marks_of(folder, chunk, self._criteria).chosen()
            found.append(dropped(np.flatnonzero(~chosen), Reason.WHERE))
        if items:
            matches = marks_of(folder, chunk, self._examined(items)).items()
            docs = np.flatnonzero(matches >= 0)
            found.append(dropped(docs, Reason.CONTAMINATED, *items.places(matches[docs])))
        if self._criteria.dedup != "none" and self._held_out is not None:
            if (saved := arrays.load(self._copies_path(chunk), "copies")) is None:
                raise discard(self._copies_path(chunk))
            found += saved
        return found

    def _examined(self, items: Items | None) -> Criteria:
        return replace(self._criteria, items=items.index) if items else self._criteria

    def _chunks(self, files: Sequence[SourceFile]) -> list[Chunk]:
        return [chunk for file in files for chunk in self._cache.get(file).chunks]

    def _judged(self, files: Sequence[SourceFile]) -> int:
        """Return how many leading files `dedup` must compare, to judge these."""
        if self._criteria.dedup == "none" or self._held_out is None:
            return 0
        return 1 + max(self._numbers[file.path.absolute()] for file in files)

    def _verdict_folder(self, number: int) -> Path:
        """Return a folder whose name covers a file, and all that it is compared with."""
        while (count := len(self._verdicts)) <= number:
            before = self._verdicts[-1].name if count else self._first_key()
            name = key(before, self._cache.get(self._in_turn[count]).content)
            self._verdicts.append(self._cache.curation / "copies" / name)
        return self._verdicts[number]

    def _first_key(self) -> str:
        held = [(number, chunk.name) for number, chunk in self._held_out or ()]
        return key(WORDS_VERSION, self._criteria.kinds, held)

    def _copies_path(self, chunk: Chunk) -> Path:
        return copies_path(self._verdict_folder(self._numbers[chunk.file.path.absolute()]), chunk)

    def _plans(self, files: Sequence[SourceFile]) -> list[Plan]:
        """Return the tasks that have yet to curate these scanned files."""
        cache, folder, criteria = self._cache, self._cache.curation, self._examined(self.items)
        if not criteria.kinds:
            return []
        chunks, judge = self._chunks(files), []
        count, held = self._judged(files), self._held_out or []
        if count and not all(self._copies_path(chunk).exists() for chunk in chunks):
            earlier = self._chunks(self._in_turn[:count])
            chunks = [*(chunk.whole for _, chunk in held), *earlier]
            numbered = [(self._in_turn[n], self._verdict_folder(n)) for n in range(count)]
            docs = sum(chunk.docs for chunk in earlier)
            judge = [JudgeFiles(folder, cache.scratch, self._criteria, held, numbered, docs)]
        unmarked = (chunk for chunk in chunks if marks_of(folder, chunk, criteria).missing())
        ranges = cache.chunk_ranges(unmarked, smallest=INLINE_BYTES)
        return [*(ExamineRange(folder, criteria, r, self.entry.place) for r in ranges), *judge]

    def _check(self, files: Sequence[SourceFile]) -> None:
        """Raise for the faults that show only once these files are ready."""
        cache, source = self._cache, self.entry.source
        with naming(self.entry.place):
            if self._representatives and all(map(cache.is_ready, self._representatives)):
                scans = [cache.get(file).scan for file in self._representatives]
                if not source.decoding:
                    check_findings(source.location.path, source.reading, scans)
                self._representatives = []
            for file, op in product(files, self._criteria.ops):
                checked = cache.curation / "checked" / key(op, cache.get(file).content)
                if not checked.exists() and cache.get(file).chunks:
                    elsewhere = partial(self._fields_at_hand, op)
                    op.loaded.check_file(file.listed.name, self._fields_of(file, op), elsewhere)
                    if cache.in_job:
                        write_bytes(checked, b"")

    def _fields_at_hand(self, op: Op) -> set[str]:
        if op not in self._fields:
            files = (file for file in self.files if file.at_hand)
            self._fields[op] = {name for file in files for name in self._fields_of(file, op)}
        return self._fields[op]

    def _fields_of(self, file: SourceFile, op: Op) -> set[str]:
        """Return the fields that a file is known to have, from its first lines and its marks."""
        cache, found = self._cache, set(field_names(file.path, file.reader.reading))
        for chunk in cache.get(file).chunks if cache.is_ready(file) else ():
            marks = marks_of(cache.curation, chunk, self._criteria)
            if op.setting not in marks.missing():
                found |= marks.fields(op)
        return found
