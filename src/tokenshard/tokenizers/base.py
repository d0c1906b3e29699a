"""The interface that every tokenizer has, and those of its origin and its text transform."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, overload

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.ids import Ids, id_dtype
from tokenshard.parallel import available_cores, ordered_map
from tokenshard.tokenizers.options import Options

META_SPACE = "▁"
"""What SentencePiece, and the models converted from it, write for a space."""
_BATCH_CHARACTERS = 2**18
"""About how much text one thread takes at a time."""
_SLAB_IDS = 2**23


class UnsupportedError(Exception):
    """The kernel cannot give the library's ids for this model. The message says why."""


class NoPatternError(InputError):
    """A model's files do not say how to split text."""


@dataclass(frozen=True)
class Encoded:
    """Document i is `ids[offsets[i] : offsets[i + 1]]`: the delimiter, then its tokens."""

    ids: Ids
    offsets: NDArray[np.int64]
    dropped_bytes: int = 0
    """Bytes of text for which the vocabulary has no token."""

    @classmethod
    def join(
        cls, documents: Sequence[Sequence[int] | Ids], delimiter: int, vocab_size: int
    ) -> "Encoded":
        """Join the ids of separate documents into one array, with `delimiter` before each."""
        offsets = np.cumsum([0, *(len(ids) + 1 for ids in documents)], dtype=np.int64)
        joined = np.full(offsets[-1], delimiter, id_dtype(vocab_size))
        for start, ids in zip(offsets.tolist(), documents, strict=False):
            joined[start + 1 : start + 1 + len(ids)] = ids
        return cls(joined, offsets)


