"""Operations on a source's documents. Each has a file here, a line in `OPS`, and a config key."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tokenshard.documents import Part
from tokenshard.ops.base import DocumentOp, EncodingOp

if TYPE_CHECKING:
    from tokenshard.tokenizers import Tokenizer

OPS = {
    "where": "tokenshard.ops.where:Where",
    "parse_special": "tokenshard.ops.parse_special:ParseSpecial",
    "chat_template": "tokenshard.ops.chat:RenderChat",
    "fim": "tokenshard.ops.fim:FillInMiddle",
}
"""The class of each operation, by its config key, in the order in which they apply."""


@dataclass(frozen=True)
class Op:
    """An operation as plain data, which can go in a build key or a plan."""

    setting: str
    value: str
    """The setting's value, as JSON."""
    context: str = "{}"
    """The version of an `EncodingOp`, and the build's settings that it needs, as JSON."""

    @property
    def kind(self) -> Any:
        return resolve_name(OPS[self.setting])

    @cached_property
    def loaded(self) -> DocumentOp:
        op: DocumentOp = self.kind(json.loads(self.value))
        return op


def ops_of(settings: Mapping[str, Any], base: type = DocumentOp) -> tuple[Op, ...]:
    """Return the operations of one sort that these settings turn on."""
    ops = (Op(key, json.dumps(settings[key], sort_keys=True)) for key in OPS if settings.get(key))
    return tuple(op for op in ops if issubclass(op.kind, base))


def in_context(ops: Iterable[Op], build: Mapping[str, Any], has_chats: bool) -> tuple[Op, ...]:
    """Return a source's `EncodingOp`s in order, each with what it needs of the build's settings."""

    def completed(op: Op) -> Op:
        needed = {name: build[name] for name in op.kind.needs} | {"version": op.kind.version}
        return replace(op, context=json.dumps(needed, sort_keys=True))

    if has_chats:
        ops = [*ops, Op("chat_template", "null")]
    return tuple(sorted(map(completed, ops), key=lambda op: [*OPS].index(op.setting)))


@lru_cache(maxsize=16)
def for_tokenizer(op: Op, tokenizer: "Tokenizer") -> EncodingOp:
    context = json.loads(op.context)
    needed = {name: context[name] for name in op.kind.needs}
    loaded: EncodingOp = op.kind(json.loads(op.value), tokenizer, **needed)
    return loaded


def with_fields(part: Part, ops: Iterable[Op]) -> Part:
    """Return the part, read with the fields that these operations need."""
    fields = tuple(dict.fromkeys(name for op in ops for name in op.loaded.columns))
    return part._replace(reading=replace(part.reading, fields=fields))


def check(ops: Iterable[Op]) -> list[DocumentOp]:
    """Load the operations, which raises if the value of any is wrong."""
    return [op.loaded for op in ops]
