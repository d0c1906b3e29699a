"""The list of documents that curation dropped: checking it, and leaving them out of a corpus."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard.documents import Documents, Part
from tokenshard.errors import InputError
from tokenshard.files import sha256_file
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import Curation, ShardSetEntry
from tokenshard.units import plural
from tokenshard.verification.findings import Findings


def check_dropped(
    listing: Listing, entry: ShardSetEntry, documents: Documents | None, findings: Findings
) -> Documents | None:
    """Check the entry's list of dropped documents, if any, and return the documents it kept."""
    if entry.curation is None:
        return documents
    path = listing.path(entry.curation.path)
    if entry.published is not None and not path.exists():
        findings.add("dropped", "skipped", "The list of dropped documents is not published.")
        return None
    with findings.catching("dropped"):
        docs = _check_counts(path, entry.curation)
        kept = documents and _without(documents, path)
        findings.add("dropped", "ok", f"{plural(docs, 'document')} listed, as the manifest counts.")
        return kept
    return None


def _grouped(path: Path, keys: list[str], *aggregations: tuple[str, str]) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(pa.OSFile(bytes(path))) as file:
            for number in range(file.num_row_groups):
                table = file.read_row_group(number, [*keys, aggregations[0][0]])
                yield table.group_by(keys, use_threads=False).aggregate(list(aggregations))
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{path}: not a list of dropped documents.\nBuild it again.") from error


def _check_counts(path: Path, curation: Curation) -> int:
    if not path.is_file():
        raise InputError(f"{path}: it is missing.\nBuild it again.")
    if sha256_file(path) != curation.sha256:
        raise InputError(f"{path}: its SHA-256 is not the manifest's.\nBuild it again.")
    found, stated = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for table in _grouped(path, ["source", "reason"], ("tokens", "sum"), ("tokens", "count")):
        for row in table.to_pylist():
            found[row["source"], row["reason"], "docs"] += row["tokens_count"]
            found[row["source"], row["reason"], "tokens"] += row["tokens_sum"] or 0
    for source in curation.sources:
        for reason, counts in source.dropped.items():
            stated[source.name, reason, "docs"] += counts.docs
            stated[source.name, reason, "tokens"] += counts.tokens
    if found != stated:
        raise InputError(f"{path}: the manifest counts other documents.\nBuild it again.")
    return sum(count for (_, _, unit), count in found.items() if unit == "docs")


class FileNames:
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


def _without(documents: Documents, path: Path) -> Documents:
    names, pieces = FileNames(documents, path), defaultdict(list)
    for table in _grouped(path, ["file"], ("line", "list")):
        for name, lines in zip(table["file"].to_pylist(), table["line_list"], strict=True):
            pieces[names.path(str(name))].append(np.asarray(lines.values))
    dropped = {file: np.sort(np.concatenate(each)) for file, each in pieces.items()}

    def kept(part: Part) -> Part:
        if part.span is None or (listed := dropped.get(part.path)) is None:
            return part
        lines = np.concatenate([rows.lines for rows in Documents([part]).rows()])
        mask = listed[np.searchsorted(listed, lines).clip(max=len(listed) - 1)] != lines
        span = replace(part.span, docs=int(mask.sum()))
        return part._replace(span=span, keep=np.packbits(mask).tobytes())

    return Documents(list(map(kept, documents.parts)))
