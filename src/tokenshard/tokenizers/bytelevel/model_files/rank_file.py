"""Reading and writing tiktoken's rank files: on each line a token in base64, and its id."""

import binascii
import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel.model_files import _ranks
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, Vocabulary

SIGNATURE = rb"\s*[A-Za-z0-9+/=]+[ \t]+\d+[ \t]*[\r\n]"
_REMEDY = "Each line holds a token in base64 and its rank; if the file is damaged, fetch it again."


def parse(data: bytes, origin: object) -> list[bytes]:
    """Return a rank file's tokens by id. An unused id has an empty token."""
    tokens = _ranks.plain_lines(data)
    return tokens if tokens and len(set(tokens)) == len(tokens) else _any_lines(data, origin)


def _any_lines(data: bytes, origin: object) -> list[bytes]:
    """Read as tiktoken does: a token may be empty, and one that is repeated has its last rank."""
    places: dict[bytes, tuple[int, int]] = {}
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip():
                written, digits = line.split()
                places[binascii.a2b_base64(written)] = int(digits), number
        except ValueError as error:
            raise InputError(f"{origin}:{number}: not a token and a rank.\n{_REMEDY}") from error
    by_rank: dict[int, bytes] = {}
    for token, (rank, number) in places.items():
        if by_rank.setdefault(rank, token) != token or not 0 <= rank < MAX_IDS:
            raise InputError(f"{origin}:{number}: rank {rank} is taken or out of range.\n{_REMEDY}")
    return [by_rank.get(rank, b"") for rank in range(max(by_rank, default=-1) + 1)]


def vocabulary_of(
    tokens: Sequence[bytes], pattern: str, special_tokens: Mapping[str, int]
) -> Vocabulary:
    size = max(special_tokens.values(), default=0) + 1
    padded = [*tokens, *[b""] * (size - len(tokens))]
    return Vocabulary(padded, None, (pattern,), special_tokens, ignore_merges=True)


def serialize(ranks: Mapping[bytes, int]) -> bytes:
    return b"".join(
        b"%s %d\n" % (binascii.b2a_base64(token, newline=False), ranks[token])
        for token in sorted(ranks, key=ranks.__getitem__)
    )


def ranks_of(vocabulary: Vocabulary) -> dict[bytes, int]:
    special = set(vocabulary.special_tokens.values())
    return {token: n for n, token in enumerate(vocabulary.tokens) if token and n not in special}


def write(vocabulary: Vocabulary, path: Path) -> None:
    """Write a rank file, which holds neither the pattern nor the special tokens."""
    files.write_bytes(path, serialize(ranks_of(vocabulary)))
