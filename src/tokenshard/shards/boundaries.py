"""The tokens around each document: writing them, and telling the user which they are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard import console
from tokenshard.errors import InputError
from tokenshard.formats import Delimiters
from tokenshard.tokenizers import Encoded, Tokenizer, folders
from tokenshard.tokenizers import delimiters as names


def frame(encoded: Encoded, delimiters: Delimiters) -> Encoded:
    """Replace the placeholder that encoders put before each document with these delimiters."""
    (start, end), places = delimiters, encoded.offsets[:-1]
    ids, offsets = encoded.ids.copy(), encoded.offsets
    if start is not None:
        ids[places] = start
    if end is not None:
        ids = np.insert(ids, offsets[1:], end)
        offsets = offsets + np.arange(len(offsets))
    if start is None:
        ids = np.delete(ids, offsets[:-1])
        offsets = offsets - np.arange(len(offsets))
    return Encoded(ids, offsets, encoded.dropped_bytes)


def frame_counts(counts: Encoded, delimiters: Delimiters) -> Encoded:
    """Lay out a count of bytes for each token as `frame` lays out the tokens.

    The place before a document holds the bytes that none of its tokens can. They go to its first
    delimiter, and are left out if it has none.
    """
    start, end = (None if token is None else 0 for token in delimiters)
    framed, spare = frame(counts, Delimiters(start, end)), counts.ids[counts.offsets[:-1]]
    if start is not None:
        framed.ids[framed.offsets[:-1]] = spare
    elif end is not None:
        framed.ids[framed.offsets[1:] - 1] = spare
    return framed


def require(delimiters: Delimiters, who: str, remedy: str) -> None:
    if -1 in delimiters:
        raise InputError(f"{who} has no token to put between documents.\n{remedy}")


def other_end_token(tokenizer: Tokenizer, model: Path | str) -> dict[str, Any] | None:
    """Return the end token that the config beside `model` declares, if it competes with ours."""
    if isinstance(model, str) or tokenizer.origin.options.end_token is not None:
        return None
    name = folders.token_name(folders.read_config(model).get("eos_token"))
    if name is None or (declared := _id_of(tokenizer, name)) in (None, tokenizer.eos_id):
        return None
    return {"token": name, "id": declared}


def require_chosen_end(
    delimiters: Delimiters, other: Mapping[str, Any] | None, prefix: str = ""
) -> None:
    """Raise if an end token is to be written while `other_end_token` has found a second one.

    `prefix` leads to the tokenizer's settings.
    """
    if other and delimiters.end is not None:
        ours = "" if delimiters.end < 0 else f", or to {delimiters.end} for the model's usual one"
        raise InputError(
            f"The tokenizer's {folders.CONFIG} declares the end token {other['token']} "
            f"(id {other['id']}), as a chat model's may, but the model itself does not.\n"
            f"Set {prefix}end_token to {json.dumps(other['token'], ensure_ascii=False)} for the "
            f"one that a trainer will look for{ours}."
        )


def announce(out: Path, tokenizer: Tokenizer, delimiters: Delimiters) -> None:
    """Say which tokens were written to `out`."""
    console.conclude(f"{out}: {_describe(tokenizer, delimiters)}.")
    if delimiters == (None, None):
        console.warn(
            f"{out}: add_bos and add_eos are both off, so no token shows a trainer where a "
            "document ends, and an empty document leaves no trace."
        )


def _describe(tokenizer: Tokenizer, delimiters: Delimiters) -> str:
    """Return a clause that names the tokens which are written."""
    parts = [
        f"{verb} with {_named(tokenizer, token)}"
        for verb, token in zip(("starts", "ends"), delimiters, strict=True)
        if token is not None
    ]
    return f"each document {' and '.join(parts)}" if parts else "no token parts the documents"


def _named(tokenizer: Tokenizer, token: int) -> str:
    return f"{names.name_of(tokenizer, token)} (id {token})"


def _id_of(tokenizer: Tokenizer, name: str) -> int | None:
    if name in tokenizer.special_tokens:
        return tokenizer.special_tokens[name]
    tokens, spelled = tokenizer.token_bytes(), name.encode(errors="replace")
    return tokens.index(spelled) if spelled and spelled in tokens else None
