"""What one reading of a span finds out about each of its documents, cached by content.

Each kind of mark has its own file, so a change to one setting leaves the others' marks in use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation import arrays, signatures
from tokenshard.curation.condition import CONDITION_VERSION, Condition, RowError
from tokenshard.curation.contamination import ItemIndex
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.documents import Batch, Documents, Part, Rows
from tokenshard.errors import InputError, shortened
from tokenshard.files import fingerprint

_TESTED_BYTES = 16 * 2**20
"""A query costs a millisecond or two, so this much of fields is tested at once."""


@dataclass(frozen=True)
class Criteria:
    """What documents are judged by."""

    where: str | None = None
    dedup: str = "none"
    items: Path | None = None
    """A saved `ItemIndex`, named by its content."""

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The marks that judging needs, each with the name of its file."""
        kinds = {
            "where": self.where and f"where-{fingerprint(CONDITION_VERSION, self.where)}",
            "digests": self.dedup != "none" and "digests",
            "bands": self.dedup == "near" and f"bands-{WORDS_VERSION}",
            "items": self.items and f"items-{self.items.stem}",
        }
        return {kind: name for kind, name in kinds.items() if name}

    @cached_property
    def condition(self) -> Condition:
        return Condition(str(self.where))

    @cached_property
    def index(self) -> ItemIndex:
        return ItemIndex.load(Path(str(self.items)))


@dataclass(frozen=True)
class Marks:
    """The marks of one span. Whatever is missing or damaged is worked out again."""

    stem: Path
    """The common start of the marks' file names, which is derived from the span's content."""
    part: Part
    docs: int
    criteria: Criteria

    def _path(self, kind: str) -> Path:
        return Path(f"{self.stem}.{self.criteria.kinds.get(kind, kind)}.npz")

    def missing(self) -> list[str]:
        return [kind for kind in self.criteria.kinds if not self._path(kind).exists()]

    def _load(self, kind: str, *names: str) -> list[NDArray[Any]]:
        if (found := arrays.load(self._path(kind), *names)) is None:
            self.examine([kind])
            return self._load(kind, *names)
        return found

    def lines_and_sizes(self) -> list[NDArray[np.int64]]:
        return self._load("lines", "lines", "sizes")

    def chosen(self) -> NDArray[np.bool_]:
        if not self.criteria.where:
            return np.ones(self.docs, np.bool_)
        return self._load("where", "chosen")[0]

    def fields(self) -> set[str]:
        """Return the dotted names of the condition's fields, and neighbours, that were found."""
        return set(self._load("where", "fields")[0].tolist())

    def keys(self, band: int | None) -> signatures.Hashes:
        """Return the documents' keys for `band`, or their digests if `band` is None."""
        return self._load(*(("digests",) * 2 if band is None else ("bands", str(band))))[0]

    def items(self) -> NDArray[np.int64]:
        if not self.criteria.items:
            return np.full(self.docs, -1)
        return self._load("items", "items")[0]

    def examine(
        self, kinds: list[str], threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> None:
        """Read the span once, and save these kinds of marks, with the documents' lines."""
        criteria, part = self.criteria, self.part
        work: dict[str, Callable[[Batch], NDArray[Any]]] = {"sizes": lambda b: np.diff(b.offsets)}
        work |= {kind: getattr(signatures, kind) for kind in ("digests", "bands") if kind in kinds}
        if "items" in kinds:
            work["items"] = criteria.index.find
        chooser = Chooser(criteria.condition, part) if "where" in kinds else None
        if chooser:
            part = part._replace(reading=replace(part.reading, fields=chooser.fields))

        def measure(rows: Rows) -> tuple[Rows, arrays.Arrays]:
            return rows, {"lines": rows.lines} | {name: do(rows.batch) for name, do in work.items()}

        pieces = []
        for rows, measured in Documents([part]).map_rows(measure, threads, progress):
            pieces.append(measured)
            if chooser:
                chooser.add(rows)
        found = {name: np.concatenate([p[name] for p in pieces], axis=-1) for name in pieces[0]}
        files = {"lines": {name: found[name] for name in ("lines", "sizes")}}
        files |= {kind: {kind: found[kind]} for kind in ("digests", "items") if kind in kinds}
        if "bands" in kinds:
            files["bands"] = {str(band): keys for band, keys in enumerate(found["bands"])}
        if chooser:
            files["where"] = chooser.finish()
        for kind, content in files.items():
            arrays.save(self._path(kind), content)


class Chooser:
    """Gathers the fields of consecutive documents, and tests the condition on many at once."""

    def __init__(self, condition: Condition, part: Part) -> None:
        self._condition, self._path, self._text = condition, part.path, part.reading.text_field
        self.fields = tuple(name for name in condition.columns if name != self._text)
        self._tables: list[Any] = []
        self._lines: list[NDArray[np.int64]] = []
        self._size = 0
        self._masks: list[NDArray[np.bool_]] = []
        self._found: set[str] = set()

    def add(self, rows: Rows) -> None:
        table = self._table(rows)
        if self._tables and (self._size > _TESTED_BYTES or table.schema != self._tables[0].schema):
            self._test()
        self._tables.append(table)
        self._lines.append(rows.lines)
        self._size += table.nbytes + rows.lines.nbytes

    def finish(self) -> dict[str, NDArray[Any]]:
        self._test()
        return {"chosen": np.concatenate(self._masks), "fields": np.array([*self._found], np.str_)}

    def _table(self, rows: Rows) -> Any:
        import pyarrow as pa

        table, count = rows.fields, len(rows.batch)
        if table is None or not table.num_columns:
            table = pa.Table.from_arrays([pa.nulls(count)], ["no field"])
        if self._text not in self._condition.columns:
            return table
        buffers = [None, pa.py_buffer(rows.batch.offsets), pa.py_buffer(rows.batch.text)]
        return table.append_column(
            self._text, pa.Array.from_buffers(pa.large_string(), count, buffers)
        )

    def _test(self) -> None:
        import pyarrow as pa

        try:
            chosen = self._condition.test(pa.concat_tables(self._tables))
        except RowError as error:
            line, text = (
                np.concatenate(self._lines)[error.row],
                shortened(self._condition.text, 200),
            )
            raise InputError(f"{self._path}:{line}: where: {text!r}: {error}") from error
        self._masks.append(chosen.mask)
        self._found |= chosen.found
        self._tables, self._lines, self._size = [], [], 0
