"""What one reading of a span finds out about each of its documents, cached by content.

Each kind of mark has its own file, so a change to one setting leaves the others' marks in use.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation import arrays, signatures
from tokenshard.curation.contamination import ItemIndex
from tokenshard.curation.words import WORDS_VERSION
from tokenshard.documents import Batch, Documents, Part, Rows
from tokenshard.files import fingerprint
from tokenshard.ops import Op, with_fields


@dataclass(frozen=True)
class Criteria:
    """What documents are judged by."""

    ops: tuple[Op, ...] = ()
    dedup: str = "none"
    items: Path | None = None
    """A saved `ItemIndex`, named by its content."""
    min_tokens: int = 0
    max_tokens: int | None = None

    @property
    def has_lengths(self) -> bool:
        """Whether token counts are judged too. They need a tokenizer, so they are not marks."""
        return bool(self.min_tokens or self.max_tokens)

    def fits(self, tokens: NDArray[Any]) -> NDArray[np.bool_]:
        return (self.min_tokens <= tokens) & (tokens <= (self.max_tokens or np.inf))

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The marks that judging needs, each with the name of its file."""
        kinds = {
            op.setting: f"{op.setting}-{fingerprint(op.kind.version, op.value)}" for op in self.ops
        }
        others = {
            "digests": self.dedup != "none" and "digests",
            "bands": self.dedup == "near" and f"bands-{WORDS_VERSION}",
            "items": self.items and f"items-{self.items.stem}",
        }
        return kinds | {kind: name for kind, name in others.items() if name}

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

    def chosen(self) -> NDArray[np.bool_]:
        """Say which documents all the operations choose."""
        mask = np.ones(self.docs, np.bool_)
        for op in self.criteria.ops:
            mask &= self._load(op.setting, "chosen")[0]
        return mask

    def fields(self, op: Op) -> set[str]:
        """Return the dotted names of the fields that an operation saw, and of their neighbours."""
        return set(self._load(op.setting, "fields")[0].tolist())

    def lines(self) -> NDArray[np.int64]:
        return self._load("digests", "lines")[0]

    def keys(self, band: int | None) -> signatures.Hashes:
        """Return the documents' keys for `band`, or their digests if `band` is None."""
        if band is None:
            return self._load("digests", "digests")[0]
        return self._load("bands", str(band))[0]

    def items(self) -> NDArray[np.int64]:
        if not self.criteria.items:
            return np.full(self.docs, -1)
        return self._load("items", "items")[0]

    def examine(
        self, kinds: list[str], threads: int = 1, progress: Callable[[int], None] | None = None
    ) -> None:
        """Read the span once, and save these kinds of marks."""
        ops = [op for op in self.criteria.ops if op.setting in kinds]
        work: dict[str, Callable[[Batch], NDArray[Any]]] = {
            kind: getattr(signatures, kind) for kind in ("digests", "bands") if kind in kinds
        }
        if "items" in kinds:
            work["items"] = self.criteria.index.find
        pieces: list[arrays.Arrays] = []

        def measure(rows: Rows) -> tuple[Rows, arrays.Arrays]:
            return rows, {"lines": rows.lines} | {name: do(rows.batch) for name, do in work.items()}

        def read() -> Iterator[Rows]:
            documents = Documents([with_fields(self.part, ops)])
            for rows, measured in documents.map_rows(measure, threads, progress):
                pieces.append(measured)
                yield rows

        files: dict[str, arrays.Arrays] = {}
        for op, documents in zip(ops, tee(reading := read(), len(ops)), strict=True):
            chosen, fields = op.loaded.apply(documents)
            files[op.setting] = {"chosen": chosen, "fields": np.array([*fields], np.str_)}
        deque(reading, maxlen=0)  # Read the span even if no operation did.
        found = {name: np.concatenate([p[name] for p in pieces], axis=-1) for name in pieces[0]}
        for kind in work.keys() - {"bands"}:
            files[kind] = {kind: found[kind], "lines": found["lines"]}
        if "bands" in work:
            files["bands"] = {str(band): keys for band, keys in enumerate(found["bands"])}
        for kind, content in files.items():
            arrays.save(self._path(kind), content)
