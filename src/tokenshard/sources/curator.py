"""Curating one source, a few files at a time, as they are needed.

A `Curator` gives each file a curated counterpart that holds only the kept documents. The
`SourceCache` prepares that like any other file, so ordering, encoding and training need not know
about curation.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenshard.curation.marks import Criteria
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.engine.tasks import Plan
from tokenshard.errors import naming
from tokenshard.files import fingerprint
from tokenshard.sources.cache import INLINE_BYTES, SourceCache
from tokenshard.sources.files import SourceFile
from tokenshard.sources.items import Items
from tokenshard.sources.judging import (
    CuratedFile,
    ExamineRange,
    JudgedFile,
    JudgeFiles,
    load_kept,
    marks_of,
    verdict_folder,
)
from tokenshard.sources.order import Hold

CURATION_VERSION = 1, WORDS_VERSION
"""Increase this whenever the same settings could keep different documents."""


@dataclass(frozen=True)
class HeldDocuments:
    """Exactly which documents are held out, whatever condition chose them."""

    bits: dict[str, bytes]
    """A packed bit mask for each file, by SHA-256, or by file key to exclude identical files."""
    files: list[SourceFile]

    @classmethod
    def of(cls, holds: Iterable[Hold], by_content: bool = True) -> "HeldDocuments":
        numbers, files = defaultdict(list), []
        for scanned, docs in holds:
            whole = scanned.original
            numbers[whole.scan.sha256 if by_content else whole.file.key].append(
                scanned.numbers(docs)
            )
            files.append(whole.file)
        masks = {place: np.bincount(np.concatenate(each)) > 0 for place, each in numbers.items()}
        return cls({place: np.packbits(mask).tobytes() for place, mask in masks.items()}, files)


class Curator:
    """Curates one source. Of two duplicates, the one earlier in `files` counts as the original."""

    def __init__(
        self,
        cache: SourceCache,
        files: Sequence[SourceFile],
        criteria: Criteria,
        held: HeldDocuments | None = None,
        items: Items | None = None,
    ) -> None:
        """Without `held`, only `where` is applied, but all marks are still made in one pass."""
        self._cache, self._files, self.items = cache, files, items
        self._examined = replace(criteria, items=items.index if items else None)
        self._criteria = self._examined if held else Criteria(criteria.where)
        self._held = held or HeldDocuments({}, [])
        self._folder = cache.folder / "curation"
        self._numbers = {file.path: number for number, file in enumerate(files)}
        held_paths = dict.fromkeys(file.path for file in self._held.files)
        self._held_numbers = [self._numbers[path] for path in held_paths if path in self._numbers]
        self.name = fingerprint(
            CURATION_VERSION,
            self._criteria.kinds,
            [file.key for file in files],
            {place: hashlib.sha256(bits).hexdigest() for place, bits in self._held.bits.items()},
            self._held_numbers,
        )
        self._verdicts = self._folder / "verdicts" / self.name
        cache.curators.setdefault(self.name, self)

    @property
    def names(self) -> list[str]:
        """The files' names, indexed by the file numbers that verdicts use."""
        return [file.listed.name for file in self._files]

    def number(self, file: SourceFile) -> int:
        return self._numbers[file.path]

    def curated(self, files: Iterable[SourceFile]) -> list[SourceFile]:
        return [replace(file, curator=self.name) for file in files]

    def load(self, file: SourceFile) -> CuratedFile | None:
        """Return what is kept of a file, if it has been judged."""
        if not self._cache.is_ready(original := self._files[self.number(file)]):
            return None
        whole = self._cache.get(original)
        folder = verdict_folder(self._verdicts, whole)
        kept = load_kept(folder)
        return CuratedFile.of(file, whole, kept, folder) if kept else None

    def _judged(self, files: Sequence[SourceFile]) -> tuple[list[int], list[int]]:
        """Return the numbers of the files needed to judge `files`, as two lists.

        The first has the files whose held-out documents are matched before all others. The second
        has the files to judge, which with `dedup` includes every earlier file.
        """
        numbers = sorted(map(self.number, files))
        if self._criteria.dedup == "none":
            return [], numbers
        return self._held_numbers, list(range(numbers[-1] + 1))

    def originals(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Return the files that must be scanned before these can be judged."""
        originals = [self._files[number] for each in self._judged(files) for number in each]
        if self._criteria.where and not all(map(self._cache.is_ready, originals)):
            with naming(originals[0].where):
                self._criteria.condition  # noqa: B018  A mistake in it shows before any download.
        return originals

    def plans(self, files: Sequence[SourceFile]) -> list[Plan]:
        """Return the plans that make these files ready. Their `originals` must be ready first."""
        cache, folder, examined = self._cache, self._folder, self._examined
        if self.items:
            cache.perform(self.items.plans())
        held, judged = self._judged(files)
        scans = {number: cache.get(self._files[number]) for number in [*held, *judged]}
        chunks = {chunk.name: chunk for scanned in scans.values() for chunk in scanned.chunks}
        ranges = cache.chunk_ranges(
            [chunk for chunk in chunks.values() if marks_of(folder, chunk, examined).missing()],
            smallest=INLINE_BYTES,
        )

        def described(number: int) -> JudgedFile:
            scanned, bits = scans[number], self._held.bits
            own = bits.get(scanned.file.key) or bits.get(scanned.scan.sha256, b"")
            return JudgedFile(number, scanned.file, own)

        where, keys = self._criteria.where, sorted(file.key for file in self._files)
        found = folder / "fields" / fingerprint(where, keys)
        unchecked = self._files if where and not found.exists() else ()
        judge = JudgeFiles(
            folder,
            self._verdicts,
            cache.scratch,
            self._criteria,
            list(map(described, held)),
            list(map(described, judged)),
            sum(scanned.scan.docs for scanned in scans.values()),
            found,
            [file for file in unchecked if file.at_hand],
        )
        return [*(ExamineRange(folder, examined, each, files[0].where) for each in ranges), judge]
