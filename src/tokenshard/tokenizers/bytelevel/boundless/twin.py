"""BoundlessBPE encoding, written plainly. This defines the kernel's answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby, pairwise

from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel.boundless.model_file import BoundlessModel, Merge


def matcher(pattern: str, origin: object) -> Callable[[str], list[str]]:
    """Return a function that lists a text's pretokens, leaving out text that matches nothing."""
    from tokenshard.tokenizers.bytelevel.pretokenizing.translation import (
        UnsupportedPatternError,
        translate,
    )

    try:
        compiled = translate(pattern, "tiktoken")
    except UnsupportedPatternError as error:
        raise InputError(f"{origin}: main_regex {error}.\nTrain with another pattern.") from error
    return lambda text: [match[0] for match in compiled.finditer(text) if match[0]]


class Twin:
    def __init__(self, model: BoundlessModel) -> None:
        self._model = model
        self._pretokens = matcher(model.pattern, "model")
        self._ids = {entry.token: index for index, entry in enumerate(model.entries)}
        self._parts = model.deleted_parts()
        self._turns: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
        for turn, each in enumerate(model.operations):
            key = (each.left, each.right) if isinstance(each, Merge) else (each.token,)
            self._turns[key].append(turn)
        self._ranks: dict[tuple[bytes, bytes], int] = {}
        for rank, (left, right, *_) in enumerate(model.supermerges):
            self._ranks.setdefault((left, right), rank)
        self._cached_word = cache(self._word)

    def encode(self, text: str) -> list[int]:
        tokens: list[bytes] = []
        words = map(self._cached_word, self._pretokens(text))
        for is_whole, group in groupby(words, key=lambda word: len(word) == 1):
            run = [token for word in group for token in word]
            tokens += self._supermerge(run) if is_whole else run
        return [index for token in tokens for index in self._spell(token)]

    def _word(self, pretoken: str) -> list[bytes]:
        """Encode a pretoken by applying the operations in turn, skipping those that do nothing."""
        tokens, past = [bytes([byte]) for byte in pretoken.encode()], -1
        while True:
            present = [*pairwise(tokens), *zip(tokens)]
            turns = [turn for key in present for turn in self._turns.get(key, ()) if turn > past]
            if not turns:
                return tokens
            past = min(turns)
            operation = self._model.operations[past]
            if isinstance(operation, Merge):
                tokens = _merge(tokens, operation.left, operation.right)
            else:
                fallen = {operation.token: self._parts[operation.token]}
                tokens = [part for token in tokens for part in fallen.get(token, [token])]

    def _supermerge(self, tokens: list[bytes]) -> list[bytes]:
        while pairs := [pair for pair in pairwise(tokens) if pair in self._ranks]:
            tokens = _merge(tokens, *min(pairs, key=self._ranks.__getitem__))
        return tokens

    def _spell(self, token: bytes) -> Iterator[int]:
        if token in self._ids:
            yield self._ids[token]
        else:
            for part in self._parts[token]:
                yield from self._spell(part)


def _merge(tokens: list[bytes], left: bytes, right: bytes) -> list[bytes]:
    merged: list[bytes] = []
    for token in tokens:
        if token == right and merged and merged[-1] == left:
            merged[-1] += token
        else:
            merged.append(token)
    return merged
