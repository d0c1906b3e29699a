"""The order of a source's documents.

Files are opened in batches, and the documents of a batch are divided into groups, each of which is
permuted whole. All of it depends on the seed, the files' names and their documents alone. Shuffles
are sorts by a hash, since NumPy's generators may change between versions.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from tokenshard.files import fingerprint
from tokenshard.recipes.recipe import Order
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.sources.sort_keys import GOLDEN, KEYS

FILES_AT_ONCE = 8
"""How many files of a remote source stand for it, and are then opened together."""
BLOCK_BYTES = 16 * 2**20
WINDOW_BYTES = 256 * 2**20


def sampling_batches(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    """Divide a source's files into batches that each represent it. Local files are one batch."""
    if files[0].listed.local:
        return [list(files)]
    drawn = sorted(range(len(files)), key=lambda n: fingerprint(0, 0, files[n].listed.name))
    starts = range(0, len(files), FILES_AT_ONCE)
    return [[files[n] for n in sorted(drawn[at : at + FILES_AT_ONCE])] for at in starts]


def batches(order: Order, files: Sequence[SourceFile], epoch: int) -> list[list[SourceFile]]:
    """Return the files of one epoch, in the batches in which they are opened."""

    def seeded(batch: list[SourceFile]) -> str:
        return fingerprint(order.seed, epoch, batch[0].listed.name)

    if order.shuffle == "full":
        return [list(files)]
    if order.shuffle == "window":
        first, *others = sampling_batches(files)  # Validation has fetched the first already.
        return [first, *sorted(others, key=seeded)]
    singles = [[file] for file in files]
    return sorted(singles, key=seeded) if order.shuffle == "file" else singles


def groups(
    order: Order, batch: Sequence[ScannedFile], epoch: int
) -> Iterator[tuple[list[Chunk], int | None]]:
    """Yield each group of a batch, with the salt of its permutation, or None if it has none."""
    chunks = [chunk for scanned in batch for chunk in scanned.chunks]
    salt = int(fingerprint(order.seed, epoch, [each.file.listed.name for each in batch]), 16)
    if order.shuffle == "none":
        yield from (([chunk], None) for chunk in chunks)
    elif order.shuffle == "window" and sum(chunk.size for chunk in chunks) > WINDOW_BYTES:
        for number, window in enumerate(_windows(batch, salt)):
            yield window, int(fingerprint(salt, number), 16)
    else:
        yield chunks, salt


def _windows(batch: Sequence[ScannedFile], salt: int) -> Iterator[list[Chunk]]:
    """Cut the files into blocks of text, and yield them `WINDOW_BYTES` at a time.

    Each block's key is that of the one before plus the golden ratio, so the blocks of any window
    lie evenly over the files. Blocks are not spans, whose size depends on `range_size`.
    """
    starts = [[0, *accumulate(chunk.size for chunk in scanned.chunks)] for scanned in batch]
    blocks = [(n, at) for n, own in enumerate(starts) for at in range(0, own[-1], BLOCK_BYTES)]
    drawn = sorted(range(len(blocks)), key=lambda number: (salt + number * GOLDEN) % KEYS)
    window, size = [], 0
    for count, (file, at) in enumerate((blocks[number] for number in drawn), start=1):
        window.append((file, at))
        size += min(BLOCK_BYTES, starts[file][-1] - at)
        if size >= WINDOW_BYTES or count == len(blocks):
            yield [c for n, at in sorted(window) for c in _block(batch[n].chunks, starts[n], at)]
            window, size = [], 0


def _block(chunks: list[Chunk], starts: list[int], low: int) -> Iterator[Chunk]:
    """Yield the documents that begin within `BLOCK_BYTES` of `low`, given each chunk's start."""
    high = low + BLOCK_BYTES
    for number in range(bisect_right(starts, low) - 1, min(bisect_left(starts, high), len(chunks))):
        sizes = chunks[number].facts()["size"] + 1
        places = starts[number] + np.cumsum(sizes) - sizes
        yield chunks[number].masked((low <= places) & (places < high))
