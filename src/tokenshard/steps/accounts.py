"""Checking that no document has gone missing between the files and the shards."""

from collections.abc import Iterable

from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.formats import origins
from tokenshard.steps.dataset import Dataset
from tokenshard.steps.shard_set import ShardSet


def require_balance(shards: ShardSet, manifest: Json) -> None:
    """Raise unless the scans, the shards' origins and the counts in `manifest` all agree.

    A budget leaves documents unread, so under one the scans give only an upper bound.
    """
    [entry] = manifest[shards.section]
    if isinstance(shards, Dataset):
        laid_out, cap = entry["stats"]["docs_total"], shards.cap.tokens
        read = sum(file["docs"] for file in manifest["docs_meta"]["files"])
        accounted = laid_out + sum(_dropped(entry.get("curation", {})))
        is_cut = cap is not None and entry["stats"]["tokens_train"] >= cap
        if accounted > read or (accounted < read and not is_cut):
            raise _unbalanced(shards, f"{read:,} were read, but {accounted:,} written or dropped")
    else:
        laid_out = sum(part["docs"] for part in (entry["val"], entry["test"], *entry["phases"]))
    placed = sum(origins.count_beginning(shards.build.root / name) for name in entry["origins"])
    delimiters = shards.spool.delimiters
    may_be_empty = delimiters is not None and set(delimiters) == {None}  # No shard shows those.
    if placed > laid_out or (placed < laid_out and not may_be_empty):
        raise _unbalanced(shards, f"{laid_out:,} were laid out, but the shards have {placed:,}")


def _dropped(curation: Json) -> Iterable[int]:
    sources = curation.get("sources", ())
    return (counts["docs"] for source in sources for counts in source["dropped"].values())


def _unbalanced(shards: ShardSet, cause: str) -> InputError:
    return InputError(
        f"{shards.folder}: the documents do not add up: {cause}.\n"
        f"Delete this folder, and steps and spool under {shards.build.private}, and run the same "
        "command again. If this repeats, it is a fault in tokenshard: please report it."
    )
