"""Any tokenizer.json: in the kernel if it is an ordinary BPE, or else in the tokenizers library."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenshard import console, files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import delimiters, folders
from tokenshard.tokenizers.base import META_SPACE, Encoded, Ids, Tokenizer, UnsupportedError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.kernel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.model_files import byte_fallback, tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json, steps
from tokenshard.tokenizers.bytelevel.tokenizer import ByteLevel, library_errors
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, Vocabulary

_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")


class Library:
    """Wraps tokenizers 0.23 or 1.0, with no added specials, truncation, padding or dropout."""

    def __init__(self, path: Path, why: str, text: str) -> None:
        """Load the tokenizer whose file holds `text`. `path` and `why` go in errors."""
        try:
            import tokenizers
        except ImportError as error:
            raise InputError(
                f"{path}: {why}, which needs the tokenizers library.\n"
                "Install it: pip install 'tokenshard[tokenizers]'."
            ) from error
        self._path = path
        self._options: dict[str, bool | None] = {"add_special_tokens": False}
        # Rewriting the text could change how a Unigram's scores round.
        if (document := json.loads(text))["model"].get("dropout"):
            text = json.dumps(document | {"model": document["model"] | {"dropout": None}})
        with library_errors(path, "tokenizers"):
            self._tokenizer: Any = tokenizers.Tokenizer.from_str(text)
            if hasattr(self._tokenizer, "compile"):
                self._tokenizer = self._tokenizer.compile()
                self._options |= {
                    "encode_special_tokens": True,
                    "truncation": None,
                    "padding": None,
                }
            else:
                self._tokenizer.encode_special_tokens = True
                self._tokenizer.no_truncation()
                self._tokenizer.no_padding()

    def ids(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab(with_added_tokens=True))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encode = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)
        with library_errors(self._path, "tokenizers"):
            return [list(encoding.ids) for encoding in encode(list(texts), **self._options)]

    def decode(self, ids: list[int]) -> str:
        with library_errors(self._path, "tokenizers"):
            return str(self._tokenizer.decode(ids, skip_special_tokens=False))


class KernelTokenizer(ByteLevel):
    kind = "bytelevel_bpe"

    def __init__(
        self, path: Path, document: Json, vocabulary: Vocabulary, delimiter: str | None
    ) -> None:
        tokens = self._spell(vocabulary)
        super().__init__(tokens, vocabulary.special_tokens)
        self.vocabulary, self._path = vocabulary, path
        self.bos_id, self.eos_id = delimiters.choose(
            path, delimiter, vocabulary.special_tokens, tokens, _stated_delimiters(document)
        )
        self._encoder = Encoder(vocabulary)
        self.library_reason = self._encoder.slow_reason

    @staticmethod
    def _spell(vocabulary: Vocabulary) -> list[bytes]:
        tokens = list(vocabulary.tokens)
        for text, added in vocabulary.added_tokens.items():
            tokens[added.id] = text.encode()
        return tokens

    def _encode(self, batch: Batch) -> Encoded:
        return self._encoder.encode(batch, max(self.bos_id, 0))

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
            tokens[added.id] = _spell(text, None)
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


class LibraryTokenizer(Tokenizer):
    def __init__(self, path: Path, document: Json, reason: str, delimiter: str | None) -> None:
        self.library_reason = reason
        self.kind = f"tokenizers_{tokenizer_json.model_type(document).lower()}"
        _check_prefix(document["model"])
        self._library = Library(path, reason, files.read_text(path))
        ids = self._library.ids()
        self.vocab_size = max(ids.values(), default=0) + 1
        if self.vocab_size > MAX_IDS:
            raise ValueError(f"ids must be below {MAX_IDS:,}")
        added = document.get("added_tokens") or []
        special = {t["content"]: ids[t["content"]] for t in added if t["special"] and t["content"]}
        self.special_tokens = special
        self._path, self._matched = path, _matched_specials(document, special)
        self._tokens = [b""] * self.vocab_size
        is_byte_level = any(
            step["type"] == "ByteLevel" for step in steps(document.get("decoder"), "decoders")
        )
        prefix = document["model"].get("continuing_subword_prefix")
        for text, index in ids.items():
            if text not in special:
                spelled = alphabet.unspell(text) if is_byte_level else b""
                self._tokens[index] = spelled or _spell(text, prefix)
        self.bos_id, self.eos_id = delimiters.choose(
            path, delimiter, special, self._tokens, _stated_delimiters(document)
        )
        if _drops_text(document):
            console.warn(
                f"{path}: it has no unknown token, so the tokenizers library drops the characters "
                "that its vocabulary lacks. They are not counted."
            )

    def _encode(self, batch: Batch) -> Encoded:
        documents = self.reference_encode(batch.texts())
        return Encoded.join(documents, max(self.bos_id, 0), self.vocab_size)

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the library's ids, encoding again any text in which it matched a special token."""
        documents = self._library.encode(texts)
        for number, ids in enumerate(documents):
            if self._matched and not self._matched.keys().isdisjoint(ids):
                [documents[number]] = self._without_specials.encode([texts[number]])
        return documents

    @cached_property
    def _without_specials(self) -> Library:
        """A copy of the tokenizer whose special tokens keep their ids but cannot match text.

        Each is renamed to a string that is marked with Unicode noncharacters.
        """
        document = json.loads(self.origin.contents[0][1])
        hidden = {text: f"\ufdd0{index}\uffff" for index, text in self._matched.items()}
        model = document["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {hidden.get(text, text): n for text, n in model["vocab"].items()}
        else:
            model["vocab"] = [[hidden.get(text, text), score] for text, score in model["vocab"]]
        for token in document["added_tokens"]:
            token["content"] = hidden.get(token["content"], token["content"])
        text = json.dumps(document | {"post_processor": None})
        return Library(self._path, str(self.library_reason), text)

    def token_bytes(self) -> list[bytes]:
        return list(self._tokens)

    def decode(self, ids: Sequence[int] | Ids) -> str:
        return self._library.decode(self.checked_ids(ids).tolist())


def _check_prefix(model: Json) -> None:
    """Raise if the right side of a merge lacks the model's `continuing_subword_prefix`.

    The library cuts the prefix off unchecked, and aborts the process if that splits a character.
    """
    if prefix := model.get("continuing_subword_prefix"):
        for merge in model.get("merges") or ():
            right = merge.partition(" ")[2] if isinstance(merge, str) else merge[1]
            if not right.startswith(prefix):
                raise ValueError(f"the merge {merge!r} lacks the continuing_subword_prefix")


def _matched_specials(document: Json, special: dict[str, int]) -> dict[int, str]:
    """Return the special tokens, by id, that the model may match in text, as a Unigram does.

    Two kinds are left out because they cannot be renamed: the unknown token, which the model must
    still produce, and a BPE model's tokens, to which its merges refer by name.
    """
    model = document["model"]
    if tokenizer_json.model_type(document) == "BPE":
        return {}
    unknown = model.get("unk_id"), special.get(model.get("unk_token"))
    return {index: text for text, index in special.items() if index not in unknown}


def _drops_text(document: Json) -> bool:
    """Return whether a BPE model has neither a token nor a stand-in for some text."""
    model = document["model"]
    if tokenizer_json.model_type(document) != "BPE" or model.get("unk_token") is not None:
        return False
    if model.get("byte_fallback"):
        return any(f"<0x{byte:02X}>" not in model["vocab"] for byte in alphabet.UTF8_BYTES)
    stages = (
        *steps(document.get("normalizer"), "normalizers"),
        *steps(document.get("pre_tokenizer"), "pretokenizers"),
    )
    if all(step["type"] != "ByteLevel" for step in stages):
        return True
    return any(byte not in model["vocab"] for byte in alphabet.spell(alphabet.UTF8_BYTES))


def _spell(token: str, subword_prefix: str | None) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.removeprefix(subword_prefix or "").replace(META_SPACE, " ").encode()


def _stated_delimiters(document: Json) -> tuple[str | None, str | None]:
    """Return the special tokens that the post-processor would put before and after a text."""
    for step in steps(document.get("post_processor"), "processors"):
        if "cls" in step:
            return step["cls"][0], step["sep"][0]
        if template := step.get("single"):
            first, last = (template[end].get("SpecialToken", {}).get("id") for end in (0, -1))
            return first, last
    return None, None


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
    try:
        try:
            if byte_fallback.applies(document):
                vocabulary = byte_fallback.parse(document)
                return ByteFallbackTokenizer(path, document, vocabulary, delimiter)
            return KernelTokenizer(path, document, tokenizer_json.parse(document, path), delimiter)
        except UnsupportedError as reason:
            return LibraryTokenizer(path, files.read_json(path), str(reason), delimiter)
    except tokenizer_json.MALFORMED as error:
        raise tokenizer_json.damaged(path, error) from error
