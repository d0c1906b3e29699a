"""A sample that is spread evenly over documents which have not been scanned.

The text is taken as excerpts: short documents whole, and long ones a few lines at a time. The nth
excerpt has the key n times the golden ratio, modulo 1. Those below any bound are then evenly
spaced, and cannot fall in step with text that alternates, as parallel text does. One pass finds
the bound at which they fill the sample, and a second writes them.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenshard import files
from tokenshard.documents import Batch, Documents
from tokenshard.training.base import Job
from tokenshard.training.budget import Budget
from tokenshard.training.counting import passes
from tokenshard.training.counting.cutting import Cutter

_KEY_BITS = 20
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FEWEST_EXCERPTS = 256
_ANY_LINE = Cutter(lambda batch: batch, lambda _: np.zeros(0), by_lines=True, local=True)


def sample(documents: Documents, size: int, memory: int | None, path: Path) -> Documents:
    """Return `documents` if they fit in `size` bytes, or else a sample, which is kept at `path`."""
    if path.exists():
        return Documents.whole([path])
    job, length = Job(documents, 1, path.parent), min(max(size // _FEWEST_EXCERPTS, 16), 2**16)

    def read(label: str, work: Callable[[Batch, NDArray[np.int64]], object]) -> None:
        seen = 0

        def number(batch: Batch) -> None:
            nonlocal seen
            excerpts = _excerpts(batch, length)
            places = np.arange(seen, seen := seen + len(excerpts), dtype=np.uint64)
            work(excerpts, (places * _GOLDEN_RATIO >> np.uint64(64 - _KEY_BITS)).astype(np.int64))

        passes.read(job, label, number, _ANY_LINE, Budget(memory), 0)

    sizes = np.zeros(2**_KEY_BITS, np.int64)
    read("Measuring", lambda batch, keys: np.add.at(sizes, keys, np.diff(batch.offsets)))
    if sizes.sum() <= size:
        return documents
    bound = max(int(np.searchsorted(sizes.cumsum(), size, "right")), 1)
    encode = msgspec.json.Encoder().encode_lines
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        read(
            "Sampling",
            lambda batch, keys: file.write(
                encode([{"text": text} for text in batch.select(keys < bound).texts()])
            ),
        )
    return Documents.whole([path])


def _excerpts(batch: Batch, length: int) -> Batch:
    """Cut each long document about every `length` bytes: after a line, or else before a space."""
    offsets, cuts = batch.offsets, []
    for number in np.flatnonzero(np.diff(offsets) > 2 * length).tolist():
        start, at = int(offsets[number]), 0
        text = batch.text[start : offsets[number + 1]].tobytes()
        while (at := at + length) + length < len(text):
            cut = text.find(b"\n", at, at + length) + 1 or text.find(b" ", at, at + length)
            if cut > 0:
                cuts.append(start + (at := cut))
    return Batch(batch.text, np.sort(np.append(offsets, cuts))) if cuts else batch
