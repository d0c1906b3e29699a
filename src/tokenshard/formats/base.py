"""The interface that every shard format has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError
from tokenshard.formats import origins as origins_file
from tokenshard.formats.origins import Origin, Origins
from tokenshard.ids import Ids, id_dtype

Tokens = NDArray[np.integer[Any]]
"""Token ids as a file stores them. Megatron's 32-bit ids are signed."""
Bounds = NDArray[np.int64]
"""The position at which each document of a shard begins, and then the shard's token count."""
Weights = Mapping[str, Sequence[tuple[float, Path]]]
"""For each of "train", "valid" and "test" that exists, the weight and the stem of each shard."""

SPLITS = ("train", "val", "test")
REBUILD = "Delete it, and build or download it again."
_BLOCK_TOKENS = 2**22


class VocabularyFacts(NamedTuple):
    """What a format must know of the tokenizer."""

    size: int
    bos_id: int
    eos_id: int
    name: str = ""
    """The tokenizer's Hub id if it has one, and else its folder within the data folder."""
    add_bos: bool | None = None
    add_eos: bool | None = None
    """Whether each document gets a start token, and an end token. None leaves it to the format."""


class Delimiters(NamedTuple):
    """The ids that are written before and after each document; None where nothing is."""

    start: int | None
    end: int | None


