"""Reading special tokens' strings as those tokens, as the tokenizers library does by default."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.documents.pieces import Pieces
from tokenshard.errors import InputError
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.bytelevel.pretokenizing._stretches import AddedTokens
from tokenshard.tokenizers.folders import ListedToken

_ONLY_FIRST = re.compile(rb'"prepend_scheme"\s*:\s*"first"')
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))


class _Rules(msgspec.Struct):
    """What a tokenizer.json says of matching its tokens. Other files say nothing."""

    added_tokens: list[ListedToken] | None = None
    normalizer: dict[str, Any] | None = None


class Specials:
    """Finds a tokenizer's special tokens in text. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._model = tokenizer, b""
        rules = _Rules()
        if tokenizer.kind.startswith(("bytelevel", "tokenizers")) and tokenizer.origin.contents:
            model = tokenizer.origin.contents[0][1].removeprefix(codecs.BOM_UTF8)
            if model.lstrip().startswith(b"{"):
                self._model, rules = model, msgspec.json.decode(model, type=_Rules)
        listed, special = rules.added_tokens or [], tokenizer.special_tokens
        # A special string is not looked for inside a longer token that is matched along with it.
        ids: dict[str, int | None] = {t.content: None for t in listed if not t.normalized}
        ids |= special
        self._finder = _finder(ids)
        steps = rules.normalizer and rules.normalizer.get("normalizers", [rules.normalizer])
        rewrites = any(step.get("type") != "NFC" for step in steps or ())
        own = {special[t.content]: t for t in listed if t.content in special}
        self._stripping = {n: t for n, t in own.items() if t.lstrip or t.rstrip}
        self._unusual = {
            n: t for n, t in own.items() if t.single_word or (t.normalized and rewrites)
        }

    def split(self, pieces: Pieces) -> Pieces:
        """Cut each piece at its special tokens."""
        batch, leads, firsts = self._finder.split(pieces.texts, pieces.leads)
        if not (self._unusual or self._stripping):
            return pieces.cut(batch, leads, firsts)
        found = leads.astype(np.int64)
        found[firsts[:-1]] = -1
        if len(unusual := found[np.isin(found, [*self._unusual])]):
            raise InputError(
                f"The special token {self._unusual[int(unusual[0])].content} is matched only as a "
                "whole word or after normalizing, which is not supported.\n"
                "Set its single_word and normalized to false in the tokenizer.json."
            )
        if len(places := np.flatnonzero(np.isin(found, [*self._stripping]))):
            texts = batch.texts()
            for at in places.tolist():
                token = self._stripping[int(found[at])]
                if token.lstrip:
                    texts[at - 1] = texts[at - 1].rstrip(_WHITE_SPACE)
                if token.rstrip:
                    texts[at] = texts[at].lstrip(_WHITE_SPACE)
            batch = Batch.from_texts(texts)
        return pieces.cut(batch, leads, firsts)

    @cached_property
    def following(self) -> Tokenizer:
        """The tokenizer of text that follows a special token, where some models add no space."""
        model, count = _ONLY_FIRST.subn(b'"prepend_scheme":"never"', self._model)
        if not count:
            return self._tokenizer
        (name, _), *others = (origin := self._tokenizer.origin).contents
        return replace(origin, contents=((name, model), *others)).load()


def _finder(ids: Mapping[str, int | None]) -> AddedTokens:
    return AddedTokens({name.encode(errors="replace"): n for name, n in ids.items() if name})


def spell_specials(tokenizer: Tokenizer, batch: Batch) -> NDArray[np.bool_]:
    """Say which documents hold the string of any special token."""
    firsts = _finder(tokenizer.special_tokens).split(batch, np.zeros(len(batch), np.uint32))[2]
    return np.diff(firsts) > 1


@lru_cache(maxsize=2)
def specials_of(tokenizer: Tokenizer) -> Specials:
    return Specials(tokenizer)
