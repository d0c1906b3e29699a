"""Giving sentencepiece distinct words with their counts, in place of the text.

Its BPE trainer normalizes each document and cuts it before every ▁, and from then on uses only
the words' counts. We take those steps as the documents stream by, with its own normalizer.
"""

import hashlib
import string
from collections.abc import Iterable
from typing import Any

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from tokenshard.documents.batch import PADDING, Batch
from tokenshard.tokenizers.base import META_SPACE
from tokenshard.training.kinds import sentencepiece_library as library

RESERVED = "\u2585"
"""The library skips a sentence that holds this character."""
_LONGEST_WORD = 2**16 - 4
"""The library aborts on a word of more characters."""
_LETTER, _MARK = 1, 2
_CLASSES = np.zeros(256, np.uint8)
_CLASSES[list(string.ascii_letters.encode())] = _LETTER
_CLASSES[list(b"!\"#$%&'()*+,-.:;=?@[\\]^_`{|}~")] = _MARK  # None is in a reserved piece.
_USUAL_PIECES = ["<unk>", "<s>", "</s>", "<pad>"]
_WORDS_AS_GIVEN = {
    "input_format": "tsv",
    "max_sentence_length": 2**30,
    "normalization_rule_name": "identity",
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
}


def suffice(specs: Any, lossless: bool) -> bool:
    """Return whether word counts give the model that the text would, under these specs."""
    trainer, normalizer = specs.trainer_spec, specs.normalizer_spec
    return bool(
        trainer.model_type == trainer.BPE
        and trainer.split_by_whitespace
        and not trainer.treat_whitespace_as_suffix
        and not trainer.input_sentence_size
        and not trainer.pretokenization_delimiter
        and not normalizer.normalization_rule_tsv
        and not any(META_SPACE in piece for piece in _reserved_pieces(trainer))
        # Other rules keep tabs, which end a listed word; only `LosslessSplitter` takes them out.
        and (
            lossless
            or (normalizer.name.startswith("nmt_") and not trainer.allow_whitespace_only_pieces)
        )
    )


def _reserved_pieces(trainer: Any) -> list[str]:
    named = [trainer.unk_piece, trainer.bos_piece, trainer.eos_piece, trainer.pad_piece]
    return [*named, *trainer.user_defined_symbols, *trainer.control_symbols]


def _cuts_at_marks(trainer: Any) -> bool:
    """Return whether words may be cut between ASCII letters and punctuation before counting.

    If no piece mixes scripts, `word,` can count as `word` and `,`, which gives far fewer distinct
    words.
    """
    return bool(trainer.split_by_unicode_script) and _reserved_pieces(trainer) == _USUAL_PIECES


def splitting_settings(specs: Any) -> dict[str, Any]:
    normalizer = specs.normalizer_spec
    return {
        "rules": hashlib.sha256(normalizer.precompiled_charsmap).hexdigest(),
        "add_dummy_prefix": normalizer.add_dummy_prefix,
        "remove_extra_whitespaces": normalizer.remove_extra_whitespaces,
        "joins_spaces": specs.trainer_spec.allow_whitespace_only_pieces,
        "cuts_at_marks": _cuts_at_marks(specs.trainer_spec),
    }


class Splitter:
    """Turns texts into a batch of their normalized words. Threads may share it."""

    def __init__(self, specs: Any) -> None:
        self._normalizer = sentencepiece.SentencePieceNormalizer(model_proto=specs)
        self._joins_spaces = specs.trainer_spec.allow_whitespace_only_pieces
        self._cuts_at_marks = _cuts_at_marks(specs.trainer_spec)

    def __call__(self, texts: list[str]) -> Batch:
        normalized = self._normalized(texts)
        text = np.frombuffer(b"".join([*normalized, bytes(PADDING)]), np.uint8)
        starts = self._starts(text)
        starts[np.cumsum([0, *map(len, normalized)])] = True
        return Batch(text, np.flatnonzero(starts))

    def _normalized(self, texts: list[str]) -> list[bytes]:
        return list(self._normalizer.normalize([text.encode() for text in texts]))

    def _starts(self, text: NDArray[np.uint8]) -> NDArray[np.bool_]:
        first, second, third = META_SPACE.encode()
        starts = np.zeros(len(text), bool)
        starts[:-2] = (text[:-2] == first) & (text[1:-1] == second) & (text[2:] == third)
        if self._joins_spaces:
            starts[3:] &= ~starts[:-3]
        if self._cuts_at_marks:
            classes = _CLASSES.take(text)
            starts[1:] |= classes[:-1] ^ classes[1:] == _LETTER ^ _MARK
        return starts


class LosslessSplitter(Splitter):
    """Also splits text whose lines and tabs are kept, and makes every word fit the library.

    A line starts a word, so that text without spaces has words of a bounded length. The characters
    that can be in no piece end a word, and are left out.
    """

    def __init__(self, specs: Any) -> None:
        super().__init__(specs)
        self._longest = max(min(specs.trainer_spec.max_sentence_length, _LONGEST_WORD), 4)

    def __call__(self, texts: list[str]) -> Batch:
        words = super().__call__(texts)
        text, offsets = words.text, words.offsets
        cuts = [
            cut
            for word in np.flatnonzero(np.diff(offsets) > self._longest).tolist()
            for cut in range(offsets[word] + self._longest, offsets[word + 1], self._longest)
        ]
        if not cuts:
            return words
        places = np.array(cuts)
        while (inside := text[places] & 0xC0 == 0x80).any():
            places -= inside
        return Batch(text, np.union1d(offsets, places))

    def lengths(self, batch: Batch) -> NDArray[np.int64]:
        """Return the length of each word of a document, whether or not it is cut into several."""
        return np.diff(Splitter.__call__(self, batch.texts()).offsets)

    def _normalized(self, texts: list[str]) -> list[bytes]:
        whole = b"\t".join(super()._normalized(texts))
        return whole.replace(RESERVED.encode(), b"\t").replace(b"\0", b"\t").split(b"\t")

    def _starts(self, text: NDArray[np.uint8]) -> NDArray[np.bool_]:
        starts = super()._starts(text)
        ends_line = (text == ord("\n")) | (text == ord("\r"))
        starts[1:] |= ends_line[:-1] & ~ends_line[1:]
        return starts


def train(options: dict[str, Any], specs: Any, words: Iterable[tuple[bytes, int]]) -> Any:
    """Train on word counts, and return the ModelProto that the text itself would have given."""
    lines = (b"%s\t%d" % entry for entry in words)
    model = library.train({**options, **_WORDS_AS_GIVEN}, lines)
    model.normalizer_spec.CopyFrom(specs.normalizer_spec)
    for name in ("input_format", "max_sentence_length"):
        model.trainer_spec.ClearField(name)
        if specs.trainer_spec.HasField(name):
            setattr(model.trainer_spec, name, getattr(specs.trainer_spec, name))
    return model
