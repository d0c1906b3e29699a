"""Documents that are put together from a row's values: several fields, or a chat."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenshard.documents.base import Fault, Parsed, Reading, too_large
from tokenshard.documents.batch import Batch

TOOLS = "tools"
"""The field beside a chat that describes its tools."""
CHAT_FORM = 'A list must be a chat, whose messages are like {"role": "user", "content": "..."}.'
_BETWEEN = "\n\n"
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}
_REASONING = ("reasoning_content", "thinking", "reasoning")
NAME_FIELD = "Name the field that holds the text with `text_field`."
MEND_ROW = "Correct or remove the row."
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(frozen=True, slots=True)
class Chat:
    """A conversation, as transformers hands it to a template."""

    messages: list[dict[str, Any]]
    tools: list[Any] | None

    def text(self) -> str:
        """Return the messages' text. Hashes, curation and tokenizer samples use this."""
        said = []
        for message in self.messages:
            content = message.get("content")
            content = _to_json(content) if isinstance(content, dict) else content
            parts = content if isinstance(content, list) else [content]
            said.append(message.get("reasoning_content"))
            said += [part.get("text") if isinstance(part, dict) else part for part in parts]
            said += [
                _to_json(call.get("function") or call) for call in message.get("tool_calls", ())
            ]
        return _BETWEEN.join([each for each in said if each and isinstance(each, str)])


class BadRowError(Exception):
    """Its arguments are a cause and a remedy."""


def assemble(rows: Iterable[tuple[int, Any]], reading: Reading) -> Parsed:
    """Return the documents of these rows, each of which comes with its line.

    A row that could not be decoded is a `BadRowError`. The caller fills in the block's extent.
    """
    names = list(map(str, reading.text_fields))
    texts, chats, numbers, faults = list[str](), list[Chat | None](), [], []
    for number, row in rows:
        try:
            if isinstance(row, BadRowError):
                raise row
            text, chat = _document(row, names)
        except BadRowError as error:
            faults.append(Fault(number, *error.args))
            continue
        if 4 * len(text) > reading.longest and (size := _size(text)) > reading.longest:
            faults.append(too_large(number, size, reading.longest))
            continue
        texts.append(text)
        chats.append(chat)
        numbers.append(number)
    return Parsed(
        Batch.from_texts(texts),
        0,
        faults=faults,
        surrogates=sum(map(_lone_surrogates, texts)),
        numbers=np.array(numbers, np.int64),
        chats=np.fromiter(chats, object, len(chats)) if any(chats) else None,
    )


def value_at(row: Any, name: str) -> Any:
    """Return a field, or else what a dotted path leads to. Raise KeyError if there is neither."""
    for key in [name] if name in row else name.split("."):
        if row is None:
            break
        if not isinstance(row, dict):
            raise KeyError(name)
        row = row[key]
    return row


def _document(row: dict[str, Any], names: list[str]) -> tuple[str, Chat | None]:
    texts = []
    for name in names:
        try:
            value = value_at(row, name)
            value = value.decode() if isinstance(value, bytes) else value
        except KeyError:
            known = ", ".join(repr(key[:40]) for key in [*row][:20])
            raise BadRowError(f"no field {name!r} (it has {known})", NAME_FIELD) from None
        except UnicodeDecodeError:
            raise BadRowError("invalid UTF-8", MEND_ROW) from None
        if isinstance(value, list) and len(names) == 1:
            chat = _chat(name, value, row.get(TOOLS))
            return chat.text(), chat
        if isinstance(value, list):
            raise BadRowError(f"the field {name!r} is a list", "Name a chat alone as `text_field`.")
        if not isinstance(value, str | None):
            raise BadRowError(f"the field {name!r} is not a string", MEND_ROW)
        texts.append(value)
    if texts.count(None) == len(texts):
        raise BadRowError(f"the field {names[0]!r} is null", MEND_ROW)
    return _BETWEEN.join(filter(None, texts)), None


def _chat(name: str, messages: list[Any], tools: Any) -> Chat:
    if not messages:
        raise BadRowError(f"the chat in {name!r} has no messages", MEND_ROW)
    tools = None if tools == "" else _parsed(tools)
    if tools is not None:
        tools = list(map(_parsed, tools)) if isinstance(tools, list) else [None]
        if not all(isinstance(tool, dict) for tool in tools):
            raise BadRowError(f"the field {TOOLS!r} is not a list of objects", MEND_ROW)
    return Chat([_message(name, n, each) for n, each in enumerate(messages, start=1)], tools)


def _message(name: str, number: int, given: Any) -> dict[str, Any]:
    items = given.items() if isinstance(given, dict) else ()
    message = {key: value for key, value in items if value is not None}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
        if "value" in message:
            message["content"] = message.pop("value")
    if not isinstance(message.get("role"), str):
        raise BadRowError(f"item {number} of the list {name!r} has no role", CHAT_FORM)
    if len(message) == 2 and isinstance(message.get("content"), str):
        return message
    if reasoning := [message[key] for key in _REASONING if key in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    if "tool_calls" in message:
        calls = _parsed(message["tool_calls"] or [])
        if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
            raise BadRowError(
                f"the tool_calls of message {number} are not a list of objects", MEND_ROW
            )
        for call in calls:
            function = call.get("function") or call
            if isinstance(function, dict) and "arguments" in function:
                function["arguments"] = _parsed(function["arguments"])
        message["tool_calls"] = calls
    content = message.get("content", "" if reasoning or "tool_calls" in message else None)
    if not isinstance(content, str | list) and not (content and message["role"] == "tool"):
        raise BadRowError(f"message {number} of {name!r} has no text as its content", CHAT_FORM)
    return message


def _parsed(value: Any) -> Any:
    """Return the value that a string of JSON holds. Anything else stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _lone_surrogates(text: str) -> int:
    return 0 if text.isascii() else _size(text) - len(text.encode(errors="ignore"))
