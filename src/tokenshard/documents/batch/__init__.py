"""The one form in which text reaches every encoder and trainer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import _text
from tokenshard.documents.batch import _strings

PADDING = 64
"""The readable bytes, of any value, that follow a batch's text, so kernels can load past it."""


@dataclass(frozen=True)
class Batch:
    """Consecutive documents. Document i is `text[offsets[i] : offsets[i + 1]]`, valid UTF-8."""

    text: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Batch":
        """Build a batch from strings, replacing each lone surrogate with U+FFFD."""
        return cls(*_strings.pack(list(texts), PADDING))

    @classmethod
    def from_ranges(
        cls, source: memoryview, starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> "Batch":
        """Build a batch whose documents are copies of these ranges of bytes."""
        offsets = np.append(0, np.cumsum(stops - starts))
        text = np.empty(offsets[-1] + PADDING, np.uint8)
        _text.gather(source, starts, offsets, text)
        return cls(text, offsets)

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        texts = [batch.text[batch.offsets[0] : batch.offsets[-1]] for batch in batches]
        lengths = np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])
        text = np.concatenate([*texts, np.zeros(PADDING, np.uint8)])
        return cls(text, np.cumsum(lengths, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def text_bytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def slice(self, start: int, stop: int) -> "Batch":
        """Return a view of documents `start` to `stop`. Its `offsets[0]` need not be 0."""
        return Batch(self.text, self.offsets[start : stop + 1])

    def select(self, mask: NDArray[np.bool_]) -> "Batch":
        """Return the documents for which `mask` is true."""
        return self if mask.all() else self.gather(self.offsets[:-1][mask], self.offsets[1:][mask])

    def gather(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> "Batch":
        return Batch.from_ranges(self.text.data, starts, stops)

    def texts(self) -> list[str]:
        view = self.text.data
        return [str(view[start:stop], "utf-8") for start, stop in pairwise(self.offsets.tolist())]
