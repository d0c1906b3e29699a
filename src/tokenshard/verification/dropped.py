"""Checking the list of dropped documents against the manifest."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenshard.errors import InputError
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import Curation, ShardSetEntry
from tokenshard.units import plural
from tokenshard.verification.findings import Findings


def check_dropped(listing: Listing, entry: ShardSetEntry, findings: Findings) -> None:
    if entry.curation is None:
        return
    path = listing.path(entry.curation.path)
    if entry.published is not None and not path.exists():
        findings.add("dropped", "skipped", "The list of dropped documents is not published.")
        return
    with findings.catching("dropped"):
        docs = _check_counts(listing, entry.curation)
        findings.add("dropped", "ok", f"{plural(docs, 'document')} listed, as the manifest counts.")


def _totals(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(pa.OSFile(bytes(path))) as file:
            for number in range(file.num_row_groups):
                table = file.read_row_group(number, ["source", "reason", "tokens"])
                groups = table.group_by(["source", "reason"], use_threads=False)
                yield from groups.aggregate([("tokens", "sum"), ("tokens", "count")]).to_pylist()
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{path}: not a list of dropped documents.\nBuild it again.") from error


def _check_counts(listing: Listing, curation: Curation) -> int:
    path = listing.intact(curation.path, curation.sha256)
    found, stated = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for row in _totals(path):
        found[row["source"], row["reason"], "docs"] += row["tokens_count"]
        found[row["source"], row["reason"], "tokens"] += row["tokens_sum"] or 0
    for source in curation.sources:
        for reason, counts in source.dropped.items():
            stated[source.name, reason, "docs"] += counts.docs
            stated[source.name, reason, "tokens"] += counts.tokens
    if found != stated:
        raise InputError(f"{path}: the manifest counts other documents.\nBuild it again.")
    return sum(count for (_, _, unit), count in found.items() if unit == "docs")
