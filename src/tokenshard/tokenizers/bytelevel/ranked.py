"""tiktoken's tokenizers: the built-in names, and rank files.

A rank file holds no pattern and no special tokens. OpenAI's are known by their hash; any other
is exported, with the user's settings, as a bundle that holds all three.
"""

import codecs
import hashlib
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokenshard import console, files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import delimiters
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.bytelevel import patterns, rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.tokenizer import ByteLevel, library_errors
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.loading import locate

if TYPE_CHECKING:
    import tiktoken

BUNDLE_VERSION = 1
_GPT2_ON_THE_HUB = "hf://openai-community/gpt2/tokenizer.json"
_PATIENCE = 60
"""Seconds to wait for tiktoken's download, which has no time limit of its own."""


class Known(NamedTuple):
    encoding: str
    """tiktoken's name for it."""
    sha256: str
    pattern: str
    special_tokens: Mapping[str, int]


_END = "<|endoftext|>"
KNOWN = {
    "gpt2": Known(
        "gpt2",
        "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
        patterns.R50K,
        {_END: 50256},
    ),
    "p50k": Known(
        "p50k_base",
        "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
        patterns.R50K,
        {_END: 50256},
    ),
    "cl100k": Known(
        "cl100k_base",
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        patterns.CL100K,
        {_END: 100257, "<|endofprompt|>": 100276}
        | {"<|fim_prefix|>": 100258, "<|fim_middle|>": 100259, "<|fim_suffix|>": 100260},
    ),
    "o200k": Known(
        "o200k_base",
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        patterns.O200K,
        {_END: 199999, "<|endofprompt|>": 200018},
    ),
}


class Ranked(ByteLevel):
    kind = "bytelevel_bpe"

    def __init__(self, vocabulary: Vocabulary, delimiter: str | None, origin: object) -> None:
        super().__init__(vocabulary.tokens, vocabulary.special_tokens)
        self.vocabulary, self._origin = vocabulary, origin
        self.bos_id, self.eos_id = delimiters.choose(
            origin, delimiter, vocabulary.special_tokens, vocabulary.tokens
        )
        self._pattern = str(vocabulary.splits[0])
        grammar = patterns.recognise(self._pattern, "tiktoken")
        if grammar and not grammar.leaves_gaps:
            self._encoder = Encoder(vocabulary)
            return
        self.library_reason = "the kernel has no scanner for its pattern"
        self._lengths = np.array(list(map(len, vocabulary.tokens)))
        self.reference_encode([""])  # An invalid pattern fails now.

    def _encode(self, batch: Batch) -> Encoded:
        delimiter = max(self.bos_id, 0)
        if not self.library_reason:
            return self._encoder.encode(batch, delimiter)
        encoded = Encoded.join(self.reference_encode(batch.texts()), delimiter, self.vocab_size)
        # tiktoken leaves out whatever its pattern does not match.
        kept = self._lengths[encoded.ids].sum() - len(batch) * self._lengths[delimiter]
        return replace(encoded, dropped_bytes=batch.text_bytes - int(kept))

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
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
    special_tokens: Sequence[str] = (_END,),
) -> list[Path]:
    """`pattern` may be a built-in name. The special tokens take the ids after the last rank."""
    data = _contents(source)
    path = folder / (source.name if isinstance(source, Path) else f"{source}.tiktoken")
    if pattern is None:
        _vocabulary(data, source)
        return [files.write_bytes(path, data)]
    if not re.match(rank_file.SIGNATURE, data.removeprefix(codecs.BOM_UTF8)):
        raise InputError(f"{source}: this model has its own pattern.\nRemove `pattern`.")
    tokens = rank_file.parse(data, source)
    pattern = patterns.spelled_out(pattern, "tiktoken")
    Ranked(_with_settings(tokens, pattern, special_tokens), None, source)
    path = path.with_name(f"{path.name}.json")
    bundle = {"tiktoken_bundle": BUNDLE_VERSION, "pattern": pattern}
    ranks = data.decode("utf-8-sig")
    files.write_json(path, bundle | {"special_tokens": list(special_tokens), "ranks": ranks})
    return [path]


def _vocabulary(data: bytes, source: Path | str) -> Vocabulary:
    if isinstance(source, Path) and b"{" in data[:64]:
        return _read_bundle(source)
    tokens = rank_file.parse(data, source)
    lines = filter(None, data.removeprefix(codecs.BOM_UTF8).splitlines())  # However it was saved.
    digest = hashlib.sha256(b"\n".join(lines) + b"\n").hexdigest()
    for known in KNOWN.values():
        if known.sha256 == digest:
            return rank_file.vocabulary_of(tokens, known.pattern, known.special_tokens)
    raise InputError(
        f"{source}: a rank file holds no pattern, and this is not one of OpenAI's, whose patterns "
        "are known.\nGive its tokenizer.json instead, or set `pattern` (and `special_tokens`) "
        "beside `model` in the config."
    )


def _read_bundle(path: Path) -> Vocabulary:
    bundle = files.read_json(path)
    try:
        if bundle["tiktoken_bundle"] != BUNDLE_VERSION:
            raise InputError(f"{path}: a later version wrote this file.\nUpgrade tokenshard.")
        pattern, *special = (
            t.encode().decode() for t in [bundle["pattern"], *bundle["special_tokens"]]
        )
        return _with_settings(rank_file.parse(bundle["ranks"].encode(), path), pattern, special)
    except tokenizer_json.MALFORMED as error:
        raise tokenizer_json.damaged(path, error) from error


def _with_settings(tokens: list[bytes], pattern: str, special: Sequence[str]) -> Vocabulary:
    ids = {text: len(tokens) + n for n, text in enumerate(dict.fromkeys(special))}
    return rank_file.vocabulary_of(tokens, pattern, ids)


def _contents(source: Path | str) -> bytes:
    """For a built-in name its rank file, which is the same wherever it came from."""
    if isinstance(source, Path):
        return source.read_bytes()
    try:
        return rank_file.serialize(_through_tiktoken(KNOWN[source].encoding))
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
