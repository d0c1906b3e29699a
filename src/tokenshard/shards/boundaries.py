"""The tokens around each document: writing them, and telling the user which they are."""

import json
from collections.abc import Iterator, Mapping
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


def announce(
    out: Path, tokenizer: Tokenizer, delimiters: Delimiters, model: Path | str, prefix: str = ""
) -> None:
    """Say which tokens were written to `out`, and warn if a trainer may look for others.

    `model` is the tokenizer's own file or its built-in name, and `prefix` leads to its settings.
    """
    console.conclude(f"{out}: {_describe(tokenizer, delimiters)}.")
    config = {}
    try:
        config = folders.read_config(model) if isinstance(model, Path) else {}
    except InputError as error:
        console.warn(f"{str(error).splitlines()[0]} So the tokens that it declares are not known.")
    for warning in _warnings(tokenizer, delimiters, config, prefix):
        console.warn(f"{out}: {warning}")


def _describe(tokenizer: Tokenizer, delimiters: Delimiters) -> str:
    """Return a clause that names the tokens which are written."""
    parts = [
        f"{verb} with {_named(tokenizer, token)}"
        for verb, token in zip(("starts", "ends"), delimiters, strict=True)
        if token is not None
    ]
    return f"each document {' and '.join(parts)}" if parts else "no token parts the documents"


def _warnings(
    tokenizer: Tokenizer, delimiters: Delimiters, config: Mapping[str, Any], prefix: str
) -> Iterator[str]:
    """Yield the reasons why a trainer may find no boundaries between these documents."""
    chosen = tokenizer.origin.options
    if delimiters == (None, None):
        yield (
            "add_bos and add_eos are both off, so no token shows a trainer where a document ends, "
            "and an empty document leaves no trace."
        )
    elif delimiters.end is None and chosen.end_token is not None:
        yield "end_token is set, but no end token is written. To write it, set add_eos to true."
    roles = (
        ("start", delimiters.start, "bos_token", "delimiter", chosen.delimiter),
        ("end", delimiters.end, "eos_token", "end_token", chosen.end_token),
    )
    for role, written, key, setting, choice in roles:
        name = folders.token_name(config.get(key))
        if written is None or choice is not None or name is None:
            continue
        if (declared := _id_of(tokenizer, name)) not in (None, written):
            yield (
                f"the {role} token written is {_named(tokenizer, written)}, but "
                f"{folders.CONFIG} declares {name} (id {declared}), and a trainer that looks for "
                f"that one will find no document's {role}. Set {prefix}{setting} to "
                f"{json.dumps(name, ensure_ascii=False)} to write it, or to {written} to confirm "
                "the present one."
            )


def _named(tokenizer: Tokenizer, token: int) -> str:
    return f"{names.name_of(tokenizer, token)} (id {token})"


def _id_of(tokenizer: Tokenizer, name: str) -> int | None:
    if name in tokenizer.special_tokens:
        return tokenizer.special_tokens[name]
    tokens, spelled = tokenizer.token_bytes(), name.encode(errors="replace")
    return tokens.index(spelled) if spelled and spelled in tokens else None
