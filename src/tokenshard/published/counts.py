"""What the manifest says of a downloaded dataset or blend, of which only a part may be here."""

from collections import Counter

from tokenshard import console
from tokenshard.formats import Shard, origins
from tokenshard.formats.base import occurrences
from tokenshard.manifest.exports import series
from tokenshard.manifest.model import (
    BlendEntry,
    DatasetEntry,
    PublishedAt,
    ShardSetEntry,
    Stats,
    Stream,
    Weights,
)
from tokenshard.published.shard_set import PublishedShardSet
from tokenshard.sources.downloads import published_shard


class LocalCounts:
    """Counts the published shards that are in the data folder, given the names of its files."""

    def __init__(self, published: PublishedShardSet, names: set[str]) -> None:
        self._published, self._listed = published, published.listed
        self._names = {name for name, part in self._listed.parts.items() if names >= set(part)}

    def _among(self, shards: list[str]) -> list[str]:
        return [name for name in shards if name in self._names]

    def _open(self, name: str) -> Shard:
        remote, root, listed = self._published.remote, self._published.build.root, self._listed
        return published_shard(
            remote.file(name), root / name, listed.format, listed.entry.vocab_size
        )

    def entry(self, hashes: dict[str, str]) -> ShardSetEntry:
        """Return the published entry with the files and the counts of what is here."""
        entry, remote = self._listed.holding(hashes), self._published.remote
        whole = {
            "files_train": len(self._listed.shards["train"]),
            "tokens_train": sum(stream.tokens or 0 for stream in entry.training),
            "tokens_val": entry.held_out[0].tokens,
        }
        if entry.weights:
            entry.weights = self._weights()
        if isinstance(entry, BlendEntry):
            entry.phases = self._phases(entry)
        elif isinstance(entry, DatasetEntry):
            whole, by_split = entry.stats.as_json(), {s.name: self._stats(s) for s in entry.streams}
            stats = Counter[str]()
            for split, counts in by_split.items():
                for name in (split, "total"):
                    stats.update({f"{unit}_{name}": count for unit, count in counts.items()})
            entry.stats = Stats(**stats)
            entry.docs_sha256 = (
                entry.docs_sha256 or remote.export.manifest.part(entry).corpus.meta.docs_sha256
            )
        return entry.replace(published=PublishedAt(**remote.source, stats=whole))

    def sentence(self) -> str:
        listed = self._listed
        train, val = (self._among(listed.shards[split]) for split in ("train", "val"))
        tokens = [sum(self._open(name).tokens for name in names) for names in (train, val)]
        return (
            f"{tokens[0]:,} training tokens in {len(train):,} of the "
            f"{len(listed.shards['train']):,} published shards, and {tokens[1]:,} for validation"
        )

    def _weights(self) -> Weights:
        """Return the weights of the shards that are here, scaled so each source keeps its total."""
        suffix, found = self._listed.format.suffixes[0], Weights()
        for phase, splits in self._listed.entry.weights.items():
            if phase and not self._among(self._listed.phases[phase]):
                continue
            found[phase] = {}
            for split, weighted in splits.items():
                kept = [each for each in weighted if each[1] + suffix in self._names]
                whole, here = _by_series(weighted), _by_series(kept)
                scales = {name: whole[name] / (here[name] or 1) for name in here}
                found[phase][split] = [(w * scales[series(stem)], stem) for w, stem in kept]
        return found

    def _stats(self, stream: Stream) -> dict[str, int]:
        listed, split = self._listed, stream.name
        names = self._among(listed.shards[split])
        shards = list(map(self._open, names))
        tokens = sum(shard.tokens for shard in shards)
        docs, promised = stream.docs, stream.tokens
        whole = names == listed.shards[split]
        if whole and promised not in (None, tokens):
            console.warn(
                f"{self._published.remote.origin}: tokens_{split} is {promised}, "
                f"but the shards hold {tokens}."
            )
        if not whole or docs is None:
            docs = sum(map(self._documents, shards))
        return {"docs": docs, "files": len(names), "tokens": tokens}

    def _documents(self, shard: Shard) -> int:
        """Count the documents that begin in a shard."""
        if shard.format.whole_documents or shard.origins_path.exists():
            return int((shard.recorded_bounds()[:-1] >= 0).sum())
        return occurrences(shard.ids(), self._listed.entry.bos_id)

    def _phases(self, blend: BlendEntry) -> list[Stream]:
        phases, published_docs, held_docs = [], Counter[str](), Counter[str]()
        for phase in blend.phases:
            listed = {each.name: each.docs for each in phase.sources}
            published_docs.update(listed)
            names = self._among(self._listed.phases[phase.name])
            if len(names) == phase.shards:
                held_docs.update(listed)
                phases.append(phase)
            elif names:
                docs, tokens = Counter[str](), Counter[str]()
                for shard in map(self._open, names):
                    for source, counts in origins.tally(shard.origins_path, shard.tokens).items():
                        docs[source] += counts[0]
                        tokens[source] += counts[1]
                held_docs.update(docs)
                sources = [
                    each.replace(
                        docs=docs[each.name],
                        tokens=tokens[each.name],
                        share=tokens[each.name] / (tokens.total() or 1),
                        epochs=round(
                            each.epochs * held_docs[each.name] / (published_docs[each.name] or 1), 6
                        ),
                    )
                    for each in phase.sources
                ]
                totals = {"shards": len(names), "docs": docs.total(), "tokens": tokens.total()}
                phases.append(phase.replace(**totals, sources=sources))
        return phases


def _by_series(weighted: list[tuple[float, str]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for weight, stem in weighted:
        totals[series(stem)] = totals.get(series(stem), 0) + weight
    return totals
