"""`parse_special`: reading a special token's string in a document as that token."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tokenshard import console
from tokenshard.documents import Documents, Part, Rows, is_one_document
from tokenshard.documents.pieces import Pieces
from tokenshard.errors import InputError
from tokenshard.ops.base import EncodingOp
from tokenshard.tokenizers import Tokenizer
from tokenshard.tokenizers.specials import specials_of, spell_specials

CHECKED_DOCS = 1000


class ParseSpecial(EncodingOp):
    def __init__(self, value: bool, tokenizer: Tokenizer) -> None:
        self._specials = specials_of(tokenizer)

    def apply(self, rows: Rows, pieces: Pieces) -> Pieces:
        return self._specials.split(pieces)


def require_choice(place: str, files: Sequence[Part], tokenizer: Tokenizer) -> None:
    """Ask for `parse_special` if over a tenth of the first documents spell special tokens."""
    docs, holding, examples = 0, 0, list[Rows]()
    with console.muted(True), suppress(InputError):  # Encoding names any fault of the files.
        for rows in Documents(files).head(CHECKED_DOCS).rows():
            found = np.flatnonzero(spell_specials(tokenizer, rows.batch) & ~rows.is_chat)
            docs, holding = docs + len(rows.batch), holding + len(found)
            examples = examples or [rows.slice(at, at + 1) for at in found[:1]]
    if 10 * holding <= docs:
        return
    [first] = examples
    text, (path, _, reading, _) = first.batch.texts()[0], first.part
    name = min((name for name in tokenizer.special_tokens if name in text), key=text.index)
    remedy = "Set `parse_special` to true to read them as tokens, or to false to keep them as text."
    if is_one_document(path, reading):
        remedy += f" If {name} stands between documents, make it the `text_separator`."
    raise InputError(
        f"{place}: {holding:,} of the first {docs:,} documents spell special tokens, such as "
        f"{name} at {path}:{first.lines[0]}.\n{remedy}"
    )
