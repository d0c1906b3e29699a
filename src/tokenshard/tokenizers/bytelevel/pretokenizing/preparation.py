"""What some models do to text before splitting it: added tokens, NFC and the marking of spaces."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import UnsupportedError
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc
from tokenshard.tokenizers.bytelevel.pretokenizing._stretches import (
    AddedTokens,
    prefix_space,
    replace_metaspace,
)
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary


class Stretches(NamedTuple):
    """The text between added tokens."""

    batch: Batch
    leads: NDArray[np.uint32]
    """The id before each stretch: the delimiter, or an added token."""
    firsts: NDArray[np.int64]
    """The index of each document's first stretch, and then their count."""

    def split(self, added: AddedTokens | None) -> "Stretches":
        if added is None:
            return self
        batch, leads, firsts = added.split(self.batch, self.leads)
        return Stretches(batch, leads, firsts[self.firsts])


class Preparation:
    """Prepares text in the same order of steps as the tokenizers library. Threads may share it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._raw, self._normalized = self._finder(False), self._finder(True)

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Preparation | None":
        needs = vocabulary.added_tokens, vocabulary.nfc, vocabulary.prefix_space
        return cls(vocabulary) if any(needs) or vocabulary.metaspace else None

    def apply(self, batch: Batch, delimiter: int) -> Stretches:
        leads = np.full(len(batch), delimiter, np.uint32)
        stretches = Stretches(batch, leads, np.arange(len(batch) + 1)).split(self._raw)
        stretches = stretches._replace(batch=self._normalize(stretches.batch))
        stretches = stretches.split(self._normalized)
        return stretches._replace(batch=self._mark_spaces(stretches))

    def _normalize(self, batch: Batch) -> Batch:
        if self._vocabulary.nfc:
            batch = nfc.normalize(batch, self._vocabulary.dialect)
        if (metaspace := self._vocabulary.metaspace) and metaspace.in_normalizer:
            batch = replace_metaspace(batch)
            if metaspace.prepend:
                batch = prefix_space(batch, np.diff(batch.offsets) > 0)
        return batch

    def _mark_spaces(self, stretches: Stretches) -> Batch:
        batch, metaspace = stretches.batch, self._vocabulary.metaspace
        if metaspace and not metaspace.in_normalizer:
            batch = replace_metaspace(batch)
        if not self._vocabulary.prefix_space:
            return batch
        chosen = (np.diff(batch.offsets) > 0) & (batch.text[batch.offsets[:-1]] != ord(" "))
        if metaspace and metaspace.first_only:
            is_first = np.zeros(len(batch), np.bool_)
            is_first[stretches.firsts[:-1]] = True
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
