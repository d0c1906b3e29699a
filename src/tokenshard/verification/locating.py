"""Finding a dataset's documents in the corpus, by the origins beside its shards.

A dataset without origins holds the corpus's documents in order, with validation first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from tokenshard.documents import Documents, Part, Rows
from tokenshard.errors import InputError
from tokenshard.formats import origins
from tokenshard.manifest.model import ShardSetEntry


def validation(entry: ShardSetEntry, shards: list[Path], documents: Documents) -> Documents:
    """Return the documents that the validation `shards` hold, in the corpus's order."""
    if not entry.origins:
        return documents.head(entry.held_out[0].docs)
    names, lines = _FileNames(documents, entry.path), defaultdict[Path, list[int]](list)
    for shard in (entry.format.open(path, entry.vocab_size) for path in shards):
        for file, line in origins.read_lines(shard.origins_path, shard.tokens):
            lines[names.path(file)].append(line)
    kept = []
    for path, parts in groupby(documents.parts, key=lambda part: part.path):
        for part in _holding(list(parts), wanted := np.array(lines[path], np.int64)):
            found = [rows.lines for rows in Documents([part]).rows()]
            if part.span and found and (mask := np.isin(np.concatenate(found), wanted)).any():
                span = replace(part.span, docs=int(mask.sum()))
                kept.append(part._replace(span=span, keep=np.packbits(mask).tobytes()))
    return Documents(kept)


def documents_at(
    entry: ShardSetEntry,
    shards: list[Path],
    numbers: Iterable[int],
    documents: Documents,
    first: int,
) -> dict[int, Rows]:
    """Return the documents that have these numbers in consecutive `shards`.

    Only the spans that hold them are read. `first` is the number of documents before these shards.
    """
    if not entry.origins:
        found = _by_number(documents, (first + number for number in numbers))
        return {number - first: row for number, row in found.items()}
    names, wanted = _FileNames(documents, entry.path), defaultdict[Path, dict[int, int]](dict)
    for number, origin in _origins_of(entry, shards, numbers):
        wanted[names.path(origin.file)][origin.line] = number
    return {
        wanted[path][line]: row
        for path, parts in groupby(documents.parts, key=lambda part: part.path)
        for line, row in _at_lines(list(parts), np.array([*wanted[path]], np.int64))
    }


def _origins_of(
    entry: ShardSetEntry, shards: list[Path], numbers: Iterable[int]
) -> Iterator[tuple[int, origins.Origin]]:
    wanted, first = np.array(sorted(numbers), np.int64), 0
    for path in shards:
        shard = entry.format.open(path, entry.vocab_size)
        starts = shard.recorded_bounds()[:-1]
        starts = starts[starts >= 0]
        for number in wanted[(first <= wanted) & (wanted < first + len(starts))].tolist():
            yield number, shard.origin(int(starts[number - first]))
        first += len(starts)


def _holding(parts: list[Part], lines: np.ndarray) -> list[Part]:
    """Return the parts that may hold these lines. `parts` are one file's, in order."""
    firsts = np.array([part.span.line if part.span else 1 for part in parts])
    wanted = np.isin(firsts, firsts[firsts.searchsorted(lines, "right") - 1])
    return [parts[number] for number in np.flatnonzero(wanted)]


def _at_lines(parts: list[Part], lines: np.ndarray) -> Iterator[tuple[int, Rows]]:
    for rows in Documents(_holding(parts, lines)).rows():
        for at in np.flatnonzero(np.isin(rows.lines, lines)).tolist():
            yield int(rows.lines[at]), rows.slice(at, at + 1)


def _by_number(documents: Documents, numbers: Iterable[int]) -> dict[int, Rows]:
    """Return the documents with these numbers, reading only the spans needed."""
    wanted, found, start = np.array(sorted(numbers), np.int64), {}, 0
    for part in documents.parts:
        span = Documents([part])
        first, stop = start, start + span.docs
        if ((first <= wanted) & (wanted < stop)).any():
            for rows in span.rows():
                for at in wanted[(first <= wanted) & (wanted < first + len(rows.batch))] - first:
                    found[first + int(at)] = rows.slice(at, at + 1)
                first += len(rows.batch)
        start = stop
    return found


class _FileNames:
    """Resolves listed file names to the corpus's files.

    A name means the file whose path ends with it, or else the corpus's only file.
    """

    def __init__(self, documents: Documents, listed_in: Path | str) -> None:
        self._paths = list(dict.fromkeys(part.path for part in documents.parts))
        self._listed_in, self._by_name = listed_in, defaultdict[str, list[Path]](list)
        for each in sorted(self._paths, key=lambda each: len(each.parts)):
            self._by_name[each.name].append(each)

    def path(self, name: str) -> Path:
        ending = Path(name).parts
        named = [p for p in self._by_name[Path(name).name] if p.parts[-len(ending) :] == ending]
        if not named and len(self._paths) > 1:
            raise InputError(f"{self._listed_in}: it lists {name}.\nGive --docs their first names.")
        return (named or self._paths)[0]
