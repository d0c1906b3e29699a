"""tiktoken's tokenizers: the built-in names, and rank files.

A rank file holds no pattern and no special tokens. The widely used ones are known by their hash;
any other is exported, with the user's settings, as a bundle that holds them all.
"""

import codecs
import hashlib
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tokenshard import console, files
from tokenshard.advice import remedies
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import delimiters
from tokenshard.tokenizers.base import Encoded, NoPatternError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.kernel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.model_files import rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.known_ranks import END_OF_TEXT, KNOWN
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc, patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import gapless_scanner
from tokenshard.tokenizers.bytelevel.tokenizer import ByteLevel, library_errors
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.families import locate

if TYPE_CHECKING:
    import tiktoken

_BUNDLE_VERSIONS = (1, 2)
_ENCODINGS = {"gpt2": "gpt2", "cl100k": "cl100k_base", "o200k": "o200k_base"}
"""tiktoken's names for the vocabularies that it downloads."""
_GPT2_ON_THE_HUB = "hf://openai-community/gpt2/tokenizer.json"
_PATIENCE = 60
"""Seconds to wait for tiktoken's download, which has no time limit of its own."""


class Ranked(ByteLevel):
    kind = "bytelevel_bpe"

    def __init__(self, vocabulary: Vocabulary, delimiter: str | None, origin: object) -> None:
        super().__init__(vocabulary.tokens, vocabulary.special_tokens)
        self.vocabulary, self._origin = vocabulary, origin
        self.bos_id, self.eos_id = delimiters.choose(
            origin, delimiter, vocabulary.special_tokens, vocabulary.tokens
        )
        self._pattern = str(vocabulary.splits[0])
        if not alphabet.covers_utf8(set(vocabulary.tokens)):
            self.library_reason = (
                "some bytes have no rank, so text that needs them cannot be encoded"
            )
        elif not gapless_scanner(self._pattern, "tiktoken"):
            self.library_reason = (
                "its pattern leaves text unmatched, or the kernel has no scanner for it"
            )
        else:
            self._encoder = Encoder(vocabulary)
            return
        self._lengths = np.array(list(map(len, vocabulary.tokens)))
        self.reference_encode([""])  # An invalid pattern fails now.

    def _encode(self, batch: Batch) -> Encoded:
        delimiter = self.placeholder
        if not self.library_reason:
            return self._encoder.encode(batch, delimiter)
        if self.vocabulary.nfc:  # Normalize first, so that only what tiktoken drops is counted.
            batch = nfc.normalize(batch, "tiktoken")
        encoded = Encoded.join(self.reference_encode(batch.texts()), delimiter, self.vocab_size)
        # tiktoken leaves out whatever its pattern does not match.
        kept = self._lengths[encoded.ids].sum() - len(batch) * self._lengths[delimiter]
        return replace(encoded, dropped_bytes=batch.text_bytes - int(kept))

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self.vocabulary.nfc:
            texts = nfc.normalize(Batch.from_texts(texts), "tiktoken").texts()
        with library_errors(self._origin, "tiktoken"):
            return list(map(self._library.encode_ordinary, texts))

    @cached_property
    def _library(self) -> "tiktoken.Encoding":
        import tiktoken

        ranks = rank_file.ranks_of(self.vocabulary)
        return tiktoken.Encoding(
            "", pat_str=self._pattern, mergeable_ranks=ranks, special_tokens={}
        )


def load(source: Path | str, delimiter: str | None) -> Ranked:
    return Ranked(_vocabulary(_contents(source), source), delimiter, source)


def export(
    source: Path | str,
    folder: Path,
    pattern: str | None = None,
    special_tokens: Sequence[str] = (END_OF_TEXT,),
    normalizer: str | None = None,
) -> list[Path]:
    """Write the rank file to `folder`, as a bundle if a pattern or normalizer is given.

    `pattern` may be a built-in name. The special tokens take the ids after the last rank.
    """
    data = _contents(source)
    path = folder / (source.name if isinstance(source, Path) else f"{source}.tiktoken")
    if pattern is None and tuple(special_tokens) != (END_OF_TEXT,):
        raise InputError(
            f"{source}: special_tokens go with a pattern.\nSet `pattern` too, or remove them."
        )
    if pattern is None and normalizer is None:
        _vocabulary(data, source)
        return [files.write_bytes(path, data)]
    if not re.match(rank_file.SIGNATURE, data.removeprefix(codecs.BOM_UTF8)):
        key, what = ("pattern", "pattern") if pattern else ("normalizer", "way to normalize")
        raise InputError(f"{source}: this model has its own {what}.\nRemove `{key}`.")
    pattern = pattern and patterns.spelled_out(pattern, "tiktoken")
    Ranked(_with_settings(data, source, pattern, special_tokens, normalizer), None, source)
    bundle = {"tiktoken_bundle": 1, "pattern": pattern, "special_tokens": list(special_tokens)}
    if normalizer:  # A reader of the first version would overlook it.
        bundle |= {"tiktoken_bundle": 2, "normalizer": normalizer}
    path = path.with_name(f"{path.name}.json")
    files.write_json(path, bundle | {"ranks": data.decode("utf-8-sig")})
    return [path]


