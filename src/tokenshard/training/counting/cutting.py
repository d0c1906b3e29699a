"""Cutting a long document where training cannot tell that it was cut."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Batch

Text = NDArray[np.uint8]

REACH = 2**15
"""How far after a given place a cut is looked for, and how far a pattern may look ahead."""
_NEAR = 2**10
_LINE_END = re.compile(rb"\n")
_PLACES = (  # Where each match ends, and how many to try.
    (re.compile(rb"\n(?=\S)"), 8),
    (re.compile(rb"\S(?= \S)"), 8),
    (re.compile(rb"[^A-Za-z0-9](?=[^\x80-\xbf])"), 256),
)


@dataclass(frozen=True)
class Cutter:
    """Finds places to cut a document such that its two parts train the same as the whole."""

    prepare: Callable[[Batch], Batch]
    """What is done to the text before anything else."""
    outcome: Callable[[Batch], NDArray[Any]]
    """All that a pass takes from prepared text, such as the lengths of its pretokens."""
    by_lines: bool
    """Whether the pass takes each line by itself."""
    local: bool
    """Whether the patterns are known to depend on nearby text alone."""

    def find(self, text: Text, start: int, at: int, stop: int) -> int | None:
        """Return a safe place to cut `text[start:stop]` soon after `at`, or None.

        The document may continue beyond `stop`.
        """
        view = text.data[: min(at + REACH, stop - REACH)]
        if self.by_lines and (line_end := _LINE_END.search(view, at)):
            return line_end.end()
        for pattern, tries in _PLACES:
            for cut in (match.end() for match in islice(pattern.finditer(view, at), tries)):
                if self._unnoticed(text, max(start, cut - _NEAR), cut, cut + _NEAR) and (
                    self.local or self._unnoticed(text, start, cut, cut + REACH - 4)
                ):
                    return cut
        return None

    def divide(self, text: Text, start: int, stop: int, size: int) -> Iterator[int]:
        """Yield places, about `size` apart, at which to cut a whole document."""
        at = start + size
        while at + 2 * REACH < stop:
            if cut := self.find(text, start, at, stop):
                yield cut
                start, at = cut, cut + size
            else:
                at += max(REACH, (at - start) // 4)

    def _unnoticed(self, text: Text, start: int, cut: int, stop: int) -> bool:
        start, stop = _next_character(text, start), _next_character(text, stop)
        one, two = (
            self.prepare(Batch(text, np.array(bounds, np.int64)))
            for bounds in ([start, stop], [start, cut, stop])
        )
        return np.array_equal(_bytes(one), _bytes(two)) and np.array_equal(
            self.outcome(one), self.outcome(two)
        )


def _next_character(text: Text, at: int) -> int:
    while text[at] & 0xC0 == 0x80:
        at += 1
    return at


def _bytes(batch: Batch) -> Text:
    return batch.text[batch.offsets[0] : batch.offsets[-1]]