class Transform(ABC):
    """A change to text that `undo` reverses exactly.

    It must treat each line on its own, because training may cut a long text at a line's end.
    """

    name: ClassVar[str]
    markers: ClassVar[tuple[str, ...]]
    """The characters that it adds. A SentencePiece model reserves an id for each."""

    @abstractmethod
    def apply(self, batch: Batch) -> Batch:
        """Transform every document. Many threads may call this at once."""

    @abstractmethod
    def reference_apply(self, text: str) -> str:
        """Transform one text in plain Python. This defines what `apply` must give."""

    @abstractmethod
    def undo(self, text: str) -> str:
        """Restore the original text. Any text is accepted, since a model may generate any."""

    @abstractmethod
    def original_places(self, text: bytes, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Convert byte offsets in a transformed text to byte offsets in its original."""


@dataclass(frozen=True, repr=False)
class Origin(ABC):
    """All that is needed to load a tokenizer again, after its files have changed or gone."""

    model: str
    """A built-in name, or the name of the first of `contents`."""
    contents: tuple[tuple[str, bytes], ...]
    options: Options

    @contextmanager
    def unpacked(self) -> Iterator[Path | str]:
        with TemporaryDirectory() as folder:
            for name, data in self.contents:
                Path(folder, name).write_bytes(data)
            yield Path(folder, self.model) if self.contents else self.model

    @abstractmethod
    def load(self) -> "Tokenizer": ...

    @abstractmethod
    def save(self, tokenizer: "Tokenizer", folder: str | os.PathLike[str]) -> None: ...


class Tokenizer(ABC):
    """Converts text to ids and back. docs/tokenizers.md lists the members that are public."""

    kind: str
    """The manifest's name for this family of tokenizers."""
    vocab_size: int
    bos_id: int
    """The delimiter, put before each document in llm.c shards; -1 if the model names none."""
    eos_id: int
    """The end token, put after each document in Megatron files; -1 if the model names none."""
    special_tokens: Mapping[str, int] = {}
    """The ids that no text encodes to, by name."""
    origin: Origin
    """What it was loaded from. `loading` sets this."""
    library_reason: str | None = None
    """Why the reference library encodes this model, where the kernel cannot."""
    reserved_symbols: frozenset[str] = frozenset()
    """The user-defined symbols of a SentencePiece model."""
    confuses_meta_space = False
    """Whether a ▁ and a space give the same ids, as they do in most SentencePiece models."""
    transform: Transform | None = None
    """What is done to text before the model sees it."""

    @property
    def plain(self) -> "Tokenizer":
        """This tokenizer without its transform."""
        return self

    @property
    def placeholder(self) -> int:
        """The id that `Encoded` has before each document: `bos_id`, or 0 if there is none."""
        return max(self.bos_id, 0)

    @abstractmethod
    def _encode(self, batch: Batch) -> Encoded:
        """Encode to ids of `id_dtype(vocab_size)`. Many threads may call this at once."""

    @abstractmethod
    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the reference library's ids, with no delimiters."""

    @abstractmethod
    def token_bytes(self) -> list[bytes]:
        """Return the bytes that each id spells; a special token spells none."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | Ids) -> str:
        """Return the text that `ids` spell."""

    def encode(self, text: str) -> Ids:
        """Return the ids of `text`, with no delimiter."""
        if not isinstance(text, str):
            raise InputError(
                f"Cannot encode a value of type {type(text).__name__}.\n"
                "Give one str, or give several to encode_batch."
            )
        return self._encode(Batch.from_texts([text])).ids[1:]

    @overload
    def encode_batch(self, texts: Batch) -> Encoded: ...

    @overload
    def encode_batch(self, texts: Iterable[str], threads: int | None = None) -> list[Ids]: ...

    def encode_batch(
        self, texts: Batch | Iterable[str], threads: int | None = None
    ) -> Encoded | list[Ids]:
        """Return the ids of each text, with no delimiters. By default this uses every core.

        The pipeline passes a `Batch`, which is encoded on the calling thread into one array.
        """
        if isinstance(texts, Batch):
            return self._encode(texts)
        batches = map(Batch.from_texts, in_groups(texts))
        return _by_document(ordered_map(self._encode, batches, threads or available_cores()))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load_tokenizer` loads, and transformers too where it can."""
        self.origin.save(self, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the contents of its files, since the kernel's tables are built from them."""
        return type(self.origin).load, (self.origin,)

    def decode_batch(self, encoded: Encoded) -> Batch:
        """Return the text of each document, without its delimiter."""
        bounds = pairwise(encoded.offsets.tolist())
        return Batch.from_texts(
            self.decode(encoded.ids[start + 1 : stop]) for start, stop in bounds
        )

    def checked_ids(self, ids: Sequence[int] | Ids) -> NDArray[np.int64]:
        """Return `ids` as an array, or raise if any is not an id in the vocabulary."""
        array = np.asarray(ids)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError("Cannot decode this value.\nGive a flat sequence of integer ids.")
        if (outside := array[(array < 0) | (array >= self.vocab_size)]).size:
            raise InputError(
                f"Id {outside[0]} is outside this vocabulary of {self.vocab_size:,}.\n"
                "Decode with the tokenizer that made the ids."
            )
        return array.astype(np.int64)


def _by_document(batches: Iterable[Encoded]) -> list[Ids]:
    """Return each document's ids, as views of a few arrays of growing size.

    NumPy puts large arrays on huge pages, so the copy costs less than the page faults it saves.
    """
    documents: list[Ids] = []
    room: Ids = np.empty(0, np.uint16)
    total = 0
    for encoded in batches:
        count = len(encoded.ids)
        if count > len(room):
            room = np.empty(count + min(8 * total, _SLAB_IDS), encoded.ids.dtype)
        room[:count] = encoded.ids
        documents += [room[start + 1 : stop] for start, stop in pairwise(encoded.offsets.tolist())]
        room, total = room[count:], total + count
    return documents


def in_groups(texts: Iterable[str]) -> Iterator[list[str]]:
    """Group a caller's texts into batches, and refuse anything that is not a string."""
    if isinstance(texts, str | bytes):
        raise InputError("Expected several texts, but got one.\nPut it in a list.")
    group: list[str] = []
    characters = 0
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(
                f"Text {number} is of type {type(text).__name__}, not str.\n"
                "Give strings only, such as each row's text column."
            )
        group.append(text)
        characters += len(text) + 1
        if characters >= _BATCH_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group
