"""Mapping places in a normalized text to places in the original.

Both texts are reduced to a skeleton that normalizers leave alone (no case, no white space, every
character decomposed), and the skeletons are lined up. A bone is one character of a skeleton.
"""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
_WINDOW = 4096


class _Table(dict[int, str]):
    """A table for `str.translate` that computes each character's entry on first use."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._rule(chr(code)))


def _bones(character: str) -> str:
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(c for c in plain if c.isprintable() and c not in " ▁\ufffd")


_BONES = _Table(_bones)
_BONE_COUNT = _Table(lambda character: chr(len(_bones(character))))


def _codes(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class _Skeleton(NamedTuple):
    bones: str
    owners: Counts
    """For each bone, the number of the character that it came from."""
    bounds: Counts
    """The byte at which each character starts, and then the length."""

    @classmethod
    def of(cls, data: bytes) -> "_Skeleton":
        text = data.decode(errors="surrogateescape")
        codes = _codes(text)
        widths = 1 + np.searchsorted([0x80, 0x800, 0x10000], codes, "right")
        widths[codes >> 8 == 0xDC] = 1  # A byte that is not UTF-8.
        owners = np.repeat(np.arange(len(text)), _codes(text.translate(_BONE_COUNT)))
        return cls(text.translate(_BONES), owners, np.append(0, np.cumsum(widths)))

    def places(self, chosen: Counts) -> NDArray[np.float64]:
        """Return the byte offsets at which each chosen bone starts and ends.

        Bones from the same source character share its bytes evenly.
        """
        owners = self.owners[chosen]
        sharers = np.bincount(owners)
        rank = np.arange(len(owners)) - (np.cumsum(sharers) - sharers)[owners]
        width = np.diff(self.bounds)[owners]
        edges = [self.bounds[owners] + width * at / sharers[owners] for at in (rank, rank + 1)]
        return np.stack(edges, axis=1).ravel()


def ends_in_source(spelled: bytes, text: bytes, ends: Counts) -> Counts:
    """Map byte offsets in `spelled` to offsets in `text`. The last maps to the end of `text`."""
    ours, theirs = _Skeleton.of(spelled), _Skeleton.of(text)
    here, there = _line_up(ours.bones, theirs.bones)
    known = np.concatenate([[0], ours.places(here), [len(spelled)]])
    source = np.concatenate([[0], theirs.places(there), [len(text)]])
    above = np.searchsorted(known, ends)  # The first of equals: what was dropped comes after it.
    below = np.maximum(above - 1, 0)
    short = (known[above] - ends) / np.maximum(known[above] - known[below], 1e-9)
    places: Counts = np.rint(source[above] - short * (source[above] - source[below])).astype(int)
    places[-1] = len(text)
    return places


def _line_up(ours: str, theirs: str) -> tuple[Counts, Counts]:
    """Align two skeletons, and return the indexes of the matching characters in each.

    `ours` is expected to be `theirs` with some characters removed and, rarely, some added.
    """
    if ours == theirs:
        return np.arange(len(ours)), np.arange(len(ours))
    a, b, matches = _codes(ours), _codes(theirs), np.full(len(ours), -1)
    i = j = 0
    while size := min(len(a) - i, len(b) - j, _WINDOW):
        unequal = a[i : i + size] != b[j : j + size]
        run = int(unequal.argmax()) if unequal.any() else size
        matches[i : i + run] = np.arange(j, j + run)
        i, j = i + run, j + run
        if run < size:  # Skip no more of theirs than leaves enough for the rest of ours.
            found = theirs.find(ours[i], j, max(len(b) - (len(a) - i) + 1, 0))
            i, j = (i + 1, j) if found < 0 else (i, found)
    here = np.flatnonzero(matches >= 0)
    return here, matches[here]