class Piece(NamedTuple):
    """A stretch of a token stream.

    With a format's default delimiters, each document in `ids` is preceded by one delimiter, even if
    the format writes it after the document. With any other delimiters, `ids` holds the documents
    exactly as they will be written.
    """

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
        """Yield `size` tokens at a time. Unlike a memory map, this keeps resident memory low."""
        with self.path.open("rb") as file:
            on_header(file.read(self.header_bytes))
            while data := file.read(size * self.dtype.itemsize):
                yield np.frombuffer(data, self.dtype, len(data) // self.dtype.itemsize)

    def bounds(self) -> Bounds | None:
        """Read and check the whole index of documents, if the format has one."""
        return self.format.bounds(self)

    @property
    def origins_path(self) -> Path:
        return self.format.origins_path(self.format.stem_of(self.path) or self.path)

    def origin(self, offset: int) -> Origin:
        """Return the origin of the token at `offset`. Its `stop` is clipped to this shard."""
        if not self.origins_path.exists():
            raise self.no_origins()
        return origins_file.find(self.origins_path, self.tokens, offset)

    def recorded_bounds(self) -> Bounds:
        """Return the document bounds from the index or, if there is none, from the origins file.

        In the origins, the first bound is negative if its document began in an earlier shard.
        """
        if (bounds := self.bounds()) is not None:
            return bounds
        if not self.origins_path.exists():
            raise self.no_origins()
        return np.append(origins_file.read_starts(self.origins_path, self.tokens), self.tokens)

    def no_origins(self) -> InputError:
        return InputError(
            f"{self.path}: no origins were recorded for this shard. parameter-golf's export, "
            "`tokenshard encode` and earlier releases record none.\n"
            "Run the build on its documents, which adds them and leaves the shards as they are."
        )


class ShardFormat(ABC):
    """The interface for everything that differs between trainers' file formats.

    A shard is one or more files that share a stem, which is their path without a suffix.
    """

    name: str
    """The value of the setting `format`."""
    title: str
    """The format's name in messages and reports."""
    summary: str
    """The description of the files in a dataset card, in Markdown."""
    suffixes: tuple[str, ...]
    """The suffix of each file of a shard. The first file holds the tokens."""
    delimiter_first: bool
    """True if by default a start token precedes each document, False if an end token follows it."""
    whole_documents: bool
    """Whether a shard must begin where a document does."""
    mixes_sources: bool = True
    """False if the trainer mixes a blend itself, and so needs each source in its own shards."""
    scores_by_file: bool = False
    """True if the trainer labels validation by file, so that each source needs its own."""
    folder_per_split: bool = False
    """True if the trainer reads every shard in a folder, so that splits cannot share one."""
    states_origins: bool = False
    """True if a shard's own files name the origins of its documents, so that `write` needs them."""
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

    def origins_path(self, stem: Path) -> Path:
        """Return where a shard's origins are kept: in a folder that no trainer reads."""
        folder = stem.parent
        if self.folder_per_split:
            folder = folder.parent if folder.name in SPLITS else folder / ".."
        return folder / origins_file.FOLDER / (stem.name + origins_file.SUFFIX)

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

    def delimiters(self, vocabulary: VocabularyFacts) -> Delimiters:
        """Return what is written around each document. An id is -1 if the tokenizer has none."""
        add_bos = self.delimiter_first if vocabulary.add_bos is None else vocabulary.add_bos
        add_eos = not self.delimiter_first if vocabulary.add_eos is None else vocabulary.add_eos
        return Delimiters(
            vocabulary.bos_id if add_bos else None, vocabulary.eos_id if add_eos else None
        )

    def is_default(self, vocabulary: VocabularyFacts) -> bool:
        """Say whether `add_bos` and `add_eos` ask for what the format does anyway."""
        unset = vocabulary._replace(add_bos=None, add_eos=None)
        return self.delimiters(vocabulary) == self.delimiters(unset)

    def stated(self, vocabulary: VocabularyFacts, names: Sequence[tuple[str, str]]) -> object:
        """Return the names that a shard's files store in addition to tokens, or None if none.

        `names` has the source and the name of each file from which the shard's documents come.
        """
        return names if self.states_origins else None

    @abstractmethod
    def write(
        self,
        files: Sequence[BinaryIO],
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        origins: Origins | None = None,
    ) -> None:
        """Write a shard of so many tokens, given a file for each suffix.

        It must not seek. It may change the pieces' ids.
        """

    @abstractmethod
    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        """Open a shard, given any of its files, and check its size.

        If a format does not store its token dtype, passing `vocab_size` avoids reading the index to
        work it out.
        """

    def tokens_in(self, size: int, vocab_size: int) -> int:
        """Return the token count of a shard whose first file has `size` bytes."""
        return size // id_dtype(vocab_size).itemsize

    def tokenizer_name(self, shard: Shard) -> str | None:
        """Return the name by which the trainer will load the tokenizer, if a shard states one."""
        return None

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

    def warnings(self, tokens: Mapping[Path, int]) -> list[str]:
        """Return warnings about shards the trainer may reject, given one split's token counts."""
        return []

    def _files_beside(self, path: Path) -> list[Path]:
        """Return all the files of a shard, given any one of them. Raise if any is missing."""
        files = self.files(self.stem_of(path) or path)
        path.stat()
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(
                f"{path}: a shard in the format {self.name} needs {missing[0].name} beside it.\n"
                "Copy that file too, or build or download the shard again."
            )
        return files

    def _write_documents(
        self,
        file: BinaryIO,
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        dtype: np.dtype[Any],
    ) -> Bounds:
        """Write whole documents as tokens with no header, and return their bounds.

        Documents with no tokens are left out of the bounds. A document that a token cap has
        truncated still gets its end token, unless only its start token fits.
        """
        shifted, (start, end) = self.is_default(vocabulary), self.delimiters(vocabulary)
        at, starts, last = 0, [], np.zeros(0, dtype)
        for piece in pieces:
            is_as_wide = piece.ids.itemsize == dtype.itemsize
            ids = piece.ids.view(dtype) if is_as_wide else piece.ids.astype(dtype)
            # Each document's leading delimiter becomes the previous one's end token.
            if shifted:
                ids[piece.starts] = end
            starts.append(piece.starts + at)
            ids, at = ids[int(shifted and not at) :], at + len(ids)
            if at == tokens and len(ids) and not shifted:
                ids, last = ids[:-1], ids[-1:]
            file.write(ids.data)
        bounds = np.concatenate([*starts, [tokens]]).astype("<i8")
        bounds = bounds[np.diff(bounds, prepend=-1) > 0]
        if end is not None and (start is None or bounds[-2] < tokens - 1):
            last = np.array([end], dtype)
        file.write(last.data)
        return bounds


def occurrences(ids: Tokens, token: object) -> int:
    """Count a token a block at a time, since a shard is large."""
    blocks = (ids[at : at + _BLOCK_TOKENS] for at in range(0, len(ids), _BLOCK_TOKENS))
    return sum(int(np.count_nonzero(block == token)) for block in blocks)
