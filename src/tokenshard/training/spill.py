"""Sequences of tokens, kept on disk and read a block at a time.

A file is MAGIC, then blocks, then a header of zeros. A block is a header, its tokens in the
narrowest type that holds them, and a 64-bit weight for each sequence unless all weigh 1.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.training import _sweeps

END = 0
"""Closes each sequence. Tokens are numbered from 1."""
BLOCK_TOKENS = 2**17
"""A block ends with the sequence that takes it to this size."""

_MAGIC = b"tokenshard spill 1\n"
_HEADER = struct.Struct("<QQQ")  # Tokens, bytes a token, weights.
_PADDING = 2  # Tokens after a block's end, since tables read keys 8 bytes at a time.

Tokens = NDArray[np.uint32]
Weights = NDArray[np.uint64]


class Block(NamedTuple):
    tokens: Tokens
    weights: Weights | None = None

    def pruned(self, shortest: int) -> "Block":
        """Without the sequences of fewer than `shortest` tokens. It overwrites this block."""
        size, sequences = _sweeps.prune(self.tokens, self.weights, shortest)
        return Block(self.tokens[:size], None if self.weights is None else self.weights[:sequences])


class Spill:
    """A finished file. `size` is its number of tokens, ENDs included."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = self.largest_block = 0
        with path.open("rb") as file:
            for size, width, weights in self._headers(file):
                self.size += size
                self.largest_block = max(self.largest_block, size)
                file.seek(size * width + 8 * weights, 1)

    def blocks(self) -> Iterator[Block]:
        with self.path.open("rb") as file:
            for size, width, weights in self._headers(file):
                tokens = np.empty(size + _PADDING, np.uint32)[:size]
                tokens[:] = np.frombuffer(file.read(size * width), f"<u{width}")
                stored = np.frombuffer(file.read(8 * weights), "<u8")
                yield Block(tokens, stored.astype(np.uint64) if weights else None)

    def _headers(self, file: BinaryIO) -> Iterator[tuple[int, int, int]]:
        known = file.read(len(_MAGIC)) == _MAGIC
        while known and len(header := file.read(_HEADER.size)) == _HEADER.size:
            if not any(header):
                return
            yield _HEADER.unpack(header)
        raise InputError(
            f"{self.path}: the file is damaged.\nDelete its folder, and run the same command again."
        )


class SpillWriter:
    """Threads may share it: the order of the blocks never matters."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()

    def write(self, block: Block) -> None:
        tokens, weights = block
        while len(tokens):
            size = _block_size(tokens)
            part, tokens = tokens[:size], tokens[size:]
            stored = part.astype("<u2" if part.max() < 2**16 else "<u4")
            sequences = 0 if weights is None else size - np.count_nonzero(part)
            with self._lock:
                self._file.write(_HEADER.pack(size, stored.itemsize, sequences))
                self._file.write(stored.data)
                if weights is not None:
                    self._file.write(weights[:sequences].astype("<u8").data)
                    weights = weights[sequences:]


def _block_size(tokens: Tokens) -> int:
    if len(tokens) <= BLOCK_TOKENS:
        return len(tokens)
    return BLOCK_TOKENS + int(np.argmax(tokens[BLOCK_TOKENS - 1 :] == END))


@contextmanager
def writing(path: Path) -> Iterator[SpillWriter]:
    """The file appears, whole, when the block succeeds."""
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        file.write(_MAGIC)
        yield SpillWriter(file)
        file.write(bytes(_HEADER.size))
