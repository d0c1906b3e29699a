"""Which inference engines give a tokenizer's ids. tools/check_engines.py tests these claims."""

import re
from collections.abc import Sequence
from pathlib import Path

from tokenshard.tokenizers.base import Tokenizer, UnsupportedError
from tokenshard.tokenizers.bytelevel.kernel._tables import live_merges
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.folders import CONFIG, TIKTOKEN_FILES
from tokenshard.tokenizers.saving import stops_transformers

_LLAMA_CPP_NAMES = {
    patterns.GPT2: "gpt-2",
    patterns.LLAMA3: "llama-bpe",
    patterns.QWEN: "qwen2",
    patterns.QWEN35: "qwen35",
    patterns.DIGITS: "superbpe",
}
"""llama.cpp's `gpt-4o` is left out, since it only approximates that pattern outside ASCII."""


def summary(tokenizer: Tokenizer, written: Sequence[Path]) -> str:
    """Say which engines give this tokenizer's ids from the files that were `written` for it."""
    vocabulary = getattr(tokenizer, "vocabulary", None)
    condition = " (on text in NFC)" if isinstance(vocabulary, Vocabulary) and vocabulary.nfc else ""
    same, remark = [], ""
    if any(path.name == CONFIG and not stops_transformers(path) for path in written):
        same.append("transformers")
    if any(path.name.endswith(TIKTOKEN_FILES[1]) for path in written):
        same.append(f"tiktoken{condition}")
    try:
        same.append(f"llama.cpp{condition} with the pre-tokenizer `{llama_cpp_name(tokenizer)}`")
    except UnsupportedError as reason:
        remark = f" llama.cpp may give others, since {reason}."
    if not same:
        return "None of transformers, tiktoken and llama.cpp is known to give the same ids."
    return f"The same ids come from: {', '.join(['tokenshard', *same])}.{remark}"


def llama_cpp_name(tokenizer: Tokenizer) -> str:
    """Return the `tokenizer.ggml.pre` that gives these ids, or raise with why none is known to."""
    if tokenizer.transform:
        raise UnsupportedError("it does not apply the text transform")
    vocabulary = getattr(tokenizer, "vocabulary", None)
    if not isinstance(vocabulary, Vocabulary) or vocabulary.merges is None or vocabulary.metaspace:
        raise UnsupportedError("only byte-level BPE has been checked against it")
    pattern = vocabulary.splits[0] if len(vocabulary.splits) == 1 else None
    if vocabulary.prefix_space or not (name := _LLAMA_CPP_NAMES.get(str(pattern))):
        raise UnsupportedError(
            "it splits text by its own patterns. It has `pattern` gpt2, llama3, qwen2 and qwen35 "
            "for bpe, and `superword_pattern` digits for superbpe"
        )
    if not all(re.fullmatch("<[^<>]+>", text) for text in vocabulary.added_tokens):
        raise UnsupportedError("its added tokens might overlap")
    # Under this name alone, llama.cpp takes a pretoken whole if it is a token.
    if vocabulary.ignore_merges != (name == "llama-bpe") and not _merges_make_all(vocabulary):
        raise UnsupportedError("it treats the tokens to which no merge leads in another way")
    return name


def _merges_make_all(vocabulary: Vocabulary) -> bool:
    made = live_merges(vocabulary.tokens, vocabulary.merges).rows[:, 3].tolist()
    added = [token.id for token in vocabulary.added_tokens.values()]
    longer = {index for index, token in enumerate(vocabulary.tokens) if len(token) > 1}
    return longer <= {*made, *added, *vocabulary.special_tokens.values()}