def _vocabulary(data: bytes, source: Path | str) -> Vocabulary:
    if isinstance(source, Path) and b"{" in data[:64]:
        return _read_bundle(source)
    return _recognised(data, source)


def _recognised(data: bytes, source: Path | str) -> Vocabulary:
    tokens = rank_file.parse(data, source)
    by_hash = {each.sha256: each for each in KNOWN.values()}
    if (digest := hashlib.sha256(data).hexdigest()) not in by_hash:
        # An editor may have changed the line ends, or added a byte-order mark.
        lines = filter(None, data.removeprefix(codecs.BOM_UTF8).splitlines())
        digest = hashlib.sha256(b"\n".join(lines) + b"\n").hexdigest()
    if known := by_hash.get(digest):
        vocabulary = rank_file.vocabulary_of(tokens, known.pattern, known.special_tokens)
        return replace(vocabulary, nfc=known.nfc)
    raise NoPatternError(
        f"{source}: a rank file holds no pattern, and this is not one of OpenAI's, Llama's or "
        "Qwen's, whose patterns are known.\n"
        + remedies("give its tokenizer.json instead", "set `<pattern>` (and `special_tokens`)")
    )


def _read_bundle(path: Path) -> Vocabulary:
    bundle = files.read_json(path)
    with tokenizer_json.reading(path):
        if bundle["tiktoken_bundle"] not in _BUNDLE_VERSIONS:
            raise InputError(f"{path}: a later version wrote this file.\nUpgrade tokenshard.")
        pattern = None if bundle["pattern"] is None else bundle["pattern"].encode().decode()
        special = [text.encode().decode() for text in bundle["special_tokens"]]
        if (normalizer := bundle.get("normalizer")) not in (None, "nfc"):
            raise ValueError(f"no normalizer is called {normalizer!r}")
        return _with_settings(bundle["ranks"].encode(), path, pattern, special, normalizer)


def _with_settings(
    data: bytes,
    source: Path | str,
    pattern: str | None,
    special: Sequence[str],
    normalizer: str | None,
) -> Vocabulary:
    if pattern is None:
        vocabulary = _recognised(data, source)
    else:
        tokens = rank_file.parse(data, source)
        ids = {text: len(tokens) + n for n, text in enumerate(dict.fromkeys(special))}
        vocabulary = rank_file.vocabulary_of(tokens, pattern, ids)
    return replace(vocabulary, nfc=True) if normalizer else vocabulary


def _contents(source: Path | str) -> bytes:
    """Return the bytes of a file, or the rank file of a built-in name.

    A built-in name gives the same bytes whether they came from tiktoken or from the Hub.
    """
    if isinstance(source, Path):
        return source.read_bytes()
    try:
        return rank_file.serialize(_through_tiktoken(_ENCODINGS[source]))
    except (OSError, ValueError) as error:
        failure = f"{source}: tiktoken could not fetch this vocabulary ({type(error).__name__})"
    remedy = "Check the network, set TIKTOKEN_CACHE_DIR to a filled cache, or give the rank file."
    if source != "gpt2":
        raise InputError(f"{failure}.\n{remedy}")
    console.say(f"{failure}; taking {_GPT2_ON_THE_HUB}.")
    try:
        vocabulary = tokenizer_json.read(locate(_GPT2_ON_THE_HUB))
    except InputError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{failure}, and the Hub failed too: {cause}\n{remedy}") from error
    data = rank_file.serialize(rank_file.ranks_of(vocabulary))
    if hashlib.sha256(data).hexdigest() != KNOWN[source].sha256:
        raise InputError(f"{failure}, and {_GPT2_ON_THE_HUB} is not GPT-2's.\n{remedy}")
    return data


def _through_tiktoken(encoding: str) -> dict[bytes, int]:
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    ranks: Future[dict[bytes, int]] = Future()

    def fetch() -> None:
        try:
            ranks.set_result(ENCODING_CONSTRUCTORS[encoding]()["mergeable_ranks"])
        except Exception as error:
            ranks.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    return ranks.result(_PATIENCE)
