"""Token shards as a source of documents: decoded, and split at the delimiter."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard import console
from tokenshard.config import environment
from tokenshard.documents import Batch, Block, Format, Parsed, Reading, TooLargeError
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT, Tokens
from tokenshard.tokenizers import Encoded, Tokenizer

_PROBE = "Two  spaces,\ta tab,\n\nnew lines, CAPITALS, the ligature \ufb01 and \u732b \U0001f408. "
_SEARCH_TOKENS = 2**14
_open = DEFAULT_FORMAT.open


def is_shard(name: str) -> bool:
    return name.lower().endswith(DEFAULT_FORMAT.suffixes[0])


def stream_order(path: Path) -> bool:
    """Return a sort key that puts validation shards first, as exporters write them."""
    return not re.search(r"(^|_)val_", path.name)


def warn_of_losses(paths: Sequence[Path], tokenizer: Tokenizer) -> None:
    if (back := tokenizer.decode(tokenizer.encode(_PROBE))) != _PROBE:
        console.warn(
            f"docs_tokenizer loses text, which decoding cannot bring back: it turns {_PROBE!r} "
            f"into {back!r}. Use the original documents if you have them."
        )
    for before, path in zip([None, *paths], paths, strict=False):
        first = _tokens(path, 0, 1)
        if len(first) and first[0] != tokenizer.bos_id and not (before and _follows(before, path)):
            console.warn(f"{path}: it begins inside a document, whose rest is kept as a document.")


@dataclass(frozen=True)
class TokenShards(Format):
    """Reads token shards as documents.

    Positions are counted in tokens. A document belongs to the file in which it begins.
    """

    paths: Sequence[Path]
    tokenizer: Callable[[], Tokenizer]

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        shard, at = _open(path), [each.absolute() for each in self.paths].index(path.absolute())
        if self.tokenizer().bos_id < 0:
            raise InputError(
                f"{path}: docs_tokenizer names no delimiter at which to split the documents.\n"
                "Use a model that has one."
            )
        if self.tokenizer().bos_id > np.iinfo(shard.dtype).max:
            raise InputError(
                f"{path}: its 16-bit ids cannot hold docs_tokenizer's delimiter, "
                f"{self.tokenizer().bos_id}.\nSet docs_tokenizer to the one that made these shards."
            )
        if start == 0 and at == 0 and not self._holds_a_delimiter():
            raise InputError(
                f"{path}: docs_tokenizer's delimiter, {self.tokenizer().bos_id}, is in none of the "
                "shards.\nSet docs_tokenizer to the one that made them; for another delimiter, to "
                "a variant that has a `model` and that `delimiter`."
            )
        if start == 0 and at and _follows(self.paths[at - 1], path):
            start = self._next_delimiter(path, 0)
        stop = shard.tokens if stop is None else stop
        while start < stop:
            end = min(self._next_delimiter(path, start + block_bytes // 4 + 1), stop)
            size = (end - start) * shard.dtype.itemsize
            yield Block(partial(self._decode, at, start, end, reading.longest), size)
            start = end

    def _holds_a_delimiter(self) -> bool:
        """Return whether any shard holds the delimiter, or all the shards are empty."""
        sizes = {path: _open(path).tokens for path in self.paths}
        found = (self._next_delimiter(path, 0) < size for path, size in sizes.items())
        return any(found) or not any(sizes.values())

    def _next_delimiter(self, path: Path, start: int) -> int:
        """Return the position of the first delimiter from `start` on, or else the token count."""
        tokens = _open(path).tokens
        for low in range(start, tokens, _SEARCH_TOKENS):
            ids = _tokens(path, low, min(low + _SEARCH_TOKENS, tokens))
            if len(found := np.flatnonzero(ids == self.tokenizer().bos_id)):
                return low + int(found[0])
        return tokens

    def _decode(self, at: int, start: int, end: int, longest: int) -> Parsed:
        tokenizer, path = self.tokenizer(), self.paths[at]
        stretches = [(path, start, end)]
        for before, following in pairwise(self.paths[at:]):
            if stretches[-1][2] < _open(before).tokens or not _follows(before, following):
                break
            stretches.append((following, 0, self._next_delimiter(following, 0)))
        if (tokens := sum(high - low for _, low, high in stretches)) > longest // 4:
            raise TooLargeError(
                f"{path}: soon after token {start:,}, a document runs on for about {tokens:,} "
                "tokens.\nCheck that docs_tokenizer is the one that made these shards.",
                size=4 * tokens,
            )
        ids: Any = np.concatenate([_tokens(*stretch) for stretch in stretches])
        if ids.max() >= tokenizer.vocab_size:
            raise InputError(
                f"{path}: id {ids.max()} is outside docs_tokenizer's {tokenizer.vocab_size:,}.\n"
                "Set docs_tokenizer to the one that made these shards."
            )
        if ids[0] != tokenizer.bos_id:
            ids = np.insert(ids, 0, tokenizer.bos_id)
        offsets = np.append(np.flatnonzero(ids == tokenizer.bos_id), len(ids))
        docs = len(offsets) - 1
        step = environment.decode_batch_size() or docs
        batches = [
            tokenizer.decode_batch(Encoded(ids[cut[0] : cut[-1]], cut - cut[0]))
            for cut in (offsets[first : first + step + 1] for first in range(0, docs, step))
        ]
        return Parsed(Batch.join(batches), docs, end)


def _tokens(path: Path, start: int, stop: int) -> Tokens:
    return _open(path).read(start, stop)


def _follows(before: Path, path: Path) -> bool:
    """Return whether a document may continue from `before` into `path`.

    It may not continue across a gap in the shards' numbers.
    """
    numbers = [re.findall(r"[0-9]+$", each.stem) for each in (before, path)]
    if not all(numbers):
        return True
    first, second = (int(found[0]) for found in numbers)
    return second == first + 1 or (second == 0 and before.stem[:-6] != path.stem[:-6])
