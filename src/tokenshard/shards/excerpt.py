"""The document at one place in a shard, decoded from the tokens themselves."""

import re
from dataclasses import dataclass

import numpy as np

from tokenshard.formats import Shard, Tokens
from tokenshard.formats.origins import Origin
from tokenshard.formats.sequence import TokenSequence


@dataclass(frozen=True)
class Excerpt:
    """The tokens of one document on either side of an offset."""

    origin: Origin | None
    """The document's origin, with positions from the shard's start, or None if none is recorded."""
    before: Tokens
    after: Tokens
    """The tokens from the offset on, starting with the one at the offset."""
    whole: bool
    """False if the document runs on beyond these tokens."""


def excerpt(shard: Shard, offset: int, reach: int, delimiter: int | None) -> Excerpt:
    """Take at most `reach` tokens each way, following the document into neighbouring shards."""
    earlier = _neighbours(shard, -1, reach - offset)
    later = _neighbours(shard, 1, offset + reach - shard.tokens)
    tokens = TokenSequence([*reversed(earlier), shard, *later])
    first = sum(each.tokens for each in earlier)
    at, origin = first + offset, None
    low, high = max(at - reach, 0), min(at + reach, len(tokens))
    if all(each.origins_path.exists() for each in [shard, *later]):
        origin = tokens.origin(at)
        start, stop = origin.start, origin.stop
        origin = origin._replace(start=shard.origin(offset).start, stop=stop - first)
    elif (bounds := shard.bounds()) is not None:
        start, stop = bounds[np.searchsorted(bounds, offset, "right") - 1 :][:2].tolist()
    else:
        marks = low + np.flatnonzero(tokens[low : high + 1] == delimiter)
        start, stop = marks[marks <= at].max(initial=0), marks[marks > at].min(initial=len(tokens))
    whole = bool(low <= start and stop <= high)
    return Excerpt(origin, tokens[max(start, low) : at], tokens[at : min(stop, high)], whole)


def _neighbours(shard: Shard, step: int, tokens: int) -> list[Shard]:
    """Open the shards before or after this one, nearest first, until they hold over `tokens`."""
    found: list[Shard] = []
    numbered = re.fullmatch(r"(.*_)([0-9]{6})(\.\w+)", shard.path.name)
    while numbered and tokens >= 0 and not shard.format.whole_documents:
        number = int(numbered[2]) + step * (len(found) + 1)
        path = shard.path.with_name(f"{numbered[1]}{number:06d}{numbered[3]}")
        if not path.is_file():
            break
        found.append(shard.format.open(path))
        tokens -= found[-1].tokens
    return found
