"""Warning when a build changes the validation documents of a dataset or blend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.engine import storage
from tokenshard.engine.storage import Json
from tokenshard.manifest import writing
from tokenshard.sources.chunks import Excerpt
from tokenshard.sources.files import SourceFile
from tokenshard.sources.split import Hashes, HeldFile, KnownFile, Split, hashes_in, place_of
from tokenshard.steps.blend import Blend
from tokenshard.steps.dataset import Dataset
from tokenshard.steps.shard_set import ShardSet
from tokenshard.units import plural

_CHANGED = "validation has changed, so earlier scores cannot be compared with new ones."


def warn_if_moved(shards: ShardSet) -> None:
    """Warn if validation differs from the last build's, and record it for the next build."""
    path = shards.build.private / "validation" / shards.section / f"{shards.name}.json"
    sources, before = _Sources.of(shards), storage.load(path, Split)
    excerpts = shards.validation_excerpts()
    now = Split.of(excerpts, shards.files(), sources.known(), before)
    message = None
    if before is None and (listed := _Listed.of(shards)):
        before = listed.split(sources, now)
        size = now.docs, sum(map(shards.cache.text_bytes, excerpts))
        if before is None and size != (listed.docs, listed.text_bytes):
            message = (
                f"It had {plural(listed.docs, 'document')}, and has {now.docs:,}. How many crossed "
                f"to or from training is not known. {_advice(shards, listed.docs)}"
            )
    if before and before.docs and (crossings := _crossings(before, now, sources)):
        message = f"{crossings} {_advice(shards, before.docs)}"
    if message:
        console.warn(f"{shards.folder}: {_CHANGED} {message}")
    storage.save(path, now)


@dataclass(frozen=True)
class _Sources:
    shards: ShardSet
    training: dict[str, list[SourceFile]]
    """The files that training draws on, whether or not its budget reaches them, by source."""

    @classmethod
    def of(cls, shards: ShardSet) -> "_Sources":
        if isinstance(shards, Dataset):
            return cls(shards, {"": shards.corpus.kept})
        assert isinstance(shards, Blend)
        training: dict[str, list[SourceFile]] = {}
        for entry in shards.sources.trained_on.values():
            training.setdefault(entry.name, []).extend(shards.sources.curated.files(entry))
        return cls(shards, training)

    @property
    def files(self) -> list[SourceFile]:
        return [file for files in self.training.values() for file in files]

    def known(self) -> dict[str, KnownFile]:
        scanned = self.shards.cache.scanned
        return {place_of(file): KnownFile.of(file, scanned.get(file.key)) for file in self.files}

    def count_trained_on(self, held: HeldFile, wanted: Hashes) -> tuple[int, bool]:
        """Count how many of a file's former validation documents are now available to training.

        Also return whether the count is exact. If not, it is an upper bound.
        """
        cache, missing = self.shards.cache, wanted
        for file in self.files:
            scanned = cache.scanned.get(file.key)
            is_copy = scanned is not None and scanned.original.scan.sha256 == held.sha256
            if not is_copy and place_of(file) != held.place:
                continue
            # No budget reaches this file yet, and it is not worth reading just for this count.
            if not cache.is_ready(file):
                return len(wanted), not file.curator
            for excerpt in cache.get(file).excerpts():
                if not len(missing := missing[~np.isin(missing, hashes_in([excerpt]))]):
                    return len(wanted), True
        return len(wanted) - len(missing), True


def _crossings(before: Split, now: Split, sources: _Sources) -> str | None:
    """Say how many documents have left and joined validation, if any have."""
    old, new = before.hashes, now.hashes
    left = joined = to_training = from_training = 0
    is_exact = all_judged = True
    for held in before.held:
        if len(leaving := held.hashes[~np.isin(held.hashes, new)]):
            left += len(leaving)
            crossed, is_known = sources.count_trained_on(held, leaving)
            to_training += crossed
            all_judged &= is_known
    for held in now.held:
        if len(joining := np.flatnonzero(~np.isin(held.hashes, old))):
            docs, is_known = before.training_docs_in(held)
            joined += len(joining)
            from_training += (crossed := int((joining < docs).sum()))
            is_exact &= is_known or not crossed
    if not (left or joined):
        return None
    others = {"new": joined - from_training, "gone": left - to_training}
    rest = ", and ".join(f"{n:,} {'is' if n == 1 else 'are'} {w}" for w, n in others.items() if n)
    return (
        f"{'' if all_judged else 'Up to '}"
        f"{plural(to_training, 'document')} moved from validation to training, and "
        f"{'' if is_exact else 'up to '}{from_training:,} from training to validation"
        f"{rest and '; '}{rest}."
    )


