"""The interface that every shard format has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids

Tokens = NDArray[np.integer[Any]]
"""Ids as a file stores them. One format's are signed."""
Bounds = NDArray[np.int64]
"""The position at which each document of a shard begins, and then the shard's token count."""
Weights = Mapping[str, Sequence[tuple[float, Path]]]
"""For each of "train", "valid" and "test" that exists, the weight and the stem of each shard."""

SPLITS = ("train", "val", "test")
REBUILD = "Delete it, and build or download it again."
_BLOCK_TOKENS = 2**22


class Vocabulary(NamedTuple):
    """What a format must know of the tokenizer."""

    size: int
    bos_id: int
    eos_id: int
    name: str = ""
    """The tokenizer's Hub id if it has one, and else its folder within the data folder."""


class Piece(NamedTuple):
    """A stretch of a token stream, in which a delimiter comes before each document."""

    ids: Ids
    starts: NDArray[np.int64]
    """The positions in `ids` at which documents begin."""


@dataclass(frozen=True)
class Shard:
    """A file of tokens whose size agrees with its header or index. It holds no file open."""

    format: "ShardFormat"
    path: Path
    dtype: np.dtype[Any]
    tokens: int
    header_bytes: int = 0

    def ids(self) -> Tokens:
        """Map the tokens into memory, read-only."""
        if not self.tokens:  # An empty file cannot be mapped.
            return np.frombuffer(b"", self.dtype)
        return np.memmap(self.path, self.dtype, "r", self.header_bytes, (self.tokens,))

    def read(self, start: int, stop: int) -> Tokens:
        """Copy tokens `start` to `stop` out of the file."""
        offset = self.header_bytes + start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, stop - start, offset=offset)

    def blocks(self, size: int, on_header: Callable[[bytes], object] = len) -> Iterator[Tokens]:
        """Read `size` tokens at a time. Unlike a map, this keeps the process small."""
        with self.path.open("rb") as file:
            on_header(file.read(self.header_bytes))
            while data := file.read(size * self.dtype.itemsize):
                yield np.frombuffer(data, self.dtype, len(data) // self.dtype.itemsize)

    def bounds(self) -> Bounds | None:
        """Read and check the whole index of documents, if the format has one."""
        return self.format.bounds(self)


class ShardFormat(ABC):
    """Everything in which one trainer's files differ from another's.

    A shard is one or more files that share a stem, which is their path without a suffix.
    """

    name: str
    """The value of the setting `format`."""
    title: str
    """The name that people read."""
    suffixes: tuple[str, ...]
    """One for each file of a shard. The first file holds the tokens."""
    delimiter_first: bool
    """True if a start token comes before each document, and False if an end token follows it."""
    whole_documents: bool
    """Whether a shard must begin where a document does."""
    mixes_sources: bool = True
    """False if the trainer mixes a blend itself, and so needs each source in its own shards."""
    folder_per_split: bool = False
    """True if the trainer reads every shard in a folder, so that splits cannot share one."""
    companions: tuple[str, ...] = ()
    """The JSON files that describe a dataset or a phase. They are not listed in the manifest."""

    def stem(self, split: str, number: int, prefix: str = "", source: str = "") -> str:
        """Return a shard's stem, relative to the folder of its dataset, blend or phase."""
        return self._place(split, prefix, source, f"{number:06d}")

    def glob(self, split: str, prefix: str = "") -> str:
        """Return the pattern, relative to the same folder, of a split's files of tokens."""
        return self._place(split, prefix, "", "*") + self.suffixes[0]

    def _place(self, split: str, prefix: str, source: str, number: str) -> str:
        name = "_".join(filter(None, [prefix, split, source, number]))
        return f"{split}/{name}" if self.folder_per_split else name

    def files(self, stem: Path) -> list[Path]:
        """Return the paths of a shard's files."""
        return [stem.with_name(stem.name + suffix) for suffix in self.suffixes]

    def stem_of(self, path: Path) -> Path | None:
        """Return the stem of any file of a shard, or None if the suffix is not this format's."""
        for suffix in self.suffixes:
            if path.name.endswith(suffix) and path.name != suffix:
                return path.with_name(path.name.removesuffix(suffix))
        return None

    def owns(self, path: PurePath) -> bool:
        """Say whether a trainer could take this file of a dataset or blend for part of its data."""
        if not path.name.endswith(self.suffixes):
            return path.name in self.companions
        if self.folder_per_split:
            return path.parent.name in SPLITS
        return bool(re.match(rf"(.*_)?({'|'.join(SPLITS)}|bytes)_", path.name))

    def recognises(self, path: Path) -> bool:
        """Say whether this file, wherever it lies, belongs to a shard of this format."""
        return self.stem_of(path) is not None

    def delimiter(self, vocabulary: Vocabulary) -> int:
        """Return the id that parts documents, which is -1 if the tokenizer has none."""
        return vocabulary.bos_id if self.delimiter_first else vocabulary.eos_id

    @abstractmethod
    def write(self, paths: Sequence[Path], pieces: Iterable[Piece], vocabulary: Vocabulary) -> int:
        """Write one shard, given a path for each suffix, and return its token count."""

    @abstractmethod
    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        """Open a shard, given any of its files, and check its size.

        `vocab_size` saves reading the index of a format that does not state its type of token.
        """

    def bounds(self, shard: Shard) -> Bounds | None:
        """Read and check a shard's index of documents. Return None if the format has none."""
        return None

    def describe(self, shard: Shard) -> str:
        """Return the format and the type of token, for people to read."""
        return f"{self.title}, {shard.dtype.name}"

    def companion_files(self, weights: Weights) -> dict[str, Any]:
        """Return the content of each of `companions`, by name."""
        return {}

    def companion_stems(self, path: Path) -> list[Path]:
        """Read one of `companions`, and return the stems of the shards that it names."""
        return []


def write_whole_documents(
    path: Path, pieces: Iterable[Piece], vocabulary: Vocabulary, dtype: np.dtype[Any]
) -> Bounds:
    """Write bare tokens. The delimiter before each document becomes the previous one's end."""
    tokens, starts = 0, []
    with path.open("wb") as file:
        for piece in pieces:
            ids = piece.ids.astype(dtype)
            ids[piece.starts] = vocabulary.eos_id
            file.write(ids[0 if tokens else 1 :].data)
            starts.append(piece.starts + tokens)
            tokens += len(ids)
        file.write(np.array([vocabulary.eos_id], dtype).data)
    return np.concatenate([*starts, [tokens]]).astype("<i8")


def occurrences(ids: Tokens, token: object) -> int:
    """Count a token a block at a time, since a shard is large."""
    blocks = (ids[at : at + _BLOCK_TOKENS] for at in range(0, len(ids), _BLOCK_TOKENS))
    return sum(int(np.count_nonzero(block == token)) for block in blocks)
