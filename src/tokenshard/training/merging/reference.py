"""Slow, plain versions of the byte-level trainers, which define the correct answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from tokenshard.tokenizers.bytelevel.alphabet import spell
from tokenshard.training.merging.lexicon import LONGEST_TOKEN, Rules

Pair = tuple[bytes, bytes]
Tokens = tuple[bytes, ...]
Text = Counter[Tokens]


class Merge(NamedTuple):
    pair: Pair
    frequency: int
    completes: bool


Step = Merge | bytes
"""Bytes alone are a deletion of that token."""


def as_bytes(word: bytes) -> Tokens:
    return tuple(bytes([byte]) for byte in word)


def merged(tokens: Tokens, pair: Pair) -> Tokens:
    result, at = [], 0
    while at < len(tokens):
        width = 2 if tokens[at : at + 2] == pair else 1
        result.append(b"".join(tokens[at : at + width]))
        at += width
    return tuple(result)


def encode(word: bytes, merges: Sequence[Pair]) -> Tokens:
    """Encode a word by repeatedly applying the earliest possible merge, at its first place."""
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    tokens = as_bytes(word)
    while found := [(ranks[p], at) for at, p in enumerate(pairwise(tokens)) if p in ranks]:
        _, at = min(found)
        tokens = (*tokens[:at], tokens[at] + tokens[at + 1], *tokens[at + 2 :])
    return tokens


def count_pairs(text: Text, overlapping: bool) -> Counter[Pair]:
    counts = Counter[Pair]()
    for tokens, weight in text.items():
        last = None
        for pair in pairwise(tokens):
            last = None if pair == last and not overlapping else pair
            counts[pair] += weight if last else 0
    return counts


def _rewritten(text: Text, change: Callable[[Tokens], Iterable[bytes]]) -> Text:
    result = Text()
    for tokens, weight in text.items():
        result[tuple(change(tokens))] += weight
    return result


def _best(text: Text, ids: Sequence[bytes], rules: Rules) -> Merge | None:
    counts = count_pairs(text, rules.overlapping)
    order = {token: token if rules.ties_by_bytes else at for at, token in enumerate(ids)}
    ranked = sorted(counts, key=lambda p: (-counts[p], order[p[0]], order[p[1]]))
    if rules.ties_by_spelling:
        ranked.sort(key=lambda p: (counts[p], *map(spell, p)), reverse=True)
    for pair in ranked:
        token = b"".join(pair)
        if len(token) <= LONGEST_TOKEN and not rules.bans(token):
            return Merge(pair, counts[pair], pair in text)
    return None


def train(text: Text, tokens: Sequence[bytes], size: int, rules: Rules) -> list[Step]:
    """Return the steps that grow the vocabulary `tokens` to `size`."""
    ids, vocabulary = list(tokens), set(tokens)
    parents: dict[bytes, Pair] = {}
    steps: list[Step] = []
    while len(vocabulary) < size and (merge := _best(text, ids, rules)):
        counts = [sum(t.count(part) * weight for t, weight in text.items()) for part in merge.pair]
        text = _rewritten(text, lambda tokens: merged(tokens, merge.pair))
        steps.append(merge)
        token = b"".join(merge.pair)
        vocabulary.add(token)
        if token not in ids:
            ids.append(token)
            parents[token] = merge.pair
        for part, count in zip(merge.pair, counts, strict=True):
            if rules.tau and len(part) > 1 and merge.frequency / count >= rules.tau:
                text = _split(text, part, parents[part])
                vocabulary.discard(part)
                steps.append(part)
    return steps


def _split(text: Text, token: bytes, pair: Pair) -> Text:
    return _rewritten(text, lambda ts: [p for t in ts for p in (pair if t == token else [t])])


def runs(documents: Iterable[Sequence[bytes]], eligible: set[bytes]) -> Text:
    """Return BoundlessBPE's candidates: the longest runs of two or more eligible pretokens."""
    groups = (group for words in documents for group in groupby(words, eligible.__contains__))
    found = (tuple(run) for is_eligible, run in groups if is_eligible)
    return Text(run for run in found if len(run) > 1)


def interleave(
    text: Text, alphabet: Sequence[bytes], words: Sequence[Step], size: int, rules: Rules
) -> tuple[list[Step], list[Merge]]:
    """Run BoundlessBPE's second phase. Return the word steps that it keeps, and its supermerges."""
    vocabulary, waiting = set(alphabet), list(words)
    supermerges: list[Merge] = []
    while len(vocabulary) < size:
        best = _best(text, list({token for tokens in text for token in tokens}), rules)
        word = waiting[0] if waiting else None
        if isinstance(word, Merge) and (best is None or word.frequency >= best.frequency):
            vocabulary.add(b"".join(word.pair))
            del waiting[0]
            while waiting and isinstance(waiting[0], bytes):
                vocabulary -= {waiting.pop(0)}
        elif best:
            text = _rewritten(text, lambda tokens, pair=best.pair: merged(tokens, pair))  # type: ignore[misc]
            vocabulary.add(b"".join(best.pair))
            supermerges.append(best)
        else:
            break
    return list(words[: len(words) - len(waiting)]), supermerges
