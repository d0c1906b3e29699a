"""Choosing the documents that are held out, and knowing their text wherever it occurs.

Documents are chosen by the hash of their text. So they spread over their source, a copy falls on
the same side as its original, and a filtered view of the files agrees with the whole.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.advice import remedies
from tokenshard.curation.marks import Criteria
from tokenshard.curation.verdicts import Dropped, Reason, dropped
from tokenshard.documents import is_one_document
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError, shortened
from tokenshard.recipes.corpus import MOST_DEFAULT_VAL_DOCS
from tokenshard.recipes.recipe import HeldOut, Order, Phase, Recipe
from tokenshard.recipes.source import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk, Mask
from tokenshard.sources.curated import MOST_GROWTH, CuratedSource
from tokenshard.sources.encoder import Encoder
from tokenshard.sources.files import SourceFile
from tokenshard.sources.groups import batches, sampling_batches
from tokenshard.sources.sort_keys import KEYS

LOWEST_HUNDREDTH = KEYS // 100
_LARGE_SOURCE = 10**6
"""Text files of this size are likely to be sources, such as languages, and not documents."""
_CANDIDATE = np.dtype([("hash", "<u8"), ("chunk", "<i8"), ("doc", "<i8")])
_NO_DOCS = np.zeros(0, np.intp)
Hashes = NDArray[np.uint64]
Fit = Callable[[list[Chunk]], list[Chunk]]
"""Keeps the documents of a source's lengths. It encodes them, so it is given as few as will do."""
Trained = Iterable[tuple[Iterable[Chunk], Fit]]
"""Documents that may have been trained on, if they fit."""


class TooMuchValidationError(InputError):
    """The default validation would take over a tenth of a source's text, or a whole language."""


class AlreadyTrainedOnError(InputError):
    """A later phase lists, as held out, text that may have been trained on before it."""


class Selection(NamedTuple):
    split: str
    entry: Entry
    chunks: list[Chunk]


