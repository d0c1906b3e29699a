"""Drawing a tokenizer's sample from the streams of a recipe of one phase.

There are no tokens yet, so a weight is a share of the sample's bytes.
"""

import hashlib
import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import gathered
from tokenshard.errors import InputError
from tokenshard.recipes.recipe import Phase
from tokenshard.recipes.source import Source
from tokenshard.sources.chunks import Chunk, union
from tokenshard.sources.held_out import is_text_file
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

    def less(self, passages: list[Passage]) -> "Limits":
        return Limits(self.docs - _docs(passages), self.text_bytes - _size(passages))


class _Taken(NamedTuple):
    passages: list[Passage]
    groups: list[Group] | None
    """All the source's documents, if they ran out before a limit was met."""


def _docs(passages: list[Passage]) -> int:
    return sum(passage.chunk.docs for passage in passages)


def _size(passages: list[Passage]) -> int:
    return sum(passage.size for passage in passages)


def draw(text: TrainingText, settings: TokenizerSettings) -> tuple[SampleText, Json]:
    """Return the sample, and its description for the manifest.

    With `parity` each source is a language, and is read only once.
    """
    [phase] = text.recipe.phases
    by_language = settings.parity is not None and settings.train_on
    parallel = _parallel(phase) if by_language else []
    text.begin(phase)
    limits = Limits(settings.train_docs or math.inf, settings.train_bytes or math.inf)
    shares = {text.streams[source]: share for source, share in phase.shares.items()}
    once = gathered(lambda each: _take(each, each.groups, limits.part(shares[each])), shares)
    # The source with the most text for its share limits the sample's size. The others are repeated
    # to fill their shares.
    largest = max(_size(t.passages) / share for t, share in zip(once, shares.values(), strict=True))
    limits = limits._replace(text_bytes=min(math.ceil(largest), limits.text_bytes))
    texts, sources = [], []
    for taken, (stream, share) in zip(once, shares.items(), strict=True):
        own = taken.passages if by_language else _repeated(stream, taken, limits.part(share))
        texts.append(own)
        counts = {"planned_share": float(share), "docs": _docs(own), "text_bytes": _size(own)}
        sources.append({"name": stream.entry.name, **counts})
    everything = list(chain(*texts))
    description: Json = {"documents": _content(everything)}
    description |= {"sources": sources} if settings.train_on else {"text_bytes": _size(everything)}
    if not by_language:
        return SampleText([everything]), description
    texts += [list(map(Passage, text.held.selections["val", each].chunks)) for each in parallel]
    description["parallel"] = list(map(_content, texts[len(sources) :]))
    return SampleText(texts, [stream.entry.name for stream in shares]), description


def _content(passages: list[Passage]) -> str:
    """Return a hash of the text, which is the same however its files are named or cut."""
    digest = hashlib.sha256()
    for chunk, cut in passages:
        digest.update(chunk.facts()["hash"].tobytes() + (b"%d" % cut if cut else b""))
    return digest.hexdigest()[:16]


def _take(stream: Stream, groups: Iterable[Group], limits: Limits, least: int = 1) -> _Taken:
    """Take the leading documents of the order that keep within both limits, or else the `least`."""
    passages, seen, room = list[Passage](), list[Group](), limits
    for group in groups:
        docs, size = stream.per_epoch()
        stream.wanted = min(limits.text_bytes, limits.docs * size / docs)
        own, is_full = _leading(group, room, 0 if passages else least)
        passages += own
        room = room.less(own)
        if is_full or min(room) <= 0:
            return _Taken(_in_file_order(stream, passages), None)
        seen.append(group)
    return _Taken(_in_file_order(stream, passages), seen)


def _repeated(stream: Stream, taken: _Taken, limits: Limits) -> list[Passage]:
    """Read a source that has run out again, until it meets the limits."""
    passages = taken.passages
    for _ in range(MOST_REPEATS - 1):
        if taken.groups and min(room := limits.less(passages)) > 0:
            taken = _take(stream, taken.groups, room, least=0)
            passages = passages + taken.passages
    if taken.groups and 0 < _size(passages) < 0.9 * limits.text_bytes:
        console.warn(
            f"{stream.entry.place}: its share is {format_size(limits.text_bytes)}, but read "
            f"{MOST_REPEATS} times it gives only {format_size(_size(passages))}."
        )
    return passages


def _leading(group: Group, limits: Limits, least: int) -> tuple[list[Passage], bool]:
    """Return what fits of a group, and whether anything did not.

    In a shuffled group, each large text file gives the same share of its lines.
    """
    chunks, size = group.chunks, sum(chunk.text_bytes for chunk in group.chunks)
    if group.firsts[-1] <= limits.docs and size <= limits.text_bytes:
        return list(map(_whole, chunks)), False
    share = min(limits.text_bytes / max(size, 1), 1)
    large = min(_LARGE_DOCUMENT, limits.text_bytes / 8)
    cuts = {
        n: Passage(chunk, max(int(share * chunk.text_bytes), 1))
        for n, chunk in enumerate(chunks)
        if share < 1 and chunk.text_bytes > large and is_text_file(chunk)
    }
    others = [n for n in range(len(chunks)) if n not in cuts]
    if not others:
        return [*cuts.values()], True
    keys = np.concatenate([group.keys(n) for n in others])
    sizes = np.concatenate([chunks[n].facts()["size"] for n in others])
    order, room = np.argsort(keys), limits.text_bytes - sum(each.cut for each in cuts.values())
    fitting = min(int(np.cumsum(sizes[order]).searchsorted(room, "right")), limits.docs - len(cuts))
    taken = order[: max(int(fitting), 0 if cuts else least)]
    chosen = np.bincount(taken, minlength=len(keys)) > 0
    masks = np.split(chosen, np.cumsum([chunks[n].docs for n in others[:-1]], dtype=np.intp))
    whole = (Passage(chunks[n].select(m)) for n, m in zip(others, masks, strict=True) if m.any())
    return [*cuts.values(), *whole], True


def _whole(chunk: Chunk) -> Passage:
    """Return all of a chunk. A text file that is too large to hold is read line by line."""
    return Passage(chunk, chunk.text_bytes if chunk.text_bytes > MAX_DOCUMENT_BYTES else 0)


def _in_file_order(stream: Stream, passages: list[Passage]) -> list[Passage]:
    """Join the passages of each span, and sort them, so that each file is read once."""
    numbers = {file.listed.name: n for n, file in enumerate(stream.source.files)}

    def place(passage: Passage) -> tuple[int, int]:
        return numbers[passage.chunk.file.name], passage.chunk.first

    spans = (list(own) for _, own in groupby(sorted(passages, key=place), place))
    return [Passage(union([passage.chunk for passage in own]), own[0].cut) for own in spans]


def _parallel(phase: Phase) -> list[Source]:
    """Return each language's parallel text, if the blend file has a `valid` list."""
    names = [entries[0].name for entries in phase.sources.values()]
    place = f"{phase.file}: valid["
    listed = (held.entry for held in phase.held_out if held.entry.place.startswith(place))
    valid = {entry.name: entry.source for entry in listed}
    if valid and sorted(valid) != sorted(names):
        raise InputError(
            f"{phase.file}: for `parity`, `valid` must have one entry for each language, and no "
            f"other.\nGive it these names: {', '.join(names)}."
        )
    return [valid[name] for name in names] if valid else []
