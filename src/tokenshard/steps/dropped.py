"""Accounting for what curation has dropped from a dataset or blend: the list, and the counts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.dropped import REASONS, DroppedList
from tokenshard.curation.marks import Criteria
from tokenshard.engine.storage import Json
from tokenshard.layout.counting import CountTokens
from tokenshard.layout.spool import Spool
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.files import SourceFile
from tokenshard.sources.items import Items
from tokenshard.sources.judging import CuratedFile, marks_of, masked
from tokenshard.units import plural

_MOST_MATCHED = 10


class CuratedSource(NamedTuple):
    name: str
    settings: Json
    files: Sequence[SourceFile]
    """The source's curated files. If two have the same name, the later of those read is used."""


def _dropped(
    cache: SourceCache, source: CuratedSource, reach: Mapping[str, int]
) -> Iterator[tuple[CuratedFile, Chunk, NDArray[np.void]]]:
    """Yield the dropped documents of a source, one chunk at a time.

    Each item has the file, the chunk masked to its dropped documents, and the rows of those that
    lie within `reach`.
    """
    read = {file.listed.name: file for file in source.files if file.key in reach}
    cache.require(read.values())
    for _, file in sorted(read.items()):
        scanned = cache.get(file)
        assert isinstance(scanned, CuratedFile)
        for chunk, rows, passed in scanned.dropped(reach[file.key]):
            if passed:
                mask = np.bincount(rows["doc"], minlength=chunk.span.docs) > 0
                marks = marks_of(cache.folder / "curation", chunk, Criteria())
                yield scanned, masked(chunk, mask, marks), rows[:passed]


def write_list(
    path: Path,
    cache: SourceCache,
    spool: Spool,
    sources: Sequence[CuratedSource],
    reach: Mapping[str, int],
    items: Items | None,
) -> Json:
    """Write the list of dropped documents, and return their counts for the manifest.

    `reach` maps each file's key to the number of its leading documents that the shards take. Only
    documents dropped before the last of those are counted, so the counts do not depend on how far
    the jobs read.
    """
    chunks = {c.name: c for source in sources for _, c, _ in _dropped(cache, source, reach)}
    ranges = cache.chunk_ranges(chunk for chunk in chunks.values() if not spool.has(chunk))
    cache.perform([CountTokens(spool, each, 1) for each in ranges])
    places, ignored = items.places() if items else (None, 0)
    with DroppedList(path) as listed:
        for source in sources:
            for scanned, chunk, rows in _dropped(cache, source, reach):
                curator = cache.curators[scanned.file.curator]
                tokens = np.diff(spool.index(chunk).offsets)[: len(rows)]
                listed.add(
                    source.name, curator.names, curator.number(scanned.file), rows, tokens, places
                )
    counted = [{"name": s.name, **s.settings, "dropped": listed.counts(s.name)} for s in sources]
    if places is None:
        return {"sources": counted}
    ranked = sorted(listed.matched_items.items(), key=lambda item: (-item[1], item[0]))
    most = [
        {"file": file, "line": line, "docs": docs} for (file, line), docs in ranked[:_MOST_MATCHED]
    ]
    return {
        "sources": counted,
        "items": {"count": len(places.line), "ignored": ignored, "most_matched": most},
    }


def sentence_of(counts: Json) -> str:
    docs = {r: sum(each["dropped"][r]["docs"] for each in counts["sources"]) for r in REASONS}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in docs.items() if count)
    return f"{plural(sum(docs.values()), 'document')} dropped" + (reasons and f" ({reasons})")
