"""Chats: rendering each by the tokenizer's template, as transformers does."""

import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenshard.documents import Batch, Rows
from tokenshard.documents.pieces import NO_TOKEN, Pieces
from tokenshard.documents.records import Chat
from tokenshard.errors import shortened
from tokenshard.ops.base import EncodingOp, RefusedDocumentError
from tokenshard.tokenizers import Tokenizer
from tokenshard.tokenizers.delimiters import name_of
from tokenshard.tokenizers.specials import specials_of

if TYPE_CHECKING:
    from tokenshard.tokenizers.chat_templates import ChatTemplate

_USUAL_ROLES = {"system", "user", "assistant"}
_STAND_INS = range(0x20000, 0x2A6D7)
"""Rare ideographs, which no change of case, trimming or `repr` alters."""
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


class RenderChat(EncodingOp):
    """Renders the chats in any file that holds them. Its config key is `chat_template`."""

    needs = ("template", "model_files", "delimiters")

    def __init__(
        self,
        value: object,
        tokenizer: Tokenizer,
        template: str | None,
        model_files: dict[str, str] | None,
        delimiters: list[int | None],
    ) -> None:
        self._tokenizer, self._sources = tokenizer, (template, model_files)
        self._start, self._end = delimiters

    @cached_property
    def _template(self) -> "ChatTemplate":
        from tokenshard.tokenizers.chat_templates import ChatTemplate  # Jinja is slow to import.

        return ChatTemplate(self._tokenizer, *self._sources)

    def apply(self, rows: Rows, pieces: Pieces) -> Pieces:
        if rows.chats is None or not (is_chat := rows.is_chat).any():
            return pieces
        chats, lines = rows.chats[is_chat].tolist(), rows.lines[is_chat].tolist()
        disguise = _Disguise(self._tokenizer, chats, self._template.source)
        ending = "" if self._end is None else name_of(self._tokenizer, self._end)
        specials, texts = specials_of(self._tokenizer), []
        for chat, line in zip(disguise.chats, lines, strict=True):
            try:
                text = self._render(chat)
            except Exception as error:
                raise RefusedDocumentError(
                    f"{rows.part.path}:{line}: the chat template fails on this chat: "
                    f"{shortened(str(error) or repr(error), 300)}\n"
                    "Correct the row, leave it out with `where`, or set another `chat_template`."
                ) from error
            texts.append(bare if ending and (bare := text.rstrip()).endswith(ending) else text)
        own = self._without_delimiters(specials.split(Pieces.of(Batch.from_texts(texts))))
        return pieces.replaced(is_chat, own._replace(texts=disguise.undo(own.texts)))

    def _render(self, chat: Chat) -> str:
        text = self._template.render(chat.messages, chat.tools)
        for message in chat.messages:  # Many templates pass over a role that they do not know.
            role, said = message["role"], message.get("content")
            if role not in _USUAL_ROLES and isinstance(said, str):
                longest_word = max(re.findall(r"\w+", said[:200]), key=len, default="")
                if longest_word not in text:
                    raise ValueError(f"it leaves out the message whose role is {role!r}")
        return text

    def _without_delimiters(self, pieces: Pieces) -> Pieces:
        """Remove a first or last token that the shard's delimiter would repeat."""
        leads, is_empty = pieces.leads.copy(), np.diff(pieces.texts.offsets) == 0
        has_tokens = np.diff(pieces.firsts) > 1
        heads, tails = pieces.firsts[:-1][has_tokens], pieces.firsts[1:][has_tokens] - 1
        leads[heads[is_empty[heads] & (leads[heads + 1] == self._start)] + 1] = NO_TOKEN
        leads[tails[is_empty[tails] & (leads[tails] == self._end)]] = NO_TOKEN
        return pieces._replace(leads=leads)


class _Disguise:
    """Keeps a message's own text from spelling a special token once it is rendered.

    Before rendering, the first character of each such token is replaced by a stand-in that occurs
    nowhere else, and `undo` puts it back. The same is done where a string ends with only the start
    of a token, since a template may join two strings.
    """

    def __init__(self, tokenizer: Tokenizer, chats: list[Chat], template: str) -> None:
        self._stand_ins = dict[str, str]()
        dumps = [_to_json([chat.messages, chat.tools]) for chat in chats]
        self._unused: Iterator[str] = (
            each
            for each in map(chr, _STAND_INS)
            if not any(each in s or json.dumps(each)[-6:-1] in s for s in [template, *dumps])
        )
        in_json, self._in_text = _patterns(tuple(tokenizer.special_tokens))
        self.chats = [
            Chat(self._of(chat.messages), self._of(chat.tools)) if in_json.search(dump) else chat
            for chat, dump in zip(chats, dumps, strict=True)
        ]

    def _of(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._in_text.sub(self._stand_in, value)
        if isinstance(value, dict):
            return {self._of(key): self._of(item) for key, item in value.items()}
        return list(map(self._of, value)) if isinstance(value, list) else value

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[0] not in self._stand_ins:
            self._stand_ins[match[0]] = next(self._unused)
        return self._stand_ins[match[0]]

    def undo(self, batch: Batch) -> Batch:
        texts = batch.texts() if self._stand_ins else []
        for real, stand_in in self._stand_ins.items():
            escaped = json.dumps(stand_in)[1:-1], json.dumps(real)[1:-1]
            texts = [text.replace(stand_in, real).replace(*escaped) for text in texts]
        return Batch.from_texts(texts) if texts else batch


@lru_cache(maxsize=2)
def _patterns(names: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return patterns for each character that is to be disguised, in JSON and in a string."""

    def pattern(words: list[str], end: str) -> re.Pattern[str]:
        def tree(rests: list[str]) -> str:
            if "" in rests:
                return ""
            branches = [re.escape(c) + tree(own) for c, own in _by_first(rests)]
            return f"(?:{'|'.join([*branches, end])})"

        heads = [f"{re.escape(c)}(?={tree(own)})" for c, own in _by_first(words)]
        return re.compile("|".join(heads) or "(?!)")

    escaped = [_to_json(name)[1:-1] for name in names]
    return pattern(escaped, r'(?:\s|\\[a-z])*"'), pattern([*names], r"\s*\Z")


def _by_first(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    for first, own in groupby(sorted(filter(None, words)), itemgetter(0)):
        yield first, [word[1:] for word in own]
