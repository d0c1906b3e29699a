"""Taking the leading documents of some files, up to a size, as a tokenizer's training text."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tokenshard.documents import Documents, Part, is_one_document
from tokenshard.sources.chunks import Excerpt
from tokenshard.sources.files import ScannedFile

NO_LIMIT = 2**62
LARGE_DOCUMENT = 2**20
"""A text file over this size may be many documents, so using or losing all of it is reported."""


class Passage(NamedTuple):
    excerpt: Excerpt
    cut: int = 0
    """If nonzero, the excerpt is a text file, and only lines within this many bytes are taken."""

    def part(self) -> Part:
        part = self.excerpt.chunk.part(self.excerpt.first, self.excerpt.stop)
        if not (self.cut and part.span):
            return part
        span = replace(part.span, text_bytes=self.cut)
        return part._replace(span=span, reading=replace(part.reading, stream=True))

    @property
    def size(self) -> int:
        """The approximate size of the passage's text, in bytes."""
        chunk, first, stop = self.excerpt
        return self.cut or chunk.span.text_bytes * (stop - first) // max(chunk.span.docs, 1)


@dataclass(frozen=True)
class SampleText:
    passages: list[list[Passage]]
    """One list or, with `languages`, one per language and then one per parallel text, if any."""
    languages: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(passage.size for each in self.passages for passage in each)

    def documents(self) -> Documents:
        texts = [Documents([passage.part() for passage in each]) for each in self.passages]
        if not (names := self.languages):
            return texts[0]
        from tokenshard.training.languages import Languages

        train, valid = texts[: len(names)], texts[len(names) :]
        return Languages(
            dict(zip(names, train, strict=True)), dict(zip(names, valid, strict=False))
        )


class DocumentRun(NamedTuple):
    """Documents `first` to `stop` of the file with this key."""

    file: str
    first: int
    stop: int
    cut: int = 0
    """See `Passage.cut`."""

    def passages(self, scanned: ScannedFile) -> Iterator[Passage]:
        return (Passage(each, self.cut) for each in scanned.excerpts(self.first, self.stop))


class Limits(NamedTuple):
    docs: int
    text_bytes: int
    cut_over: int = NO_LIMIT
    """A text file that does not fit is cut at a line's end, if it is larger than this."""
    at_least_one: bool = True
    """Whether the first document is taken even if it does not fit."""


class Taken(NamedTuple):
    runs: list[DocumentRun]
    docs: int
    text_bytes: int
    exhausted: bool
    """Whether the documents ran out before a limit was met."""


def take(scans: Mapping[str, ScannedFile], runs: Iterable[DocumentRun], limits: Limits) -> Taken:
    """Take the leading documents that keep within both limits."""
    taken, docs, text_bytes, full = [], 0, 0, False
    for run in runs:
        count = cut = 0
        for excerpt in scans[run.file].excerpts(run.first, run.stop):
            room = limits._replace(
                docs=limits.docs - docs,
                text_bytes=limits.text_bytes - text_bytes,
                at_least_one=limits.at_least_one and not docs,
            )
            if _is_cut(excerpt, room):
                kept, size, cut = 1, room.text_bytes, room.text_bytes
            else:
                kept, size = _fitting(excerpt, room)
            count, docs, text_bytes = count + kept, docs + kept, text_bytes + size
            if full := bool(cut) or kept < excerpt.stop - excerpt.first or docs >= limits.docs:
                break
        if count:
            taken.append(run._replace(stop=run.first + count, cut=cut))
        if full:
            break
    return Taken(taken, docs, text_bytes, not full)


def _is_cut(excerpt: Excerpt, room: Limits) -> bool:
    chunk = excerpt.chunk
    too_large = chunk.span.text_bytes > max(room.text_bytes, room.cut_over)
    return too_large and room.text_bytes > 0 and is_one_document(chunk.path, chunk.options.reading)


def _fitting(excerpt: Excerpt, room: Limits) -> tuple[int, int]:
    """Return how many of an excerpt's documents fit in `room`, and their size in bytes.

    The chunk is read only if its span's totals do not give the answer.
    """
    chunk, first, stop = excerpt
    span = chunk.span
    if stop - first == span.docs <= room.docs and span.text_bytes <= room.text_bytes:
        return span.docs, span.text_bytes
    ends = np.array([0, span.text_bytes])
    if span.docs > 1:
        sizes = Documents([chunk.part()]).map(lambda batch: np.diff(batch.offsets))
        ends = np.cumsum([0, *np.concatenate(list(sizes))[first:stop]])
    within = int(np.searchsorted(ends, room.text_bytes, "right")) - 1
    kept = max(min(within, room.docs), int(room.at_least_one))
    return kept, int(ends[kept])
