"""Sorted runs: the intermediate files used to shuffle a group that is too large for one job.

A run holds documents in the order of their sort keys, so any range of keys is one long read. It is
made from some chunks, or by merging one range of keys from other runs.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from tokenshard.engine import storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError
from tokenshard.files import atomic, discard, locked
from tokenshard.ids import Ids, id_dtype
from tokenshard.layout.gathering import ROW, Member, Rows, Spooled, Store, Table, within
from tokenshard.layout.spool import Spool

_BLOCK_BYTES = 2**17
_READ_BYTES = 2**22
_FENCE_DOCS = 1024
_TOKENS, _ROWS, _NAMES = range(3)
"""The sections of a run's file."""


class Inputs(NamedTuple):
    """Where some documents of a group are read from: the spool, or the runs with these names."""

    members: list[Member]
    runs: list[str]


class RunPlan(NamedTuple):
    """The plan of a run, which holds the documents of `inputs` with `low <= key < high`."""

    inputs: Inputs
    low: int
    high: int


@dataclass(frozen=True)
class _Index:
    sizes: list[int]
    checksums: list[list[int]]
    """For each section, the CRC-32 of each block."""
    keys: list[int]
    starts: list[int]
    """The key and the first token of one document in every `_FENCE_DOCS`."""


@dataclass(frozen=True)
class SortedRuns:
    """The runs of one dataset or blend. One that is missing or damaged is made again."""

    folder: Path
    spool: Spool

    def plan_path(self, name: str) -> Path:
        return self.folder / f"{name}.plan"

    def paths(self, name: str) -> tuple[Path, Path]:
        """Return the run's file and that of its index."""
        return self.folder / f"{name}.run", self.folder / f"{name}.index"

    def has(self, name: str) -> bool:
        return all(path.exists() for path in self.paths(name))

    def open(self, inputs: Inputs) -> list[Store]:
        spooled = (Spooled(self.spool, member) for member in inputs.members)
        return [*spooled, *(_Run(self, name) for name in inputs.runs)]

    def done_with(self, inputs: Inputs) -> None:
        """Release the chunks in `inputs`. No other job should need them."""
        for member in inputs.members:
            self.spool.release(member.chunk)

    def release(self, name: str) -> None:
        for path in self.paths(name):
            path.unlink(missing_ok=True)

    def release_all(self) -> None:
        """Delete the runs but keep their plans, just as the shards' plans are kept."""
        for path in self.folder.glob("*"):
            if path.suffix != ".plan":
                path.unlink(missing_ok=True)

    def make(self, name: str) -> None:
        """Write the run unless an intact copy exists. Jobs that want the same run take turns."""
        with locked(self.folder / f"{name}.lock"):
            if _Run(self, name).is_sound():
                return
            # Delete the damaged run first. If this job is stopped, the next run sees that the run
            # is missing and can spread the rebuilding over several jobs.
            self.release(name)
            if (plan := storage.load(self.plan_path(name), RunPlan)) is None:
                raise discard(self.plan_path(name))
            self._write(name, plan)
            self.done_with(plan.inputs)

    def _write(self, name: str, plan: RunPlan) -> None:
        stores = self.open(plan.inputs)
        table = Table.of(stores, plan.low, plan.high)
        ids = table.gather(stores, id_dtype(self.spool.vocab_size))
        known = {number: text for store in stores for number, text in store.names().items()}
        names = [(number, known[number]) for number in np.unique(table.rows["file"]).tolist()]
        sections = [
            ids.view(np.uint8).data,
            table.rows.view(np.uint8).data,
            memoryview(json.dumps(names).encode()),
        ]
        path, index_path = self.paths(name)
        with atomic(path) as temporary, temporary.open("wb") as file:
            file.writelines(sections)
        fences = (each[::_FENCE_DOCS].tolist() for each in (table.rows["key"], table.offsets()))
        index = _Index(list(map(len, sections)), list(map(_checksums, sections)), *fences)
        storage.save(index_path, index)


def _checksums(data: memoryview) -> list[int]:
    return [crc32(data[at : at + _BLOCK_BYTES]) for at in range(0, len(data), _BLOCK_BYTES)]


class _Run:
    """Reads a run through the `Store` protocol."""

    def __init__(self, runs: SortedRuns, name: str) -> None:
        self._runs, self._name = runs, name
        self._path, self._index_path = runs.paths(name)
        self._saved = storage.load(self._index_path, _Index)

    @property
    def _index(self) -> _Index:
        return self._saved or self._repair()

    def _repair(self) -> _Index:
        self._runs.make(self._name)
        if (index := storage.load(self._index_path, _Index)) is None:
            raise self._unreliable()
        self._saved = index
        return index

    def _unreliable(self) -> InputError:
        return InputError(
            f"{self._path}: this file was just written, and does not read back the same.\n"
            "Check the disk, and run the same command again."
        )

    def is_sound(self) -> bool:
        return self._saved is not None and all(
            self._checked(section, at, min(at + _READ_BYTES, size)) is not None
            for section, size in enumerate(self._saved.sizes)
            for at in range(0, size, _READ_BYTES)
        )

    def _checked(self, section: int, start: int, stop: int) -> memoryview | None:
        """Return these bytes of a section, or None if they are lost or damaged."""
        index, first, last = self._index, start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES)
        low, high = first * _BLOCK_BYTES, min(last * _BLOCK_BYTES, index.sizes[section])
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(sum(index.sizes[:section]) + low)
            data = memoryview(file.read(high - low))
            if _checksums(data) == index.checksums[section][first:last]:
                return data[start - low : stop - low]
        return None

    def _bytes(self, section: int, start: int, stop: int) -> memoryview:
        if (data := self._checked(section, start, stop)) is None:
            self._repair()
            if (data := self._checked(section, start, stop)) is None:
                raise self._unreliable()
        return data

    def find(self, low: int, high: int) -> tuple[Rows, NDArray[np.int64]]:
        index, step = self._index, _FENCE_DOCS * ROW.itemsize
        first, last = max(bisect_left(index.keys, low) - 1, 0), bisect_left(index.keys, high)
        data = self._bytes(_ROWS, first * step, min(last * step, index.sizes[_ROWS]))
        rows = np.frombuffer(data, ROW)
        starts = index.starts[first] + np.cumsum(rows["length"]) - rows["length"]
        chosen = within(rows["key"], low, high)
        return rows.take(chosen), starts[chosen]

    def read(self, start: int, stop: int) -> Iterator[Ids]:
        dtype = id_dtype(self._runs.spool.vocab_size)
        low, high = start * dtype.itemsize, stop * dtype.itemsize
        for at in range(low - low % _BLOCK_BYTES, high, _READ_BYTES):
            data = self._bytes(_TOKENS, max(at, low), min(at + _READ_BYTES, high))
            yield np.frombuffer(data, dtype)

    def names(self) -> dict[int, str]:
        return dict(json.loads(bytes(self._bytes(_NAMES, 0, self._index.sizes[_NAMES]))))


@dataclass(frozen=True)
class SortRuns(Plan):
    rule = "shuffle"

    runs: SortedRuns
    names: list[str]
    text_bytes: int
    """The size of the text from which the tokens that this task reads were encoded."""

    def resources(self) -> Reservation:
        """Reserve enough time to encode the documents again, in case their chunks are gone."""
        return Reservation(self.text_bytes / self.runs.spool.bytes_per_second)

    def run(self, ledger: Ledger, threads: int) -> None:
        for name in self.names:
            self.runs.make(name)
