"""One source, curated a few files at a time, as they are needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from tokenshard.engine.tasks import Plan, gathered
from tokenshard.errors import naming
from tokenshard.files import discard, write_bytes
from tokenshard.ops import Op, check
from tokenshard.recipes.recipe import Order
from tokenshard.recipes.source import Entry
from tokenshard.sources.cache import INLINE_BYTES, SourceCache, covering
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.encoder import Encoder
from tokenshard.sources.files import SourceFile, stored_bytes
from tokenshard.sources.groups import batches, sampling_batches
from tokenshard.sources.items import Items
from tokenshard.sources.judging import ExamineRange, JudgeFiles, Stage, copies_path, marks_of

MOST_GROWTH = 8
"""The share that curation keeps of some files is extrapolated to at most this many times more."""


class CuratedSource:
    """Applies a source's operations, lengths, `dedup`, `dedup_against` and `decontaminate`.

    Any method may raise `Request`. Of two duplicates, the one whose file the order opens first
    counts as the original.
    """

    def __init__(self, cache: SourceCache, entry: Entry, order: Order, encoder: Encoder) -> None:
        self._cache, self.entry, self.files = cache, entry, cache.files(entry)
        self._in_turn = list(chain(*batches(order, self.files, 0)))
        self._numbers = {file.path.absolute(): n for n, file in enumerate(self._in_turn)}
        self.names = [file.listed.name for file in self._in_turn]
        """The name of each file that a copy may match."""
        self._criteria, self._encoder = entry.source.criteria, encoder
        self.dedups = self._criteria.dedup != "none"
        if entry.source.against and not self.dedups:
            self._criteria = replace(self._criteria, dedup="exact")
        self._earliest: list[tuple[int, Chunk]] | None = None
        self._stages = [Stage((self._criteria.ops,))]
        self._contents: list[str] = []
        self._verdicts: dict[int, Path] = {}
        self._representatives = sampling_batches(self.files)[0]
        self._fields: dict[Op, set[str]] = {}
        self.items: Items | None = None

    @property
    def drops_much(self) -> bool:
        return bool(self._criteria.kinds or self.items)

    def match_first(self, held_out: Sequence[Chunk]) -> None:
        """Have `dedup` take for the earliest what `dedup_against` names, and then these."""
        numbered = ((self._numbers.get(chunk.file.path.absolute()), chunk) for chunk in held_out)
        own = [(number, chunk) for number, chunk in numbered if number is not None and self.dedups]
        others = list(chain(*gathered(self._documents_of, self.entry.source.against)))
        self._earliest = [*enumerate((chunk for _, chunk in others), len(self.names)), *own]
        self.names += [name for name, _ in others]

    def _documents_of(self, entry: Entry) -> list[tuple[str, Chunk]]:
        """Return the chunks of another source, each with a name for its file."""
        if entry.source.criteria.has_lengths and not self._encoder.token_counts:
            return []
        other = CuratedSource(self._cache, entry, Order("none"), self._encoder)
        chunks = other.fitting(other.chosen(other.files))
        stem = Path(entry.source.location.path).name
        return [(f"dedup_against:{stem}:{c.file.name}", c) for c in chunks if c.docs]

    def match_with(self, stages: list[Stage]) -> bool:
        """Have `dedup` hold across these views. Return whether files must be judged again."""
        if not self.dedups or stages == self._stages:
            return False
        self._stages, self._verdicts = stages, {}
        return True

    def leading(self, files: Iterable[SourceFile]) -> int:
        """Return how many leading files of the first epoch include these."""
        return 1 + max(self._numbers[file.path.absolute()] for file in files)

    def file_of(self, chunk: Chunk) -> SourceFile:
        return self._in_turn[self._numbers[chunk.file.path.absolute()]]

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

    def with_parents(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """Return the chunks, to be read in all that the operations choose of their spans."""
        return [replace(c, parent_keep=self.choose(c.whole).keep or b"") for c in chunks]

    def fitting(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return each of these chosen chunks with only its documents of the source's lengths."""
        if not self._criteria.has_lengths:
            return chunks
        return self._encoder.fitting(self.entry.source, self.with_parents(chunks))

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
        if self._criteria.dedup != "none" and self._earliest is not None:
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
        if self._criteria.dedup == "none" or self._earliest is None:
            return 0
        return max(self.leading(files), *(stage.files or 0 for stage in self._stages))

    def _verdict_folder(self, number: int) -> Path:
        """Return a folder whose name covers a file, and all that it is compared with."""
        if number not in self._verdicts:
            stages = [(stage, self._content(stage.files or 0)) for stage in self._stages]
            name = key(self._content(number + 1), stages)
            self._verdicts[number] = self._cache.curation / "copies" / name
        return self._verdicts[number]

    def _content(self, files: int) -> str:
        """Return a hash of the earliest documents, and of so many leading files."""
        if not self._contents:
            earliest = [(number, chunk.name) for number, chunk in self._earliest or ()]
            self._contents = [key(WORDS_VERSION, self._criteria.dedup, self.dedups, earliest)]
        for file in self._in_turn[len(self._contents) - 1 : files]:
            self._contents.append(key(self._contents[-1], self._cache.get(file).content))
        return self._contents[files]

    def _copies_path(self, chunk: Chunk) -> Path:
        return copies_path(self._verdict_folder(self._numbers[chunk.file.path.absolute()]), chunk)

    def _plans(self, files: Sequence[SourceFile]) -> list[Plan]:
        """Return the tasks that have yet to curate these scanned files."""
        cache, criteria = self._cache, self._examined(self.items)
        if not criteria.kinds:
            return []
        chunks, count = self._chunks(files), self._judged(files)
        if not count or all(self._copies_path(chunk).exists() for chunk in chunks):
            return self._examining(chunks, criteria)
        earliest, chunks = self._earliest or [], self._chunks(self._in_turn[:count])
        matching = Criteria(dedup=criteria.dedup)
        judge = JudgeFiles(
            *(cache.curation, cache.scratch, matching, earliest, self._stages),
            least_file=0 if self.dedups else len(self._in_turn),
            files=[(self._in_turn[n], self._verdict_folder(n)) for n in range(count)],
            docs=sum(chunk.docs for chunk in chain(chunks, (each for _, each in earliest))),
        )
        others = (Criteria(ops) for ops in self._stages[-1].views if ops != criteria.ops)
        beyond = [chunk.whole for number, chunk in earliest if number >= count]
        return [
            *self._examining(chunks, criteria, *others),
            *self._examining(beyond, matching),
            judge,
        ]

    def _examining(self, chunks: list[Chunk], own: Criteria, *others: Criteria) -> list[Plan]:
        folder, every = self._cache.curation, (own, *others)
        unmarked = (c for c in chunks if any(marks_of(folder, c, each).missing() for each in every))
        ranges = self._cache.chunk_ranges(unmarked, smallest=INLINE_BYTES)
        return [ExamineRange(folder, own, each, self.entry.place, others) for each in ranges]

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
