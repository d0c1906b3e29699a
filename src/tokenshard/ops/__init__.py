"""Operations on a source's documents. Each has a file here, a line in `OPS`, and a config key."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from tokenshard.documents import Part
from tokenshard.ops.base import DocumentOp

OPS = {"where": "tokenshard.ops.where:Where"}
"""The class of each operation, by its config key, in the order in which they apply."""


@dataclass(frozen=True)
class Op:
    """An operation as a key or a plan holds it."""

    setting: str
    value: str
    """The setting's value, as JSON."""

    @property
    def kind(self) -> Any:
        return resolve_name(OPS[self.setting])

    @cached_property
    def loaded(self) -> DocumentOp:
        op: DocumentOp = self.kind(json.loads(self.value))
        return op


def ops_of(settings: Mapping[str, Any]) -> tuple[Op, ...]:
    return tuple(
        Op(key, json.dumps(settings[key], sort_keys=True)) for key in OPS if key in settings
    )


def with_fields(part: Part, ops: Iterable[Op]) -> Part:
    """Return the part, read with the fields that these operations need."""
    names = dict.fromkeys(name for op in ops for name in op.loaded.columns)
    fields = tuple(name for name in names if name != part.reading.text_field)
    return part._replace(reading=replace(part.reading, fields=fields))


def check(ops: Iterable[Op]) -> list[DocumentOp]:
    """Load the operations, which raises if the value of any is wrong."""
    return [op.loaded for op in ops]
