"""What some `tokenizer.json` files do before splitting: added tokens, NFC and a prefix space."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.bytelevel import unicode
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

Stretch = tuple[int, str]
"""Text, after the id of a delimiter or an added token."""


class Preparation:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._raw, self._normalized = (self._finder(normalized) for normalized in (False, True))

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Preparation | None":
        needed = vocabulary.added_tokens or vocabulary.nfc or vocabulary.prefix_space
        return cls(vocabulary) if needed else None

    def apply(self, batch: Batch, delimiter: int) -> tuple[Batch, list[int], NDArray[np.int64]]:
        """The stretches between added tokens, the id before each, and each document's first."""
        leads: list[int] = []
        texts: list[str] = []
        firsts = [0]
        for document in batch.texts():
            for stretch in self._raw.split((delimiter, document)):
                for lead, text in self._normalized.split((stretch[0], self._normalize(stretch[1]))):
                    needs_space = self._vocabulary.prefix_space and text[:1] not in ("", " ")
                    leads.append(lead)
                    texts.append(f" {text}" if needs_space else text)
            firsts.append(len(leads))
        return Batch.from_texts(texts), leads, np.array(firsts, np.int64)

    def _normalize(self, text: str) -> str:
        return nfc(text) if self._vocabulary.nfc else text

    def _finder(self, normalized: bool) -> "_Finder":
        written = self._normalize if normalized else str
        added, shadowing = self._vocabulary.added_tokens, self._vocabulary.shadowing
        return _Finder(
            {
                written(text): each.id
                for text, each in added.items()
                if each.normalized == normalized
            },
            [written(text) for text in shadowing if shadowing[text] == normalized],
        )


class _Finder:
    """Takes the leftmost and longest of all the strings, and passes over the special ones."""

    def __init__(self, ids: Mapping[str, int], special: Iterable[str]) -> None:
        self._ids = ids
        strings = sorted({*ids, *special}, key=lambda text: (text[0], -len(text)))
        # Grouped by first character, so that `re` rules most of them out at once.
        groups = groupby(strings, key=lambda text: text[0])
        self._pattern = "|".join(f"(?:{'|'.join(map(re.escape, group))})" for _, group in groups)

    def split(self, stretch: Stretch) -> Iterator[Stretch]:
        lead, text = stretch
        start = 0
        for match in re.finditer(self._pattern, text) if self._ids else ():
            if match[0] in self._ids:
                yield lead, text[start : match.start()]
                lead, start = self._ids[match[0]], match.end()
        yield lead, text[start:]


def nfc(text: str) -> str:
    """As the tokenizers library has it: characters newer than its tables are left alone."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _normalizable().sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


@cache
def _normalizable() -> re.Pattern[str]:
    """Runs that normalizing may change: not ASCII, but for a first character that takes a mark."""
    members = unicode.members("normalizable")
    members[:0x80] = False
    return re.compile(rf"[\x00-\x7f]?[{unicode.spell(members)}]+")
