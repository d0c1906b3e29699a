"""Which special tokens mark the start and the end of a document."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from tokenshard.errors import InputError, suggest
from tokenshard.tokenizers.base import Tokenizer

_STARTS = (
    *("<|begin_of_text|>", "<|endoftext|>", "<|startoftext|>", "<｜begin▁of▁sentence｜>"),
    *("<|bos|>", "<bos>", "<s>", "[BOS]", "[CLS]"),
)
_ENDS = (
    *("<|end_of_text|>", "<|endoftext|>", "<｜end▁of▁sentence｜>"),
    *("<|eos|>", "<eos>", "</s>", "[EOS]", "[SEP]"),
)


def choose(
    origin: object,
    delimiter: str | None,
    special_tokens: Mapping[str, int],
    tokens: Sequence[bytes],
    stated: tuple[str | None, str | None] = (None, None),
) -> tuple[int, int]:
    """Return the ids of the start and end tokens. If one is missing, the other stands in.

    The user's `delimiter`, a token or an id, comes first, then what the model has `stated`, then
    well-known names, and last a model's only special token.
    """
    only = list(special_tokens) if len(special_tokens) == 1 else []
    start, end = (
        next((special_tokens[name] for name in filter(None, names) if name in special_tokens), -1)
        for names in ([stated[0], *_STARTS, *only], [stated[1], *_ENDS, *only])
    )
    start, end = (end if start < 0 else start), (start if end < 0 else end)
    if delimiter is None:
        return start, end
    chosen = find(origin, delimiter, special_tokens, tokens)
    return chosen, (chosen if end == start else end)


def find(
    origin: object,
    delimiter: str,
    special_tokens: Mapping[str, int],
    tokens: Sequence[bytes],
    role: str = "delimiter",
) -> int:
    """Return the id that `delimiter` names. Digits mean an id, even if a token spells them."""
    if delimiter in special_tokens:
        return special_tokens[delimiter]
    if delimiter.isdecimal():
        if int(delimiter) < len(tokens):
            return int(delimiter)
    elif delimiter and (spelled := delimiter.encode(errors="replace")) in tokens:
        return tokens.index(spelled)
    remedy = "It has no special tokens: name one of its other tokens."
    if special_tokens:
        near = get_close_matches(delimiter, special_tokens)
        remedy = suggest(delimiter, near or list(special_tokens)[:20])
    raise InputError(f"{origin}: the {role} {delimiter!r} is not in this vocabulary.\n{remedy}")


def name_of(tokenizer: Tokenizer, index: int) -> str:
    """Return a special token's name, or else the text that the id spells."""
    names = (name for name, each in tokenizer.special_tokens.items() if each == index)
    return next(names, None) or tokenizer.token_bytes()[index].decode(errors="replace")
