"""CaseOps: ASCII capitals become markers, so that `The`, `THE` and `the` share their tokens."""

import re

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import Transform
from tokenshard.tokenizers.transforms import _caseops

TITLE, ALLCAPS, CAPNEXT, ESCAPE = "\ue001", "\ue002", "\ue003", "\ue004"

_MARKER = f"[{TITLE}-{ESCAPE}]"
_MARKER_BYTES = 3
_CHANGED = re.compile(f"[A-Za-z]+|{_MARKER}")
_MARKED = re.compile(
    f"{ESCAPE}({_MARKER}?)|{ALLCAPS}([a-z]*)|[{TITLE}{CAPNEXT}]([^{TITLE}-{ESCAPE}]?)"
)
# A marker that the transform added. An escape takes the literal marker after it along.
_ADDED = re.compile(rb"\xee\x80(?:\x84\xee\x80)?[\x81-\x84]")


class CaseOps(Transform):
    name = "caseops"
    markers = (TITLE, ALLCAPS, CAPNEXT, ESCAPE)

    def apply(self, batch: Batch) -> Batch:
        return Batch(*_caseops.apply(batch.text, batch.offsets))

    def reference_apply(self, text: str) -> str:
        return _CHANGED.sub(lambda match: self._mark(match[0]), text)

    def _mark(self, word: str) -> str:
        if word in self.markers:
            return ESCAPE + word
        if word.islower():
            return word
        if len(word) > 1 and word.isupper():
            return ALLCAPS + word.lower()
        return "".join(
            (CAPNEXT if place else TITLE) + letter.lower() if letter.isupper() else letter
            for place, letter in enumerate(word)
        )

    def undo(self, text: str) -> str:
        """Restore the original text. A marker that has nothing to act on is dropped."""
        return _MARKED.sub(lambda match: match[match.lastindex or 0].upper(), text)

    def original_places(self, text: bytes, places: NDArray[np.int64]) -> NDArray[np.int64]:
        starts = np.array([-_MARKER_BYTES, *(match.start() for match in _ADDED.finditer(text))])
        begun = np.searchsorted(starts, places) - 1
        unfinished = np.maximum(starts[begun] + _MARKER_BYTES - places, 0)
        original: NDArray[np.int64] = places - _MARKER_BYTES * begun + unfinished
        return original


TRANSFORM = CaseOps()
