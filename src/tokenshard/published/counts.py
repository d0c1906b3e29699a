"""What the manifest says of a downloaded dataset or blend, of which only a part may be here."""

from collections import Counter

from tokenshard import console
from tokenshard.engine.storage import Json
from tokenshard.formats import Shard, origins
from tokenshard.formats.base import occurrences
from tokenshard.manifest.exports import Weights, series
from tokenshard.published.shard_set import PublishedShardSet
from tokenshard.sources.downloads import published_shard


class Held:
    """Counts the published shards that are in the data folder, given the names of its files."""

    def __init__(self, published: PublishedShardSet, names: set[str]) -> None:
        self._published, self._listed = published, published.listed
        self._names = {name for name, part in self._listed.parts.items() if names >= set(part)}

    def _among(self, shards: list[str]) -> list[str]:
        return [name for name in shards if name in self._names]

    def _open(self, name: str) -> Shard:
        remote, root, listed = self._published.remote, self._published.build.root, self._listed
        vocab_size = listed.entry.get("vocab_size")
        return published_shard(remote.file(name), root / name, listed.format, vocab_size)

    def entry(self) -> Json:
        """Return the published entry with the counts of what is here, and without its files."""
        listed, remote = self._listed, self._published.remote
        entry = listed.entry | {"path": listed.folder}
        entry["published"] = remote.source | {"stats": listed.stats}
        if listed.weights:
            entry["weights"] = self.weights()
        if listed.phases:
            return entry | {"phases": self._phases()}
        by_split, stats = {split: self._stats(split) for split in listed.shards}, {}
        for unit in ("docs", "files", "tokens"):
            stats[f"{unit}_total"] = sum(counts[unit] for counts in by_split.values())
            stats |= {f"{unit}_{split}": counts[unit] for split, counts in by_split.items()}
        meta = remote.export.manifest.get("docs_meta")
        docs_sha256 = meta.get("docs_sha256") if isinstance(meta, dict) else None
        return {"docs_sha256": docs_sha256, **entry, "stats": stats}

    def sentence(self) -> str:
        listed = self._listed
        train, val = (self._among(listed.shards[split]) for split in ("train", "val"))
        tokens = [sum(self._open(name).tokens for name in names) for names in (train, val)]
        return (
            f"{tokens[0]:,} training tokens in {len(train):,} of the "
            f"{len(listed.shards['train']):,} published shards, and {tokens[1]:,} for validation"
        )

    def weights(self) -> Weights:
        """Return the weights of the shards that are here, scaled so each source keeps its total."""
        suffix, found = self._listed.format.suffixes[0], Weights()
        for phase, splits in self._listed.weights.items():
            if phase and not self._among(self._listed.phases[phase]):
                continue
            found[phase] = {}
            for split, weighted in splits.items():
                kept = [each for each in weighted if each[1] + suffix in self._names]
                whole, here = _by_series(weighted), _by_series(kept)
                scales = {name: whole[name] / (here[name] or 1) for name in here}
                found[phase][split] = [(w * scales[series(stem)], stem) for w, stem in kept]
        return found

    def _stats(self, split: str) -> dict[str, int]:
        listed = self._listed
        names = self._among(listed.shards[split])
        shards = list(map(self._open, names))
        tokens = sum(shard.tokens for shard in shards)
        docs, promised = (listed.stats.get(f"{unit}_{split}") for unit in ("docs", "tokens"))
        whole = names == listed.shards[split]
        if whole and promised not in (None, tokens):
            console.warn(
                f"{self._published.remote.origin}: tokens_{split} is {promised}, "
                f"but the shards hold {tokens}."
            )
        if not whole or not isinstance(docs, int):
            docs = sum(map(self._documents, shards))
        return {"docs": docs, "files": len(names), "tokens": tokens}

    def _documents(self, shard: Shard) -> int:
        """Count the documents that begin in a shard."""
        if shard.format.whole_documents or shard.origins_path.exists():
            return int((shard.recorded_bounds()[:-1] >= 0).sum())
        return occurrences(shard.ids(), self._listed.entry.get("bos_id"))

    def _phases(self) -> list[Json]:
        phases, published_docs, held_docs = [], Counter[str](), Counter[str]()
        for phase in self._listed.entry["phases"]:
            listed = {each["name"]: each["docs"] for each in phase.get("sources", ())}
            published_docs.update(listed)
            names = self._among(self._listed.phases[phase["name"]])
            if len(names) == phase["shards"]:
                held_docs.update(listed)
                phases.append(dict(phase))
            elif names:
                docs, tokens = Counter[str](), Counter[str]()
                for shard in map(self._open, names):
                    for source, counts in origins.tally(shard.origins_path, shard.tokens).items():
                        docs[source] += counts[0]
                        tokens[source] += counts[1]
                held_docs.update(docs)
                sources = []
                for source in phase.get("sources", ()):
                    name = source["name"]
                    epochs = source.get("epochs", 0) * held_docs[name] / (published_docs[name] or 1)
                    own = {"docs": docs[name], "tokens": tokens[name], "epochs": round(epochs, 6)}
                    sources.append(source | own | {"share": tokens[name] / (tokens.total() or 1)})
                totals = {"shards": len(names), "docs": docs.total(), "tokens": tokens.total()}
                phases.append(phase | totals | {"sources": sources})
        return phases


def _by_series(weighted: list[tuple[float, str]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for weight, stem in weighted:
        totals[series(stem)] = totals.get(series(stem), 0) + weight
    return totals
