"""Drawing a tokenizer's sample from the streams of a recipe of one phase.

There are no tokens yet, so a weight is a share of the sample's bytes.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import is_one_document
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.recipes.recipe import Phase
from tokenshard.sources.chunks import Chunk, union
from tokenshard.sources.sample_text import Passage, SampleText
from tokenshard.sources.streams import Group, Stream, TrainingText
from tokenshard.units import format_size

MOST_REPEATS = 4
_LARGE_DOCUMENT = 2**20
"""A text file over this size is likely to be many documents, so a sample may take part of it."""


class Limits(NamedTuple):
    docs: float
    text_bytes: float

    def part(self, share: Fraction) -> "Limits":
        return Limits(*(n if n == math.inf else max(int(share * int(n)), 1) for n in self))


class _Taken(NamedTuple):
    passages: list[Passage]
    groups: list[Group] | None
    """All the source's documents, if they ran out before a limit was met."""

    @property
    def size(self) -> int:
        return sum(passage.size for passage in self.passages)


def draw(text: TrainingText, settings: TokenizerSettings) -> tuple[SampleText, Json]:
    """Return the sample, and its description for the manifest.

    With `parity` each source is a language, and is read only once.
    """
    [phase], by_language = text.recipe.phases, settings.parity is not None and settings.train_on
    parallel = _parallel(phase) if by_language else []
    text.begin(phase)
    limits = Limits(settings.train_docs or math.inf, settings.train_bytes or math.inf)
    streams = [(text.streams[source], share) for source, share in phase.shares.items()]
    once = gathered(lambda each: _take(each[0], each[0].groups, limits.part(each[1])), streams)
    # The source with the most text for its share limits the sample's size. The others are repeated
    # to fill their shares.
    largest = max(taken.size / share for taken, (_, share) in zip(once, streams, strict=True))
    limits = limits._replace(text_bytes=min(math.ceil(largest), limits.text_bytes))
    texts, sources = [], []
    for taken, (stream, share) in zip(once, streams, strict=True):
        own = limits.part(share)
        if taken.groups and not by_language and taken.size < own.text_bytes:
            taken = _take(stream, taken.groups * MOST_REPEATS, own)
            if taken.groups and taken.size < 0.9 * own.text_bytes:
                console.warn(
                    f"{stream.entry.place}: its share is {format_size(own.text_bytes)}, but read "
                    f"{MOST_REPEATS} times it gives only {format_size(taken.size)}."
                )
        texts.append(taken.passages)
        docs = sum(passage.chunk.docs for passage in taken.passages)
        counts = {"planned_share": float(share), "docs": docs, "text_bytes": taken.size}
        sources.append({"name": stream.entry.name, **counts})
    everything = [passage for passages in texts for passage in passages]
    description: Json = {"documents": _content(everything)}
    description |= {"sources": sources} if settings.train_on else {"text_bytes": once[0].size}
    if not by_language:
        return SampleText([everything]), description
    valid = {each.entry.name: each.chunks for each in text.held.selections.values()}
    texts += [list(map(Passage, valid[name])) for name in parallel]
    description["parallel"] = list(map(_content, texts[len(sources) :]))
    return SampleText(texts, [stream.entry.name for stream, _ in streams]), description


def _content(passages: list[Passage]) -> str:
    """Return a hash of the text, which is the same however its files are named or cut."""
    digest = hashlib.sha256()
    for chunk, cut in passages:
        digest.update(chunk.facts()["hash"].tobytes() + b"%d" % cut * bool(cut))
    return digest.hexdigest()[:16]


def _take(stream: Stream, groups: Iterable[Group], limits: Limits) -> _Taken:
    """Take the leading documents of the order that keep within both limits: at least one."""
    passages, seen, (docs, room) = list[list[Passage]](), [], limits
    for group in groups:
        seen.append(group)
        per_docs, per_size = stream.per_epoch()
        stream.wanted = min(limits.text_bytes, limits.docs * per_size / per_docs)
        own, is_full = _leading(group, Limits(docs, room), not passages)
        repeats = sum(each is group for each in seen) - 1
        passages += [[]] * (len(passages) == repeats)
        passages[repeats] += own
        docs -= sum(passage.chunk.docs for passage in own)
        room -= sum(passage.size for passage in own)
        if is_full or docs <= 0 or room <= 0:
            seen = []
            break
    return _Taken([each for own in passages for each in _in_file_order(stream, own)], seen or None)


def _leading(group: Group, limits: Limits, at_least_one: bool) -> tuple[list[Passage], bool]:
    """Return what fits of a group, and whether anything did not.

    In a shuffled group, each large text file gives the same share of its lines.
    """
    chunks, size = group.chunks, sum(chunk.text_bytes for chunk in group.chunks)
    if group.firsts[-1] <= limits.docs and size <= limits.text_bytes:
        return [
            Passage(c, c.text_bytes * (c.text_bytes > MAX_DOCUMENT_BYTES)) for c in chunks
        ], False
    share = min(limits.text_bytes / max(size, 1), 1)
    large = min(_LARGE_DOCUMENT, limits.text_bytes / 8)
    cuts = {
        n: Passage(chunk, max(int(share * chunk.text_bytes), 1))
        for n, chunk in enumerate(chunks)
        if share < 1 and chunk.text_bytes > large and _is_text_file(chunk)
    }
    others = [n for n in range(len(chunks)) if n not in cuts]
    if not others:
        return [*cuts.values()], True
    keys = np.concatenate([group.keys(n) for n in others])
    sizes = np.concatenate([chunks[n].facts()["size"] for n in others])
    order, room = np.argsort(keys), limits.text_bytes - sum(each.cut for each in cuts.values())
    fitting = min(int(np.cumsum(sizes[order]).searchsorted(room, "right")), limits.docs - len(cuts))
    taken = order[: max(int(fitting), at_least_one and not cuts)]
    chosen = np.bincount(taken, minlength=len(keys)) > 0
    masks = np.split(chosen, np.cumsum([chunks[n].docs for n in others[:-1]], dtype=np.intp))
    whole = (Passage(chunks[n].select(m)) for n, m in zip(others, masks, strict=True) if m.any())
    return [*cuts.values(), *whole], True


def _is_text_file(chunk: Chunk) -> bool:
    return chunk.span.docs == 1 and is_one_document(chunk.file.path, chunk.file.reader.reading)


def _in_file_order(stream: Stream, passages: list[Passage]) -> Iterator[Passage]:
    """Join the passages of each span, and sort them, so that each file is read once."""
    numbers = {file.listed.name: n for n, file in enumerate(stream.source.files)}
    spans: dict[tuple[int, int], list[Passage]] = {}
    for passage in passages:
        spans.setdefault((numbers[passage.chunk.file.name], passage.chunk.first), []).append(
            passage
        )
    for _, own in sorted(spans.items()):
        yield Passage(union([passage.chunk for passage in own]), own[0].cut)


def _parallel(phase: Phase) -> list[str]:
    """Return the languages' names if `valid` has parallel text under each of them, or else []."""
    names = [entries[0].name for entries in phase.sources.values()]
    place = f"{phase.file}: valid["
    valid = [held.entry.name for held in phase.held_out if held.entry.place.startswith(place)]
    if valid and sorted(valid) != sorted(names):
        raise InputError(
            f"{phase.file}: for `parity`, `valid` must have one entry for each language, and no "
            f"other.\nGive it these names: {', '.join(names)}."
        )
    return names if valid else []