def _advice(shards: ShardSet, docs: int) -> str:
    is_chosen = any(source.settings.get("where") for source in shards.curated_sources())
    return _how_to_pin(shards, docs) + " Keep `where` as it is, too." * is_chosen


def _how_to_pin(shards: ShardSet, docs: int) -> str:
    if isinstance(shards, Blend):
        return "To pin it, give every phase's blend file a `valid` list of files that never change."
    count = remedies(f"to pin it, set <num_val_docs>, which was {docs:,}")
    glob = remedies("give `<docs>` a glob under which no new file sorts first")
    return f"{count} {glob if len(shards.files()) > 1 else ''}".strip()


class _ListedSource(NamedTuple):
    name: str
    files: list[Json]
    val_docs: int
    is_trained_on: bool


class _Listed(NamedTuple):
    """What the manifest says about the last build, which is all that the first release recorded."""

    sources: list[_ListedSource]
    docs: int
    text_bytes: int

    @classmethod
    def of(cls, shards: ShardSet) -> "_Listed | None":
        own = writing.last_listed(shards.build, shards.folder)
        entry = own[shards.section][0] if own else {}
        if not own or "published" in entry or "validation_bytes" not in entry:
            return None
        text_bytes = entry["validation_bytes"]["text"]
        if isinstance(shards, Dataset):
            docs, files = entry["stats"]["docs_val"], own["docs_meta"].get("files", [])
            return cls([_ListedSource("", files, docs, True)], docs, text_bytes) if docs else None
        held = {source["name"]: source["docs"] for source in entry["val"]["sources"]}
        phases = (source for phase in entry["phases"] for source in phase["sources"])
        trained = {each["name"] for source in phases for each in source["entries"]}
        sources = [  # If two sources have the same name, the held-out one comes first.
            _ListedSource(s["name"], s["files"], held.pop(s["name"], 0), s["name"] in trained)
            for s in entry["sources"]
        ]
        return cls(sources, entry["val"]["docs"], text_bytes) if entry["val"]["docs"] else None

    def split(self, sources: _Sources, now: Split) -> Split | None:
        """Find the former validation documents in today's files, if they are still there."""
        cache, files = sources.shards.cache, list(sources.shards.files())
        excerpts, training = list[Excerpt](), dict[str, KnownFile]()
        for source in self.sources:
            left, namesakes = source.val_docs, _by_name(files, sources.training.get(source.name))
            for listed in source.files:
                candidates = namesakes.get(listed["name"], [])
                if source.is_trained_on:
                    place = place_of(candidates[0]) if candidates else listed["sha256"]
                    training[place] = KnownFile(0, listed["sha256"], listed["docs"])
                if docs := min(left, listed["docs"]):
                    scans = [cache.get(file) for file in candidates if file.at_hand]
                    scans = [s for s in scans if s.scan.sha256 == listed["sha256"]] or scans
                    excerpts += scans[0].excerpts(0, docs) if scans else ()
                    left -= docs
        found = sum(stop - first for _, first, stop in excerpts)
        if (found, sum(map(cache.text_bytes, excerpts))) != (self.docs, self.text_bytes):
            return None
        return Split.of(excerpts, files, training, now)


def _by_name(
    files: Sequence[SourceFile], preferred: Sequence[SourceFile] | None
) -> dict[str, list[SourceFile]]:
    """Group files by each name that a manifest may give them, the `preferred` ones first."""
    first, named = {file.path for file in preferred or ()}, dict[str, list[SourceFile]]()
    for file in sorted(files, key=lambda file: file.path not in first):
        for name in {file.listed.name, file.path.name}:
            named.setdefault(name, []).append(file)
    return named
