"""The files from which tiktoken encodes as a byte-level tokenizer.json does."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, files
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.kernel._tables import live_merges
from tokenshard.tokenizers.bytelevel.model_files import rank_file
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.folders import TIKTOKEN_FILES


def write(tokenizer: Tokenizer, folder: Path, destination: Path) -> list[Path]:
    """Write the ranks, and the other arguments of `tiktoken.Encoding`, if they give the same ids.

    The files will be moved to `destination`.
    """
    vocabulary = getattr(tokenizer, "vocabulary", None)
    if not isinstance(vocabulary, Vocabulary) or vocabulary.merges is None or vocabulary.metaspace:
        return []
    if obstacle := _obstacle(vocabulary):
        console.say(f"{destination}: no pattern is written for tiktoken, since {obstacle}.")
        return []
    pattern = str(vocabulary.splits[0])
    if Pretokenizer(pattern).leaves_gaps:  # tiktoken would drop the text between the matches.
        pattern = f"{pattern}|(?s:(?:(?!{pattern}).)+)"
    config = {"pat_str": pattern, "special_tokens": dict(vocabulary.special_tokens)}
    ranks, arguments = (folder / name for name in TIKTOKEN_FILES)
    rank_file.write(vocabulary, ranks)
    files.write_json(arguments, config | ({"normalizer": "nfc"} if vocabulary.nfc else {}))
    return [ranks, arguments]


def _obstacle(vocabulary: Vocabulary) -> str | None:
    if vocabulary.added_tokens or vocabulary.prefix_space:
        return "it neither finds added tokens nor adds a space"
    if len(vocabulary.splits) != 1 or not isinstance(pattern := vocabulary.splits[0], str):
        return "it takes exactly one pattern"
    if re.search(patterns.DIALECTS_DIFFER, pattern):
        return "it would read the pattern differently"
    ranked = set(rank_file.ranks_of(vocabulary))
    if not alphabet.covers_utf8(ranked):
        return "some bytes have no token"
    tokens = [token if token in ranked else b"" for token in vocabulary.tokens]
    ours = _merges_in_order(tokens, vocabulary.merges)
    # tiktoken takes a pretoken whole if it is a token, even one to which no merge leads.
    is_reached = vocabulary.ignore_merges or len(ours) == sum(len(token) > 1 for token in ranked)
    if not (is_reached and np.array_equal(ours, _merges_in_order(tokens, None))):
        return "merging in the order of the ids would give other tokens"
    return None


def _merges_in_order(
    tokens: Sequence[bytes], listed: Sequence[tuple[int, int]] | None
) -> NDArray[np.uint32]:
    rows: NDArray[np.uint32] = live_merges(tokens, listed).rows
    return rows[rows[:, 2].argsort(), :2]