class HeldOutText:
    """All that the phases so far hold out."""

    def __init__(
        self,
        cache: SourceCache,
        recipe: Recipe,
        is_optional: bool = False,
        reserved: int = 0,
        encoder: Encoder | None = None,
        sample: Sequence[Chunk] = (),
    ) -> None:
        """If `is_optional`, a default validation that would be refused is left empty.

        Documents whose hashes are below `reserved` are barred too, as others may hold them out.
        `sample` is what the tokenizer was trained on.
        """
        self._cache, self._recipe = cache, recipe
        self._encoder, self._sample = encoder or Encoder(), sample
        self._is_optional, self._reserved = is_optional, reserved
        self.whole: list[Entry] = []
        """The sources of which all is written as validation or test."""
        self.selections: dict[tuple[str, Source], Selection] = {}
        self.files: list[SourceFile] = []
        """The files that validation and test come from."""
        self.names: list[str] = []
        """The name of each held-out chunk's file."""
        self._docs: dict[Path, NDArray[np.intp]] = {}
        """The sorted numbers of each file's held-out documents, however it is cut into spans."""
        self._hashes: Hashes = np.zeros(0, np.uint64)
        self._places = np.zeros((0, 2), np.int64)

    def chunks(self, *splits: str) -> list[Chunk]:
        return [c for each in self.selections.values() if each.split in splits for c in each.chunks]

    def add(self, phase: Phase, trained: Trained | None) -> None:
        """Hold out what a phase names, but for any text that is `trained` on before it."""
        firsts: dict[object, HeldOut] = {}
        for held in (*phase.held_out, *self._named_splits(phase)):
            if (held.split, held.entry.source) not in self.selections:
                firsts.setdefault((held.split, held.entry.source, held.rule, held.docs), held)
        new = list(firsts.values())
        found = gathered(self._select, new)
        if trained is not None and any(found):
            used = self._among(chain(*found), [(self._sample, list), *trained])
            found = [_without(*each, used, phase) for each in zip(new, found, strict=True)]
        for held, chunks in zip(new, found, strict=True):
            selection = Selection(held.split, held.entry, chunks)
            self.selections[held.split, held.entry.source] = selection
        self._note_docs(chain(*found))
        if self._recipe.drops_copies:
            self._note_texts(chain(*found))

    def _note_docs(self, chunks: Iterable[Chunk]) -> None:
        numbers = defaultdict(list)
        for chunk in chunks:
            numbers[chunk.file.path].append(chunk.first + np.flatnonzero(chunk.mask))
        for path, own in numbers.items():
            self._docs[path] = np.union1d(self._docs.get(path, _NO_DOCS), np.concatenate(own))

    def _note_texts(self, chunks: Iterable[Chunk]) -> None:
        hashes, places = [self._hashes], [self._places]
        for chunk in chunks:
            facts = _with_text(chunk)
            hashes.append(facts["hash"])
            places.append(np.stack([np.full(len(facts), len(self.names)), facts["line"]], 1))
            self.names.append(chunk.file.name)
        self._hashes, firsts = np.unique(np.concatenate(hashes), return_index=True)
        self._places = np.concatenate(places)[firsts]

    def own_docs(self, chunk: Chunk) -> NDArray[np.intp]:
        """Return the numbers of the documents in a chunk's span that are themselves held out."""
        numbers = self._docs.get(chunk.file.path, _NO_DOCS)
        low, high = numbers.searchsorted((chunk.first, chunk.first + chunk.span.docs)).tolist()
        return numbers[low:high] - chunk.first

    def own(self, chunk: Chunk) -> Mask:
        return np.bincount(self.own_docs(chunk), minlength=chunk.span.docs) > 0

    def may_touch(self, chunk: Chunk) -> bool:
        """Say whether a chunk's span may have documents that are barred, or are copies."""
        return bool(self._reserved or self._may_copy(chunk) or len(self.own_docs(chunk)))

    def _may_copy(self, chunk: Chunk) -> bool:
        return len(self._hashes) > 0 and chunk.summary.least_hash <= int(self._hashes[-1])

    def barred(self, chunk: Chunk) -> Mask:
        """Say which documents of a chunk's span are held out or reserved."""
        if not self._reserved or is_text_file(chunk):  # That would be too much to reserve.
            return self.own(chunk)
        barred: Mask = self.own(chunk) | (chunk.span_facts()["hash"] < self._reserved)
        return barred

    def copies(self, chunk: Chunk) -> Dropped:
        """Return the documents of a chunk's span that have the text of a held-out one."""
        if not self._may_copy(chunk):
            return dropped(_NO_DOCS, Reason.HELD_OUT)
        docs, matches = _find(chunk.span_facts()["hash"], self._hashes)
        return dropped(docs, Reason.HELD_OUT, *self._places[matches].T)

    def occurs_in(self, chunks: Iterable[Chunk]) -> bool:
        return any(chunk.mask[self.copies(chunk)["doc"]].any() for chunk in chunks)

    def _among(self, candidates: Iterable[Chunk], trained: Trained) -> Hashes:
        """Return the hashes of the candidates that occur in `trained`, and are not yet held out."""
        wanted = np.concatenate([_with_text(chunk)["hash"] for chunk in candidates])
        wanted = np.setdiff1d(wanted, self._hashes)
        seen = np.zeros(len(wanted), np.bool_)
        for chunks, fit in trained if len(wanted) else ():
            matches = ((chunk, _find(chunk.facts()["hash"], wanted)[0]) for chunk in chunks)
            for chunk in fit([chunk.select(docs) for chunk, docs in matches if len(docs)]):
                seen[_find(chunk.facts()["hash"], wanted)[1]] = True
        return wanted[seen]

    def _fitting(self, source: CuratedSource, chunks: list[Chunk]) -> list[Chunk]:
        """A sample is drawn before any length is known, so a bucket must avoid its text."""
        if not (chunks and source.entry.source.criteria.has_lengths):
            return chunks
        sampled = self._among(chunks, [(self._sample, list)])
        return source.fitting([c.select(~np.isin(c.facts()["hash"], sampled)) for c in chunks])

    def _named_splits(self, phase: Phase) -> Iterator[HeldOut]:
        """Yield the files that lie beside the training files, named as validation or test."""
        for source, (entry, *_) in phase.sources.items():
            for split in ("validation", "test"):
                if split not in source.splits and self._cache.has_split(entry, split):
                    yield HeldOut("unused", entry.changed(splits=(split,), criteria=Criteria()))

    def _select(self, held: HeldOut) -> list[Chunk]:
        is_named = held.split == "unused"
        if held.rule == "default" and self._cache.has_split(held.entry, "validation"):
            is_named = True
            held = replace(held, entry=held.entry.changed(splits=("validation",)), rule="all")
        source = CuratedSource(self._cache, held.entry, Order("none"), self._encoder)
        try:
            found = _RULES[held.rule](source, held, partial(self._fitting, source))
        except TooMuchValidationError:
            if not self._is_optional:
                raise
            return []
        except InputError as error:
            if is_named:
                error.args = (
                    f"{error}\nThis is in the files named as {held.entry.source.splits[0]}, which "
                    "are held out. To leave them unread, set `split` to train.",
                )
            raise
        chunks = [chunk for chunk in found if chunk.docs]
        if held.rule == "all" and not (chunks or is_named):
            raise InputError(
                f"{held.entry.place or held.entry.source.location.path}: none of these documents "
                "is within `min_tokens` and `max_tokens`.\nWiden those, or hold out others."
            )
        if held.entry.source.criteria.has_lengths:
            chunks = source.with_parents(chunks)
        if held.split != "unused":
            paths = {chunk.file.path.absolute() for chunk in chunks}
            self.files += [file for file in source.files if file.path.absolute() in paths]
            if held.rule == "all":
                self.whole.append(held.entry)
        return chunks


