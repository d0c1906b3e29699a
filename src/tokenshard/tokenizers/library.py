"""Encoding with the tokenizers library, for a tokenizer.json that the kernel cannot serve."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenshard import console, files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.ids import Ids
from tokenshard.tokenizers import delimiters
from tokenshard.tokenizers.base import META_SPACE, Encoded, Tokenizer
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json, steps
from tokenshard.tokenizers.bytelevel.tokenizer import library_errors
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS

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
            if hasattr(self._tokenizer, "compile"):  # Version 1.0.
                self._tokenizer = self._tokenizer.compile()
                self._options.update(encode_special_tokens=True, truncation=None, padding=None)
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
                self._tokens[index] = spelled or spell(text, prefix)
        self.bos_id, self.eos_id = delimiters.choose(
            path, delimiter, special, self._tokens, tokenizer_json.stated_delimiters(document)
        )
        if _drops_text(document):
            console.warn(
                f"{path}: it has no unknown token, so the tokenizers library drops the characters "
                "that its vocabulary lacks. They are not counted."
            )

    def _encode(self, batch: Batch) -> Encoded:
        documents = self.reference_encode(batch.texts())
        return Encoded.join(documents, self.placeholder, self.vocab_size)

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


def spell(token: str, subword_prefix: str | None = None) -> bytes:
    """Return the bytes of a token that is not in the byte-level alphabet."""
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.removeprefix(subword_prefix or "").replace(META_SPACE, " ").encode()
