"""Turning counted words into the token sequences that a stage merges within."""

from pathlib import Path

import numpy as np

from tokenshard.documents import Batch
from tokenshard.tokenizers.bytelevel.kernel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training import _sweeps
from tokenshard.training.counting.counters import word_batches
from tokenshard.training.merging.lexicon import Lexicon
from tokenshard.training.spill import END, Block, Spill, SpillWriter, Tokens


def sequences(encoder: Encoder, pretokens: Batch, tag: int = 0) -> Tokens:
    """Encode the pretokens, numbering tokens from `tag` + 1 and closing each pretoken with END."""
    encoded = encoder.encode(pretokens)
    tokens = np.empty(len(encoded.ids), np.uint32)
    np.add(encoded.ids[1:], tag + 1, out=tokens[:-1], dtype=np.uint32)
    tokens[encoded.offsets[1:] - 1] = END  # In place of the next one's delimiter.
    return tokens


def write_bytes(paths: list[Path], lexicon: Lexicon, writer: SpillWriter) -> int:
    """Write the words as sequences of bytes, and return a count that the last merge should reach.

    That is the count of the word ranked `lexicon.size`: merging goes on at least until about that
    many of the commonest words are one token each.
    """
    numbers = np.zeros(257, np.uint32)
    numbers[[token[0] + 1 for token in lexicon.spellings[1:]]] = list(lexicon.vocabulary)
    commonest, more, waiting = np.zeros(lexicon.size, np.uint64), [], 0
    for path in paths:
        for tokens, weights in Spill(path).blocks():
            _sweeps.renumber(tokens, numbers)
            block = Block(tokens, weights).pruned(2)
            writer.write(block)
            assert block.weights is not None
            more.append(block.weights[block.weights > commonest[0]])
            if (waiting := waiting + len(more[-1])) > len(commonest):
                commonest = np.sort(np.concatenate([commonest, *more]))[waiting:]
                more, waiting = [], 0
    return int(np.sort(np.concatenate([commonest, *more]))[waiting])


class WordEncoder:
    """Encodes counted words with a vocabulary's merges, and writes them to a spill."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens, merges = vocabulary.tokens, vocabulary.merges
        self._encoder = Encoder(Vocabulary(tokens, merges, ignore_merges=vocabulary.ignore_merges))

    def write(self, path: Path, writer: SpillWriter, tag: int = 0) -> tuple[int, int]:
        """Encode and write the words at `path`. Return their text's size in bytes and tokens."""
        text_bytes = length = 0
        for words, counts in word_batches(path):
            tokens = sequences(self._encoder, words, tag)
            sizes = np.diff(np.flatnonzero(tokens == END), prepend=-1) - 1
            text_bytes += int(np.diff(words.offsets) @ counts.view(np.int64))
            length += int(sizes @ counts.view(np.int64))
            writer.write(Block(tokens, counts).pruned(2))
        return text_bytes, length
