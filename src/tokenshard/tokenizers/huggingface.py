"""Any tokenizer.json: in the kernel if it is an ordinary BPE, or else in the tokenizers library."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from tokenshard import console, files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import delimiters, folders
from tokenshard.tokenizers.base import Encoded, UnsupportedError
from tokenshard.tokenizers.bytelevel.kernel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.model_files import byte_fallback, tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json
from tokenshard.tokenizers.bytelevel.tokenizer import ByteLevel
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.library import Library, LibraryTokenizer, spell


class KernelTokenizer(ByteLevel):
    kind = "bytelevel_bpe"

    def __init__(
        self, path: Path, document: Json, vocabulary: Vocabulary, delimiter: str | None
    ) -> None:
        tokens = self._spell(vocabulary)
        super().__init__(tokens, vocabulary.special_tokens)
        self.vocabulary, self._path = vocabulary, path
        special, stated = vocabulary.special_tokens, tokenizer_json.stated_delimiters(document)
        self.bos_id, self.eos_id = delimiters.choose(path, delimiter, special, tokens, stated)
        self._encoder = Encoder(vocabulary)
        self.library_reason = self._encoder.slow_reason

    @staticmethod
    def _spell(vocabulary: Vocabulary) -> list[bytes]:
        tokens = list(vocabulary.tokens)
        for text, added in vocabulary.added_tokens.items():
            tokens[added.id] = text.encode()
        return tokens

    def _encode(self, batch: Batch) -> Encoded:
        return self._encoder.encode(batch, self.placeholder)

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._library.encode(texts)

    @cached_property
    def _library(self) -> Library:
        text = self.origin.contents[0][1].decode("utf-8-sig")  # The file itself may be gone.
        return Library(self._path, "this is a check against the reference", text)


class ByteFallbackTokenizer(KernelTokenizer):
    kind = "tokenizers_bpe"

    @staticmethod
    def _spell(vocabulary: Vocabulary) -> list[bytes]:
        assert vocabulary.metaspace
        tokens = list(vocabulary.tokens)
        for text, added in vocabulary.added_tokens.items():
            tokens[added.id] = spell(text)
        for byte, index in vocabulary.metaspace.byte_ids.items():
            tokens[index] = bytes([byte])
        return tokens

    def decode_batch(self, encoded: Encoded) -> Batch:
        """Decode each document, and remove the leading space if the model adds one."""
        batch, metaspace = super().decode_batch(encoded), self.vocabulary.metaspace
        if not (self.vocabulary.prefix_space or (metaspace and metaspace.prepend)):
            return batch
        starts = batch.offsets[:-1][np.diff(batch.offsets) > 0]
        spaces = starts[batch.text[starts] == ord(" ")]
        offsets = batch.offsets - np.searchsorted(spaces, batch.offsets)
        return Batch(np.delete(batch.text, spaces), offsets)


def with_added_tokens(model: Path, listed: list[folders.ListedToken]) -> bytes | None:
    """Return the file with those of `listed` that it lacks, numbered as the library would."""
    try:
        # Raw parts keep their spelling, on which the rounding of a Unigram's scores depends.
        parts = msgspec.json.decode(files.read_text(model), type=dict[str, msgspec.Raw])
        added = msgspec.json.decode(parts.get("added_tokens", b"[]")) or []
        known = {token["content"]: token["id"] for token in added}
        if not (lacking := {t.content: t for t in listed if t.content not in known}):
            return None
        vocab = msgspec.json.decode(parts["model"])["vocab"]
        ids = vocab if isinstance(vocab, dict) else {row[0]: n for n, row in enumerate(vocab)}
        unused = count(max([len(vocab) - 1, *known.values()]) + 1)
    except tokenizer_json.MALFORMED:
        return None  # Loading it names the fault.
    for text, token in lacking.items():
        added.append(msgspec.structs.replace(token, id=ids[text] if text in ids else next(unused)))
    return msgspec.json.encode(parts | {"added_tokens": added})


def load(source: Path | str, delimiter: str | None) -> KernelTokenizer | LibraryTokenizer:
    path = Path(source)
    document = tokenizer_json.read_document(path)
    if not isinstance(document.get("model"), dict):
        raise InputError(f"{path}: this JSON file holds no tokenizer.\nGive a tokenizer.json.")
    if document["model"].get("dropout"):
        console.say(f"{path}: its dropout is ignored, so that the ids are the same every time.")
    with tokenizer_json.reading(path):
        try:
            if byte_fallback.applies(document):
                vocabulary = byte_fallback.parse(document)
                return ByteFallbackTokenizer(path, document, vocabulary, delimiter)
            return KernelTokenizer(path, document, tokenizer_json.parse(document, path), delimiter)
        except UnsupportedError as reason:
            return LibraryTokenizer(path, files.read_json(path), str(reason), delimiter)
