"""What some models do to text before splitting it: added tokens, NFC and the marking of spaces."""

import numpy as np

from tokenshard.documents.batch import Batch
from tokenshard.documents.pieces import Pieces
from tokenshard.tokenizers.base import UnsupportedError
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc
from tokenshard.tokenizers.bytelevel.pretokenizing._stretches import (
    AddedTokens,
    prefix_space,
    replace_metaspace,
)
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary


class Preparation:
    """Prepares text in the same order of steps as the tokenizers library. Threads may share it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._raw, self._normalized = self._finder(False), self._finder(True)

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Preparation | None":
        needs = vocabulary.added_tokens, vocabulary.nfc, vocabulary.prefix_space
        return cls(vocabulary) if any(needs) or vocabulary.metaspace else None

    def apply(self, batch: Batch, delimiter: int) -> Pieces:
        """Return the text between added tokens, ready to be split into pretokens."""
        pieces = _split(Pieces.of(batch, delimiter), self._raw)
        pieces = _split(pieces._replace(texts=self._normalize(pieces.texts)), self._normalized)
        return pieces._replace(texts=self._mark_spaces(pieces))

    def _normalize(self, batch: Batch) -> Batch:
        if self._vocabulary.nfc:
            batch = nfc.normalize(batch, self._vocabulary.dialect)
        if (metaspace := self._vocabulary.metaspace) and metaspace.in_normalizer:
            batch = replace_metaspace(batch)
            if metaspace.prepend:
                batch = prefix_space(batch, np.diff(batch.offsets) > 0)
        return batch

    def _mark_spaces(self, pieces: Pieces) -> Batch:
        batch, metaspace = pieces.texts, self._vocabulary.metaspace
        if metaspace and not metaspace.in_normalizer:
            batch = replace_metaspace(batch)
        if not self._vocabulary.prefix_space:
            return batch
        chosen = (np.diff(batch.offsets) > 0) & (batch.text[batch.offsets[:-1]] != ord(" "))
        if metaspace and metaspace.first_only:
            is_first = np.zeros(len(batch), np.bool_)
            is_first[pieces.firsts[:-1]] = True
            chosen &= is_first
        return prefix_space(batch, chosen)

    def _finder(self, normalized: bool) -> AddedTokens | None:
        """Return a matcher for the added tokens with this `normalized` flag, if there are any.

        A special token's string stays text, and no added token is looked for inside it.
        """
        added, special = self._vocabulary.added_tokens, self._vocabulary.shadowing
        ids: dict[str, int | None] = {
            text: each.id for text, each in added.items() if each.normalized == normalized
        }
        if not ids:
            return None
        ids |= {text: None for text in special if special[text] == normalized}
        texts = self._normalize(Batch.from_texts(ids)).texts() if normalized else list(ids)
        if len(set(texts)) < len(texts):
            raise UnsupportedError("two of its added tokens are the same once normalized")
        return AddedTokens(dict(zip(map(str.encode, texts), ids.values(), strict=True)))


def _split(pieces: Pieces, added: AddedTokens | None) -> Pieces:
    return pieces.cut(*added.split(pieces.texts, pieces.leads)) if added else pieces
