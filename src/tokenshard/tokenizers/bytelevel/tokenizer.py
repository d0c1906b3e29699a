"""What the byte-level tokenizers share: decoding, and their libraries' errors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import PADDING, Batch
from tokenshard.errors import InputError
from tokenshard.ids import Ids, id_dtype
from tokenshard.tokenizers.base import Encoded, Tokenizer
from tokenshard.tokenizers.bytelevel.kernel import _decode


class ByteLevel(Tokenizer):
    def __init__(self, tokens: Sequence[bytes], special_tokens: Mapping[str, int]) -> None:
        self._tokens, self.special_tokens = tokens, special_tokens
        self.vocab_size = len(tokens)

    def token_bytes(self) -> list[bytes]:
        spelled = list(self._tokens)
        for index in self.special_tokens.values():
            spelled[index] = b""
        return spelled

    def decode(self, ids: Sequence[int] | Ids) -> str:
        """Decode `ids`. Special tokens are written out, and invalid UTF-8 becomes U+FFFD."""
        document = Encoded.join([self.checked_ids(ids).astype(np.uint32)], 0, self.vocab_size)
        return self.decode_batch(document).texts()[0]

    def decode_batch(self, encoded: Encoded) -> Batch:
        if encoded.ids.max(initial=0) >= self.vocab_size:
            self.checked_ids(encoded.ids)
        ids = np.ascontiguousarray(encoded.ids, id_dtype(self.vocab_size))
        text, offsets = _decode.spell(ids, encoded.offsets, *self._spellings)
        if _is_utf8(text, offsets):
            return Batch(text, offsets)
        documents = (text.data[start:stop] for start, stop in pairwise(offsets.tolist()))
        return Batch.from_texts(str(document, "utf-8", "replace") for document in documents)

    @cached_property
    def _spellings(self) -> tuple[bytes, NDArray[np.int64]]:
        spelled = list(self._tokens)
        for text, index in self.special_tokens.items():
            spelled[index] = text.encode(errors="replace")
        offsets = np.cumsum([0, *map(len, spelled)], dtype=np.int64)
        return b"".join([*spelled, bytes(PADDING)]), offsets


def _is_utf8(text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> bool:
    """Return whether the text is valid, and no document starts inside a character."""
    try:
        str(text.data[: offsets[-1]], "utf-8")
    except UnicodeDecodeError:
        return False
    return not np.any(text[offsets[offsets < offsets[-1]]] & 0xC0 == 0x80)


@contextmanager
def library_errors(origin: object, library: str) -> Iterator[None]:
    """Turn a failure of `library` in the block into an InputError.

    These libraries raise a plain Exception or, on a panic, a direct subclass of BaseException.
    """
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise InputError(
            f"{origin}: the {library} library failed on this tokenizer ({error}).\n"
            "If the file is damaged, fetch or train it again."
        ) from error
