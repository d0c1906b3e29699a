"""The byte audit: true and estimated byte counts, and the text that a round trip loses."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tokenshard.audit.byte_counts import ByteCounts, PieceTable
from tokenshard.documents import Batch
from tokenshard.tokenizers import Tokenizer

_MOST_LOSSES = 6
_CONTEXT = 24
_TRIES = 200
_NAMES = {"\n": "line feed", "\r": "carriage return", "\t": "tab"}


@dataclass(frozen=True)
class Loss:
    """A character that comes back less often than it went in."""

    character: str
    name: str
    count: int
    before: str | None
    after: str | None
    """`before` is an excerpt with the character, and `after` is that excerpt after a round trip."""


@dataclass(frozen=True)
class Audit:
    docs: int
    tokens: int
    """The number of tokens, not counting delimiters."""
    counts: ByteCounts
    intact_docs: int
    losses: list[Loss]
    """The characters that are lost most often."""
    warning: str | None

    @property
    def intact_share(self) -> float:
        return self.intact_docs / self.docs if self.docs else 1.0


def audit(tokenizer: Tokenizer, batches: Iterable[Batch]) -> Audit:
    table, losses = PieceTable(tokenizer), _Losses(tokenizer)
    docs = tokens = text_bytes = piece_bytes = changed = 0
    for batch in batches:
        encoded = tokenizer.encode_batch(batch)
        pairs = zip(batch.texts(), tokenizer.decode_batch(encoded).texts(), strict=True)
        different = [(before, after) for before, after in pairs if before != after]
        losses.add(different)
        docs += len(batch)
        changed += len(different)
        tokens += len(encoded.ids) - len(batch)
        text_bytes += batch.text_bytes
        piece_bytes += table.count([encoded.ids])
    counts = ByteCounts(text_bytes, piece_bytes)
    warning = counts.warning(table.cause)
    return Audit(docs, tokens, counts, docs - changed, losses.commonest(), warning)


class _Losses:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._lost: Counter[str] = Counter()
        self._examples: dict[str, tuple[str, str]] = {}

    def add(self, pairs: list[tuple[str, str]]) -> None:
        if not pairs:
            return
        befores, afters = zip(*pairs, strict=True)
        self._lost.update(_tally(befores))
        self._lost.subtract(_tally(afters))
        for character, _ in (+self._lost).most_common(_MOST_LOSSES):
            if character not in self._examples:
                self._find_example(character, pairs)

    def _find_example(self, character: str, pairs: list[tuple[str, str]]) -> None:
        excerpts = (
            text[max(found.start() - _CONTEXT, 0) : found.end() + _CONTEXT].strip(" ")
            for text, back in pairs
            if text.count(character) > back.count(character)
            for found in re.finditer(re.escape(character), text)
        )
        for before in islice(excerpts, _TRIES):
            after = self._tokenizer.decode(self._tokenizer.encode(before))
            if before.count(character) > after.count(character):
                self._examples[character] = before, after
                return

    def commonest(self) -> list[Loss]:
        return [
            Loss(character, _name(character), count, *self._examples.get(character, (None, None)))
            for character, count in (+self._lost).most_common(_MOST_LOSSES)
        ]


def _tally(texts: Iterable[str]) -> dict[str, int]:
    counts = np.bincount(np.frombuffer("".join(texts).encode("utf-32-le"), "<u4"))
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts).tolist()}


def _name(character: str) -> str:
    name = _NAMES.get(character) or unicodedata.name(character, "").lower()
    return f"U+{ord(character):04X} {name}".strip()
