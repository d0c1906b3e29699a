"""Tokenizers measured side by side on the same text, for `tokenshard compare` and the report."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Batch
from tokenshard.parallel import ordered_map
from tokenshard.tokenizers import Tokenizer

RENYI_ORDER = 2.5
"""The usual order for judging tokenizers."""
_NEIGHBOURS = ("", "\U00010000", "\n", "1", ".", "a", " a", "A")
"""Text to try on either side of a token. The second is a letter that hardly any merge takes."""

Row = dict[str, Any]


class Counts(NamedTuple):
    """What one tokenizer made of some text. Delimiters are not counted."""

    documents: int = 0
    bytes: int = 0
    words: int = 0
    tokens: int = 0
    partial_tokens: int = 0
    """Tokens that begin or end inside a character."""
    intact_documents: int = 0
    """Documents that come back unchanged from encoding and decoding."""

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        return cls(*map(sum, zip(*parts, strict=True)))

    def row(self) -> Row:
        """Return the counts and their ratios. A ratio is None where its divisor is 0."""
        return self._asdict() | {
            "bytes_per_token": _ratio(self.bytes, self.tokens),
            "tokens_per_word": _ratio(self.tokens, self.words),
            "partial_share": _ratio(self.partial_tokens, self.tokens),
            "round_trip": _ratio(self.intact_documents, self.documents),
        }


@dataclass(frozen=True)
class Measured:
    """One tokenizer's results."""

    name: str
    kind: str
    sources: dict[str, Counts]
    uses: NDArray[np.int64]
    """How often each id occurs, over all sources."""
    unreachable: list[int]
    baseline: dict[str, Counts] | None = None
    """What the tokenizer that this one is compared with made of the same sources."""

    def source_rows(self) -> list[Row]:
        return [
            {"tokenizer": self.name, "source": source, **self._measures([source])}
            for source in self.sources
        ]

    def _measures(self, sources: Collection[str]) -> Row:
        counts = Counts.total(self.sources[source] for source in sources)
        if self.baseline is None:
            return counts.row()
        theirs = sum(self.baseline[source].tokens for source in sources)
        return counts.row() | {"baseline_ratio": _ratio(theirs, counts.tokens)}

    def worst_source(self) -> str | None:
        """Return the source with the fewest bytes per token, relative to any other baseline."""
        key = "bytes_per_token" if self.baseline in (None, self.sources) else "baseline_ratio"
        scores = {row["source"]: row[key] for row in self.source_rows() if row[key] is not None}
        return min(scores, key=scores.__getitem__, default=None)

    def row(self) -> Row:
        used = int(np.count_nonzero(self.uses))
        return {
            "tokenizer": self.name,
            "vocab_size": len(self.uses),
            **self._measures(self.sources),
            "vocab_used": used,
            "vocab_used_share": used / len(self.uses),
            "unreachable_tokens": len(self.unreachable),
            "renyi_efficiency": renyi_efficiency(self.uses),
            "gini": gini([counts.tokens for counts in self.sources.values()]),
            "worst_source": self.worst_source(),
        }


def compare(
    tokenizers: Mapping[str, Tokenizer],
    sources: Mapping[str, Iterable[Batch]],
    threads: int = 1,
    baseline: str | None = None,
) -> list[Measured]:
    """Read each source once, a batch at a time, and give every batch to every tokenizer."""
    partial = {name: _partial(each.token_bytes()) for name, each in tokenizers.items()}
    uses = {name: np.zeros(each.vocab_size, np.int64) for name, each in tokenizers.items()}
    counts = {name: dict.fromkeys(sources, Counts()) for name in tokenizers}

    def measure(batch: Batch) -> dict[str, tuple[Counts, NDArray[np.int64]]]:
        texts, results = batch.texts(), {}
        words = sum(len(line.split()) for text in texts for line in text.splitlines())
        for name, tokenizer in tokenizers.items():
            encoded = tokenizer.encode_batch(batch)
            ids = np.delete(encoded.ids, encoded.offsets[:-1])
            found = np.bincount(ids, minlength=tokenizer.vocab_size)
            intact = sum(map(str.__eq__, texts, tokenizer.decode_batch(encoded).texts()))
            split = int(found[partial[name]].sum())
            results[name] = (
                Counts(len(batch), batch.text_bytes, words, len(ids), split, intact),
                found,
            )
        return results

    for source, batches in sources.items():
        for results in ordered_map(measure, batches, threads):
            for name, (own, found) in results.items():
                counts[name][source] = Counts.total([counts[name][source], own])
                uses[name] += found
    theirs = counts[baseline] if baseline else None
    return [
        Measured(name, each.kind, counts[name], uses[name], unreachable(each, uses[name]), theirs)
        for name, each in tokenizers.items()
    ]


def unreachable(tokenizer: Tokenizer, uses: NDArray[np.int64]) -> list[int]:
    """Return the unused ids that their own text does not give, alone or between neighbours.

    Single bytes and parts of characters are not judged, since no text spells them alone.
    """
    model = tokenizer.plain
    spelled = model.token_bytes()
    judged = ~_partial(spelled) & (np.fromiter(map(len, spelled), np.int64) > 1)
    left = np.flatnonzero(judged & (uses == 0))
    for before, after in product(_NEIGHBOURS, repeat=2):
        if not len(left):
            break
        texts = (before + spelled[index].decode() + after for index in left.tolist())
        encoded = model.encode_batch(Batch.from_texts(texts))
        left = np.setdiff1d(left, np.delete(encoded.ids, encoded.offsets[:-1]))
    return list(left.tolist())


def renyi_efficiency(uses: NDArray[np.int64]) -> float | None:
    """Return the tokens' Rényi entropy as a share of the most that the vocabulary allows."""
    if not uses.any() or len(uses) < 2:
        return None
    entropy = np.log(((uses / uses.sum()) ** RENYI_ORDER).sum()) / (1 - RENYI_ORDER)
    return float(abs(entropy) / np.log(len(uses)))


def gini(costs: list[int]) -> float | None:
    """Return 0 if all costs are equal, and nearly 1 if one of many bears them all."""
    if (count := len(costs)) < 2:
        return None
    spread = sum((2 * rank - count + 1) * cost for rank, cost in enumerate(sorted(costs)))
    return _ratio(spread, count * sum(costs))


def _partial(spelled: list[bytes]) -> NDArray[np.bool_]:
    """Say of each token whether it holds only part of some character."""
    return np.array([token.decode(errors="ignore").encode() != token for token in spelled], bool)


def _ratio(count: int, divisor: int) -> float | None:
    return count / divisor if divisor else None
