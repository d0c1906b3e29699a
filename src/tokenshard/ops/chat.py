"""Chats: rendering each by the tokenizer's template, as transformers does."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenshard.documents import Batch, Rows
from tokenshard.documents.records import Chat
from tokenshard.errors import InputError, shortened
from tokenshard.files import read_text
from tokenshard.ops.base import EncodingOp, RefusedDocumentError
from tokenshard.ops.pieces import NO_TOKEN, Pieces
from tokenshard.tokenizers import Tokenizer, folders
from tokenshard.tokenizers.delimiters import name_of
from tokenshard.tokenizers.specials import specials_of

_USUAL_ROLES = {"system", "user", "assistant"}
_DICT_METHODS = frozenset(dir(dict))
_STAND_INS = range(0x20000, 0x2A6D7)
"""Rare ideographs, which no change of case, trimming or `repr` alters."""
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


class RenderChat(EncodingOp):
    """It applies wherever a file holds chats. The tokenizer's `chat_template` is its config key."""

    needs = ("template", "model_files", "delimiters")

    def __init__(
        self,
        value: object,
        tokenizer: Tokenizer,
        template: str | None,
        model_files: dict[str, str] | None,
        delimiters: list[int | None],
    ) -> None:
        """`template` replaces the model's own. Only `model_files` are read, unless that is None."""
        self._tokenizer, self._specials = tokenizer, specials_of(tokenizer)
        self._start, self._end = delimiters
        self._sources, self._tokens = _settings_of(tokenizer, model_files)
        self._sources = self._sources if template is None else {"default": template}

    @cached_property
    def _templates(self) -> dict[str, Template]:
        if "default" not in self._sources:
            raise InputError(
                "The documents are chats, but the tokenizer has no chat template.\n"
                "Set its `chat_template` to a Jinja file."
            )
        return {name: _compiled(source) for name, source in self._sources.items()}

    def apply(self, rows: Rows, pieces: Pieces) -> Pieces:
        if rows.chats is None or not (is_chat := rows.is_chat).any():
            return pieces
        chats, lines = rows.chats[is_chat].tolist(), rows.lines[is_chat].tolist()
        disguise = _Disguise(self._tokenizer, chats, _to_json(self._sources))
        ending = "" if self._end is None else name_of(self._tokenizer, self._end)
        templates, texts = self._templates, []
        for chat, line in zip(disguise.chats, lines, strict=True):
            try:
                text = self._render(templates, chat)
            except Exception as error:
                raise RefusedDocumentError(
                    f"{rows.part.path}:{line}: the chat template fails on this chat: "
                    f"{shortened(str(error) or repr(error), 300)}\n"
                    "Correct the row, leave it out with `where`, or set another `chat_template`."
                ) from error
            texts.append(bare if ending and (bare := text.rstrip()).endswith(ending) else text)
        whole = Pieces.of(Batch.from_texts(texts))
        own = self._without_delimiters(whole.cut(*self._specials.split(whole.texts, whole.leads)))
        return pieces.replaced(is_chat, own._replace(texts=disguise.undo(own.texts)))

    def _render(self, templates: dict[str, Template], chat: Chat) -> str:
        template = (chat.tools is not None and templates.get("tool_use")) or templates["default"]
        text = template.render(self._tokens, messages=chat.messages, tools=chat.tools)
        for message in chat.messages:  # Many templates pass over a role that they do not know.
            if message["role"] not in _USUAL_ROLES and isinstance(
                said := message.get("content"), str
            ):
                longest = max(re.findall(r"\w+", said[:200]), key=len, default="")
                if longest not in text:
                    _refuse(f"it leaves out the message whose role is {message['role']!r}")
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

    The first character of each such string gives way to one that occurs nowhere else. So does that
    of a token's beginning at the end of a string, since a template may join two strings.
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
            return (
                f"(?:{'|'.join([*(re.escape(c) + tree(own) for c, own in _by_first(rests)), end])})"
            )

        heads = [f"{re.escape(c)}(?={tree(own)})" for c, own in _by_first(words)]
        return re.compile("|".join(heads) or "(?!)")

    escaped = [_to_json(name)[1:-1] for name in names]
    return pattern(escaped, r'(?:\s|\\[a-z])*"'), pattern([*names], r"\s*\Z")


def _by_first(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    for first, own in groupby(sorted(filter(None, words)), itemgetter(0)):
        yield first, [word[1:] for word in own]


def _settings_of(
    tokenizer: Tokenizer, names: dict[str, str] | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the model's own templates by name, and the variables that a template is given."""
    files = {n: data for n, data in tokenizer.origin.contents[1:] if names is None or n in names}
    contents = (("tokenizer.json", b""), *files.items())
    with replace(tokenizer.origin, model="tokenizer.json", contents=contents).unpacked() as model:
        config = folders.read_config(Path(model))
        if folders.CHAT_TEMPLATE in files:
            config["chat_template"] = read_text(Path(model).with_name(folders.CHAT_TEMPLATE))
    own = config.get("chat_template")
    listed = own if isinstance(own, list) else [{"name": "default", "template": own}]
    sources = {
        str(each.get("name")): each["template"]
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("template"), str)
    }
    tokens = {
        key: folders.token_name(each) for key, each in config.items() if key.endswith("_token")
    }
    if folders.CONFIG not in files:
        ids = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
        tokens = {key: name_of(tokenizer, n) for key, n in ids.items() if n >= 0} | tokens
    named = {key: name for key, name in tokens.items() if name}
    return sources, named | {"documents": None, "add_generation_prompt": False}


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look in a message at once, where Jinja first tries an attribute. That halves the time."""
        if type(obj) is not dict or attribute in _DICT_METHODS:
            return super().getattr(obj, attribute)
        return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)


class _Generation(Extension):
    """The tag that marks what an assistant says, for loss masks. It changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON without the escapes for HTML that Jinja's own filter adds."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _compiled(source: str) -> Template:
    """Compile a template that can reach no file, no clock and no random number."""
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    sandbox.filters["tojson"], sandbox.globals["raise_exception"] = _tojson, _refuse
    try:
        template = sandbox.from_string(source)
    except TemplateSyntaxError as error:
        raise InputError(
            f"The chat template is not valid at its line {error.lineno}: {error.message}\n"
            "Set the tokenizer's `chat_template` to a corrected copy."
        ) from error
    template.globals = dict(template.globals)  # Each rendering copies these, and a chain is slow.
    return template