def is_text_file(chunk: Chunk) -> bool:
    """Say whether the chunk is a text file that is read as one document."""
    return chunk.span.docs == 1 and is_one_document(chunk.file.path, chunk.file.reader.reading)


def _with_text(chunk: Chunk) -> NDArray[np.void]:
    """Return the facts of the documents that are not empty, since only those have text to leak."""
    facts = chunk.facts()
    return facts[facts["size"] > 0]


def _find(hashes: Hashes, known: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the positions of the `hashes` that are in the sorted `known`, and theirs in that."""
    docs = np.flatnonzero(hashes <= known[-1])
    matches = known.searchsorted(hashes[docs])
    found = known[matches] == hashes[docs]
    return docs[found], matches[found]


def _without(held: HeldOut, chunks: list[Chunk], used: Hashes, phase: Phase) -> list[Chunk]:
    kept = [chunk.select(~np.isin(chunk.facts()["hash"], used)) for chunk in chunks]
    lost = sum(chunk.docs for chunk in chunks) - sum(chunk.docs for chunk in kept)
    if lost and held.rule == "all" and held.split != "unused":
        raise AlreadyTrainedOnError(
            f"{held.entry.place}: the phase {phase.name} holds this out, but {lost:,} of its "
            "documents are in the files of an earlier phase, or in the tokenizer's sample.\n"
            "List it in the first phase's blend file too, which changes that phase, or remove it."
        )
    return [chunk for chunk in kept if chunk.docs]


def _required(entry: Entry, chunks: list[Chunk]) -> list[Chunk]:
    if any(chunk.docs for chunk in chunks):
        return chunks
    place = entry.place and f"{entry.place}: "
    if where := entry.settings.get("where"):
        remedy = "Check the condition."
        if place and "where" in entry.inherited:
            remedy += " To lift one that the entry inherits, set `where` to null."
        raise InputError(f"{place}where: {shortened(where, 200)!r} chooses no document.\n{remedy}")
    raise InputError(f"{place}{entry.source.location.path} has no documents.\nCheck the path.")


def _too_few(held: HeldOut, docs: int) -> InputError:
    place = held.entry.place and f"{held.entry.place}: "
    chosen = " that `where` chooses" if held.entry.source.criteria.ops else ""
    if held.entry.source.criteria.has_lengths:
        chosen += " within `min_tokens` and `max_tokens`, outside any tokenizer's sample"
    return InputError(
        f"{place}{held.docs:,} validation documents are asked for, but there are only {docs:,} "
        f"documents{chosen}.\n" + remedies(f"set a lower <{held.setting}>")
    )


def _all(source: CuratedSource, held: HeldOut, fit: Fit) -> list[Chunk]:
    chunks = source.chosen(source.files)
    return chunks if held.split == "unused" else source.fitting(_required(held.entry, chunks))


def _leading_by_file(source: CuratedSource, held: HeldOut) -> list[Chunk]:
    counts = {file: docs for file, docs in zip(source.files, held.by_file, strict=True) if docs}
    source.prepare(list(counts))
    chunks = [c for file, docs in counts.items() for c in _head(source.chosen([file]), docs)]
    if (docs := sum(chunk.docs for chunk in chunks)) < sum(held.by_file):
        raise _too_few(replace(held, docs=sum(held.by_file)), docs)
    return chunks


def _leading(source: CuratedSource, held: HeldOut, fit: Fit) -> list[Chunk]:
    if held.by_file:
        return fit(_leading_by_file(source, held))
    chunks, found, docs = list[Chunk](), list[Chunk](), 0
    singles, wanted = batches(Order("none"), source.files, 0), held.docs or math.inf
    for batch in source.opened(singles, lambda: docs and wanted / docs - 1):
        chunks += (own := source.chosen(batch))
        found += (own := _fitting_head(own, held.docs - docs, fit) if held.docs else own)
        if (docs := docs + sum(chunk.docs for chunk in own)) >= wanted:
            break
    _required(held.entry, chunks)
    if held.docs is None:  # As parameter-golf's documents are split if nothing says how.
        return fit(_head(chunks, min(max(docs // 100, 1), docs - 1, MOST_DEFAULT_VAL_DOCS)))
    if docs < held.docs:
        raise _too_few(held, docs)
    return found


def _fitting_head(chunks: list[Chunk], docs: int, fit: Fit) -> list[Chunk]:
    """Return the first `docs` documents that fit, or else all that do."""
    looked, total = docs, sum(chunk.docs for chunk in chunks)
    while True:
        found = fit(_head(chunks, looked))
        if looked >= total or sum(chunk.docs for chunk in found) >= docs:
            return _head(found, docs)
        looked *= MOST_GROWTH


def _head(chunks: Iterable[Chunk], docs: int) -> list[Chunk]:
    taken = []
    for chunk in chunks:
        if docs > 0:
            taken.append(chunk.select(slice(docs)))
        docs -= chunk.docs
    return taken


def _counted(source: CuratedSource, held: HeldOut, fit: Fit) -> list[Chunk]:
    chunks, count = list[Chunk](), held.docs or 0
    for batch in sampling_batches(source.files):
        chunks += source.chosen(batch)
        if len(found := _lowest_fitting(held, chunks, count, KEYS - 1, fit)) == count:
            return _taken(chunks, found)
    _required(held.entry, chunks)
    raise _too_few(held, len(found))


def _by_default(source: CuratedSource, held: HeldOut, fit: Fit) -> list[Chunk]:
    chunks = list[Chunk]()
    for batch in sampling_batches(source.files):
        chunks = source.chosen(batch)
        if any(chunk.docs for chunk in chunks):
            break
    _required(held.entry, chunks)
    found = _lowest_fitting(held, chunks, held.docs or 0, LOWEST_HUNDREDTH, fit)
    if not len(found):  # A small source gives one text, unless it has no other.
        found = _lowest_fitting(held, chunks, 2, KEYS - 1, fit)[:-1]
    taken = _taken(chunks, found)
    size, total = (sum(chunk.text_bytes for chunk in each) for each in (taken, chunks))
    are_sources = total >= _LARGE_SOURCE * sum(chunk.docs for chunk in chunks)
    if total >= _LARGE_SOURCE and (
        10 * size > total or (are_sources and any(map(is_text_file, taken)))
    ):
        raise TooMuchValidationError(
            f"{held.entry.place or held.entry.source.location.path}: validation would take "
            f"{size / total:.0%} of the text, from {taken[0].file.name}, since the documents are "
            "so large.\n"
            + remedies(
                "part text files into documents with <text_separator>", f"set <{held.setting}>"
            )
        )
    return taken


_RULES = {"all": _all, "leading": _leading, "lowest": _counted, "default": _by_default}


def _lowest_fitting(
    held: HeldOut, chunks: Sequence[Chunk], count: int, highest: int, fit: Fit
) -> NDArray[np.void]:
    """Like `_lowest`, of the documents that fit. Ever more of the lowest are tried."""
    if not held.entry.source.criteria.has_lengths:
        return _lowest(chunks, count, highest)
    fitting, tried, looked = np.zeros(0, _CANDIDATE), 0, count
    while True:
        found = _lowest(chunks, looked, highest)[tried:]
        hashes = [chunk.facts()["hash"] for chunk in fit(_taken(chunks, found))]
        if hashes:
            fitting = np.append(fitting, found[np.isin(found["hash"], np.concatenate(hashes))])
        if len(fitting) >= count or tried + len(found) < looked:
            return fitting[:count]
        tried, looked = looked, looked * MOST_GROWTH


def _lowest(chunks: Sequence[Chunk], count: int, highest: int) -> NDArray[np.void]:
    """Return the first document with each of the `count` lowest hashes, up to `highest`."""

    def best(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
        joined = np.concatenate(parts)
        return joined[np.unique(joined["hash"], return_index=True)[1][:count]]

    leasts = sorted({chunk.summary.least_hash for chunk in chunks if chunk.keep is None})
    highest = min([highest, *leasts[count - 1 : count]])  # So many texts have no higher a hash.
    parts, waiting = [np.zeros(0, _CANDIDATE)], 0
    for number, chunk in enumerate(chunks):
        if chunk.summary.least_hash > highest:
            continue
        facts = chunk.facts()
        docs = np.flatnonzero((facts["hash"] <= np.uint64(highest)) & (facts["size"] > 0))
        parts.append(part := np.empty(len(docs), _CANDIDATE))
        part["hash"], part["chunk"], part["doc"] = facts["hash"][docs], number, docs
        if (waiting := waiting + len(docs)) > count:
            parts, waiting = [best(parts)], 0
            highest = int(parts[0]["hash"][-1]) if len(parts[0]) == count else highest
    return best(parts)


def _taken(chunks: Sequence[Chunk], found: NDArray[np.void]) -> list[Chunk]:
    found = found[np.argsort(found["chunk"], kind="stable")]
    numbers, firsts = np.unique(found["chunk"], return_index=True)
    docs = np.split(found["doc"], firsts)[1:]
    return [chunks[n].select(own) for n, own in zip(numbers.tolist(), docs, strict=True)]
