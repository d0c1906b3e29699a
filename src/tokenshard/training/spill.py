"""Sequences of tokens, kept on disk and read a block at a time.

A file is MAGIC, then blocks, then the header of no tokens. A block is a header, its tokens packed
in as few bits as hold them, and a weight for each sequence unless all weigh 1. A header has the
checksum of its block, and ends with its own.
"""

import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenshard import files
from tokenshard.errors import DamagedError
from tokenshard.training import _sweeps

END = 0
"""This value closes each sequence. Tokens are numbered from 1."""
BLOCK_TOKENS = 2**17
"""A block ends with the sequence that takes it to this size."""

_MAGIC = b"tokenshard spill 4\n"
_HEADER, _CRC = struct.Struct("<QQIHHQ"), struct.Struct("<I")
_PADDING = 8  # Tokens after a block's end, since tables read keys 32 bytes at a time.
_SMALLEST_FILE = 2**20
_FILE_SHARE = 256
"""Each file of a folder holds at most about one part in this many, or `_SMALLEST_FILE`."""

Tokens = NDArray[np.uint32]
Weights = NDArray[np.uint64]


class Block(NamedTuple):
    tokens: Tokens
    weights: Weights | None = None

    def pruned(self, shortest: int) -> "Block":
        """Return the block without sequences shorter than `shortest`. This block is overwritten."""
        size, sequences = _sweeps.prune(self.tokens, self.weights, shortest)
        return Block(self.tokens[:size], None if self.weights is None else self.weights[:sequences])


class _Header(NamedTuple):
    tokens: int
    weights: int
    base: int
    """The value that was subtracted from every token but END before packing."""
    token_bits: int
    weight_bytes: int
    checksum: int

    def stored(self) -> bytes:
        fields = _HEADER.pack(*self)
        return fields + _CRC.pack(zlib.crc32(fields))

    @property
    def packed_bytes(self) -> int:
        return 4 * self.token_bits * -(-self.tokens // 32)


class Spill:
    """A finished file, or a folder of them.

    `size` is the number of tokens, ENDs included. All of them are below `token_limit`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = sorted(path.glob("*.spill")) if path.is_dir() else [path]
        self.size = self.largest_block = self.token_limit = 0
        for name in self.files:
            with name.open("rb") as file:
                for header in _headers(file):
                    self.size += header.tokens
                    self.largest_block = max(self.largest_block, header.tokens)
                    self.token_limit = max(self.token_limit, header.base + 2**header.token_bits)
                    file.seek(header.packed_bytes + header.weights * header.weight_bytes, 1)

    def blocks(self) -> Iterator[Block]:
        for name in self.files:
            yield from read(name)


def read(path: Path) -> Iterator[Block]:
    """Yield the blocks of one file, checking each against its checksum."""
    with path.open("rb") as file:
        for header in _headers(file):
            packed = np.empty(header.packed_bytes // 4, np.uint32)
            file.readinto(packed.data)
            stored = np.empty(header.weights, f"<u{header.weight_bytes}")
            file.readinto(stored.data)
            if _block_checksum(packed, stored) != header.checksum:
                raise DamagedError(path)
            tokens = np.empty(header.tokens + _PADDING, np.uint32)[: header.tokens]
            _sweeps.unpack(packed, header.token_bits, header.base, tokens)
            yield Block(tokens, stored.astype(np.uint64) if header.weights else None)


def _block_checksum(*parts: NDArray[Any]) -> int:
    """Return a block's checksum. Every sweep computes it, and zlib's CRC is much slower."""
    return sum(xxhash.xxh3_64_intdigest(part.data) for part in parts) % 2**64


def _headers(file: BinaryIO) -> Iterator[_Header]:
    size, is_spill = _HEADER.size + _CRC.size, file.read(len(_MAGIC)) == _MAGIC
    while is_spill and len(data := file.read(size)) == size:
        header = _Header(*_HEADER.unpack_from(data))
        if header.stored() != data:
            break
        if not header.tokens:
            return
        yield header
    raise DamagedError(Path(file.name))


class SpillWriter:
    """Writes blocks to spill files. Threads may share it, since block order never matters.

    It writes to the first of `paths`, and moves on to the next, if any, as each file fills.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = iter(paths)
        self._lock = threading.Lock()
        self._written = 0
        self._waiting: list[Block] = []
        self._open(next(self._paths))

    def write(self, block: Block) -> None:
        """Write the block. Small ones are joined, since each costs every sweep some time."""
        with self._lock:
            blocks, self._waiting = [*self._waiting, block], []
            if 2 * sum(len(each.tokens) for each in blocks) < BLOCK_TOKENS:
                self._waiting = [_joined(blocks)]
                return
        self._write(_joined(blocks) if len(blocks) > 1 else block)

    def _write(self, block: Block) -> None:
        tokens, weights = block
        while len(tokens):
            size = _block_size(tokens)
            part, tokens = tokens[:size], tokens[size:]
            stored: NDArray[Any] = np.empty(0, np.uint8)
            if weights is not None:
                sequences = size - np.count_nonzero(part) if len(tokens) else len(weights)
                stored, weights = weights[:sequences], weights[sequences:]
                stored = stored.astype(np.min_scalar_type(int(stored.max())).newbyteorder("<"))
            packed, bits, base = _sweeps.pack(part)
            header = _Header(
                size, len(stored), base, bits, stored.itemsize, _block_checksum(packed, stored)
            )
            with self._lock:
                full = self._file.tell() > max(_SMALLEST_FILE, self._written // _FILE_SHARE)
                if full and (path := next(self._paths, None)):
                    self._end_file()
                    self._open(path)
                self._file.writelines([header.stored(), packed.data, stored.data])
                self._written += packed.nbytes + stored.nbytes

    def close(self) -> None:
        for block in self._waiting:
            self._write(block)
        self._end_file()

    def _end_file(self) -> None:
        with self._file:
            self._file.write(_Header(0, 0, 0, 0, 0, 0).stored())

    def _open(self, path: Path) -> None:
        self._file = path.open("wb")
        self._file.write(_MAGIC)


def _joined(blocks: list[Block]) -> Block:
    weights = [block.weights for block in blocks if block.weights is not None]
    tokens = np.concatenate([block.tokens for block in blocks])
    return Block(tokens, np.concatenate(weights) if weights else None)


def _block_size(tokens: Tokens) -> int:
    if len(tokens) <= BLOCK_TOKENS:
        return len(tokens)
    return BLOCK_TOKENS + int(np.argmax(tokens[BLOCK_TOKENS - 1 :] == END))


@contextmanager
def writing(path: Path) -> Iterator[SpillWriter]:
    """Yield a writer for one spill file, which appears only if the `with` block succeeds."""
    with files.atomic(path) as temporary, closing(SpillWriter([temporary])) as writer:
        yield writer


@contextmanager
def writing_folder(path: Path) -> Iterator[SpillWriter]:
    """Like `writing`, but write many small files, so that they can be replaced one at a time."""
    with files.partial_folder(path.parent) as folder:
        with closing(SpillWriter(folder / f"{number}.spill" for number in count())) as writer:
            yield writer
        folder.rename(path)
