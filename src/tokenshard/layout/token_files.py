"""A chunk's two files in the spool: its tokens, and an index that outlives them."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from tokenshard.documents.batch import PADDING, Batch
from tokenshard.errors import DamagedError
from tokenshard.files import read_checked, write_checked
from tokenshard.ids import Ids, id_dtype
from tokenshard.layout import _packing

Places = NDArray[np.int64]
_BLOCK_TOKENS = 2**14
"""What one checksum covers. It is small, so that a few documents of a chunk are cheap to read."""
_BLOCKS_AT_ONCE = 16
_WORD = 32
"""The last block is filled up to a multiple of so many tokens."""


class Index(NamedTuple):
    dropped_bytes: int
    checksums: NDArray[np.int64]
    """The CRC-32 of each block of tokens."""
    offsets: Places
    """The position of each document's first token, and then the token count."""

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])

    def save(self, path: Path) -> None:
        numbers = np.concatenate([[self.dropped_bytes], self.checksums, self.offsets])
        write_checked(path, numbers.astype("<i8").tobytes())

    @classmethod
    def load(cls, path: Path, docs: int) -> "Index | None":
        try:
            numbers = np.frombuffer(read_checked(path), "<i8")
        except (FileNotFoundError, DamagedError):
            return None
        return cls(int(numbers[0]), numbers[1 : -docs - 1], numbers[-docs - 1 :])


def _bits(vocab_size: int) -> int:
    return max((vocab_size - 1).bit_length(), 16)


class Writer:
    """Writes tokens, and works out their index."""

    def __init__(self, file: BinaryIO, vocab_size: int) -> None:
        self._file, self._bits = file, _bits(vocab_size)
        self._lengths = [np.zeros(1, np.int64)]
        self._checksums: list[int] = []
        self._held = np.empty(_BLOCKS_AT_ONCE * _BLOCK_TOKENS, id_dtype(vocab_size))
        self.tokens = 0

    def add_documents(self, ids: Ids, offsets: Places, mask: NDArray[np.bool_]) -> None:
        """Add those of a batch's documents for which `mask` is true."""
        self.add_lengths(np.diff(offsets)[mask])
        for start, stop in zip(*runs(offsets, mask), strict=True):
            self.add_tokens(ids[start:stop])

    def add_lengths(self, lengths: Places) -> None:
        self._lengths.append(lengths)

    def add_tokens(self, ids: Ids) -> None:
        while len(ids):
            room = self._held[self.tokens % len(self._held) :][: len(ids)]
            room[:], ids = ids[: len(room)], ids[len(room) :]
            self.tokens += len(room)
            if self.tokens % len(self._held) == 0:
                self._write(self._held)

    def finish(self, dropped_bytes: int) -> Index:
        rest = self.tokens % len(self._held)
        self._held[rest : rest + _WORD] = 0
        self._write(self._held[: rest + -rest % _WORD])
        offsets = np.cumsum(np.concatenate(self._lengths))
        return Index(dropped_bytes, np.array(self._checksums, np.int64), offsets)

    def _write(self, ids: Ids) -> None:
        data = ids.view(np.uint8)
        if self._bits > 16:
            data = np.empty(len(ids) // 8 * self._bits, np.uint8)
            _packing.pack(ids, _BLOCK_TOKENS, self._bits, data)
        self._file.write(data.data)
        self._checksums += _checksums(data, self._bits)


def _checksums(data: NDArray[np.uint8], bits: int) -> list[int]:
    view, step = data.data, _BLOCK_TOKENS // 8 * bits
    return [crc32(view[at : at + step]) for at in range(0, len(view), step)]


def runs(offsets: Places, mask: NDArray[np.bool_]) -> tuple[Places, Places]:
    """Return where the tokens of each run of chosen documents start, and where they stop."""
    edges = offsets[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
    return edges[::2], edges[1::2]


def read_runs(
    path: Path, index: Index, vocab_size: int, starts: Places, stops: Places
) -> Iterator[Ids]:
    """Yield the tokens of these runs, of which there must be some. Raise at a damaged block."""
    gaps = np.flatnonzero(starts[1:] - stops[:-1] > _BLOCK_TOKENS) + 1
    with path.open("rb") as file:
        for first, after in pairwise([0, *gaps.tolist(), len(starts)]):
            near = range(starts[first] // _BLOCK_TOKENS, -(-stops[after - 1] // _BLOCK_TOKENS))
            for at in range(0, len(near), _BLOCKS_AT_ONCE):
                blocks = near[at : at + _BLOCKS_AT_ONCE]
                if (ids := _read_blocks(file, index, vocab_size, blocks)) is None:
                    raise DamagedError(path)
                low, high = blocks.start * _BLOCK_TOKENS, blocks.stop * _BLOCK_TOKENS
                own = slice(stops.searchsorted(low, "right"), starts.searchsorted(high))
                edges = np.maximum(starts[own], low) - low, np.minimum(stops[own], high) - low
                yield _joined(ids, *edges)


def _read_blocks(file: BinaryIO, index: Index, vocab_size: int, blocks: range) -> Ids | None:
    """Return the tokens of some blocks, or None if they are damaged."""
    bits, low = _bits(vocab_size), blocks.start * _BLOCK_TOKENS
    count = min(len(blocks) * _BLOCK_TOKENS, index.tokens + -index.tokens % _WORD - low)
    ids = np.empty(count, id_dtype(vocab_size))
    data = np.empty(count // 8 * bits, np.uint8) if bits > 16 else ids.view(np.uint8)
    file.seek(low // 8 * bits)
    size = file.readinto(data.data)  # type: ignore[attr-defined]
    if _checksums(data[:size], bits) != index.checksums[blocks.start : blocks.stop].tolist():
        return None
    if bits > 16:
        _packing.unpack(data, _BLOCK_TOKENS, bits, ids)
    return ids


def _joined(ids: Ids, starts: Places, stops: Places) -> Ids:
    if len(starts) == 1:
        return ids[starts[0] : stops[0]]
    joined = Batch.from_ranges(ids.view(np.uint8).data, starts * ids.itemsize, stops * ids.itemsize)
    return joined.text[:-PADDING].view(ids.dtype)
