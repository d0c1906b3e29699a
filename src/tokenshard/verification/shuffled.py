"""Finding the text of a shuffled dataset's documents, by the origins beside its shards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from tokenshard.documents import Documents, Part
from tokenshard.formats.origins import Origin
from tokenshard.manifest.model import ShardSetEntry
from tokenshard.verification.dropped import FileNames


def origins_of(
    entry: ShardSetEntry, paths: Iterable[Path], numbers: Iterable[int]
) -> dict[int, Origin]:
    """Return the origins of the documents that have these numbers in consecutive shards."""
    wanted, found, first = np.array(sorted(numbers), np.int64), {}, 0
    for path in paths:
        shard = entry.format.open(path, entry.vocab_size)
        starts = shard.recorded_bounds()[:-1]
        starts = starts[starts >= 0]
        for number in wanted[(first <= wanted) & (wanted < first + len(starts))].tolist():
            found[number] = shard.origin(int(starts[number - first]))
        first += len(starts)
    return found


def pick(documents: Documents, origins: dict[int, Origin], where: str) -> dict[int, str]:
    """Return the text at each origin that has one. Only the spans that hold them are read."""
    names, numbers = FileNames(documents, where), defaultdict[Path, dict[int, int]](dict)
    for number, origin in origins.items():
        numbers[names.path(origin.file)][origin.line] = number
    return {
        numbers[path][line]: text
        for path, parts in groupby(documents.parts, key=lambda part: part.path)
        for line, text in _at_lines(list(parts), np.array([*numbers[path]], np.int64))
    }


def _at_lines(parts: list[Part], lines: np.ndarray) -> Iterator[tuple[int, str]]:
    """Yield the line and text of each document at `lines`. `parts` are one file's, in order."""
    firsts = np.array([part.span.line if part.span else 1 for part in parts])
    for first in np.unique(firsts[firsts.searchsorted(lines, "right") - 1]):
        for rows in Documents([parts[n] for n in np.flatnonzero(firsts == first)]).rows():
            for at in np.flatnonzero(np.isin(rows.lines, lines)).tolist():
                yield int(rows.lines[at]), rows.batch.slice(at, at + 1).texts()[0]
