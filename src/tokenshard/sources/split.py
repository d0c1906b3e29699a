"""A record of which documents a build held out, and which files it could train on."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.signatures import digests
from tokenshard.files import fingerprint
from tokenshard.sources.chunks import Excerpt, documents_of
from tokenshard.sources.files import ScannedFile, SourceFile

Hashes = NDArray[np.uint64]
"""A 64-bit hash of each document's text."""
_NONE = np.zeros(0, np.uint64)


def hashes_in(excerpts: Iterable[Excerpt]) -> Hashes:
    return np.concatenate([_NONE, *documents_of(excerpts).map(lambda batch: digests(batch)[0])])


def place_of(file: SourceFile) -> str:
    """Return a name for the file that stays the same when its content or revision changes."""
    listed = file.listed
    if listed.hub_file:
        return f"hf://{listed.hub_file.repo.repo_id}/{listed.name}"
    return os.path.relpath(listed.location) if listed.local else listed.location


class KnownFile(NamedTuple):
    size: int
    sha256: str | None = None
    """The file's hash, or None if the build never opened it."""
    docs: int = 0
    is_curated: bool = False

    @classmethod
    def of(cls, file: SourceFile, scanned: ScannedFile | None) -> "KnownFile":
        if scanned is None:
            return cls(file.listed.size)
        scan = scanned.original.scan
        return cls(scan.size, scan.sha256, scan.docs, scanned.scan.docs < scan.docs)


class HeldFile(NamedTuple):
    """The held-out leading documents of one file, recorded as their hashes."""

    place: str
    size: int
    sha256: str
    packed: bytes

    @property
    def hashes(self) -> Hashes:
        return np.frombuffer(self.packed, "<u8")


@dataclass(frozen=True)
class Split:
    key: str
    held: list[HeldFile]
    training: dict[str, KnownFile]
    """The files that the build could train on, keyed by `place_of`."""

    @classmethod
    def of(
        cls,
        validation: Sequence[Excerpt],
        files: Iterable[SourceFile],
        training: dict[str, KnownFile],
        other: "Split | None",
    ) -> "Split":
        """Hash the validation documents, unless `other` has the very same ones."""
        by_path = {file.path.absolute(): file for file in files}
        parts = [
            (by_path[path], list(excerpts))
            for path, excerpts in groupby(validation, lambda each: each.chunk.path.absolute())
        ]
        key = fingerprint([[(e.chunk.name, *e[1:]) for e in excerpts] for _, excerpts in parts])
        if other and other.key == key:
            packed = [held.packed for held in other.held]
        else:
            packed = [hashes_in(excerpts).astype("<u8").tobytes() for _, excerpts in parts]
        held = [
            HeldFile(place_of(file), file.listed.size, excerpts[0].chunk.file_sha256, own)
            for (file, excerpts), own in zip(parts, packed, strict=True)
        ]
        return cls(key, held, training)

    @property
    def hashes(self) -> Hashes:
        return np.concatenate([_NONE, *(held.hashes for held in self.held)])

    @property
    def docs(self) -> int:
        return sum(len(held.hashes) for held in self.held)

    def training_docs_in(self, later: HeldFile) -> tuple[float, bool]:
        """Return how many leading documents of a later build's file were in these training files.

        The second value is True if the count is exact, and False if it is only an upper bound.
        """
        for known in self.training.values():
            if known.sha256 == later.sha256:
                return math.inf, not known.is_curated
        if (former := self.training.get(later.place)) is None:
            return 0, True
        if former.sha256 is None:
            return math.inf, former.size == later.size
        starts = (held.packed for held in self.held if held.place == later.place)
        only_grew = any(later.packed.startswith(start) for start in starts)
        return former.docs if only_grew else math.inf, only_grew and not former.is_curated
