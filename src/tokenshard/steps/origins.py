"""Keeping the origins files in a folder up to date with its shards."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from tokenshard.engine import storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import SavedPlan, plan_path
from tokenshard.errors import changed_meanwhile
from tokenshard.files import fingerprint, partial, sha256_file
from tokenshard.formats import FORMATS, origins
from tokenshard.layout.folders import ShardPlan
from tokenshard.parallel import ordered_map


class PlannedOrigins(NamedTuple):
    """One origins file and its shard's first file, by their names in the data folder."""

    name: str
    shard: str
    build_key: str

    @classmethod
    def of(cls, ledger: Ledger, plan: ShardPlan) -> "PlannedOrigins":
        path = FORMATS[plan.format].origins_path(plan.stem)
        key = fingerprint(origins.VERSION, plan.build_key, plan.names)
        return cls(ledger.name(path), ledger.name(plan.paths[0]), key)


def remove_stale(ledger: Ledger, folder: Path, planned: Sequence[PlannedOrigins]) -> None:
    """Remove the origins files that describe no current shard."""
    keys = {ledger.root / each.name: each.build_key for each in planned}
    for path in origins.files_under(folder):
        # The folder was copied without `.build/`, so the ledger does not know this file.
        if not ledger.written(path) and origins.is_ours(path):
            ledger.note(path, "", "built", sha256_file(path))
            if path in keys:
                continue  # Left for `write_missing`, which keeps it if its bytes are right.
        if path not in keys or not ledger.confirm(path, keys[path]):
            ledger.remove(path)


def write_missing(
    ledger: Ledger, planned: Sequence[PlannedOrigins], threads: int
) -> dict[str, str]:
    """Write each origins file that is not yet there, and return the hashes of all, by name."""

    def write(each: PlannedOrigins) -> str:
        path = ledger.root / each.name
        if record := ledger.confirm(path, each.build_key):
            return record.sha256
        if (saved := storage.load(plan_path(ledger, each.shard), SavedPlan)) is None:
            raise changed_meanwhile()
        plan: ShardPlan = storage.typed(saved.fields, resolve_name(saved.kind))
        with partial(path) as temporary:
            origins.write(temporary, plan.origins(), plan.tokens)
            return ledger.install(temporary, path, each.build_key).sha256

    hashes = ordered_map(write, planned, threads)
    return {each.name: sha256 for each, sha256 in zip(planned, hashes, strict=True)}
