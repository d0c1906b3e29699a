"""A dataset's training documents under `shuffle: file` or `full`. Validation stays as it is."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

from tokenshard.curation.marks import Criteria
from tokenshard.layout import folders
from tokenshard.layout.folders import ShardName
from tokenshard.layout.mixing import Lane, Mixture, mix
from tokenshard.layout.pools import PooledSources, pools_of
from tokenshard.sources import order
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.curator import Curator, HeldDocuments
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.shard_set import Arrangement, ShardSet
from tokenshard.steps.shuffling import add_shuffled, announce_full, pooled_sources


class ShuffledCorpus:
    def __init__(self, shards: ShardSet, corpus: Corpus) -> None:
        self._shards, self._corpus, self._settings = shards, corpus, shards.build.settings

    @cached_property
    def files(self) -> list[SourceFile]:
        """The corpus's `kept` files in shuffled order, which also decides which duplicate stays."""
        corpus, settings = self._corpus, self._settings
        if settings.dedup == "none" or settings.file_seed is None:
            return order.shuffled_files(corpus.kept, settings.file_seed, 0)
        files = order.shuffled_files(corpus.files, settings.file_seed, 0)
        held = HeldDocuments.of(corpus.holds(), by_content=False)
        criteria = Criteria(settings.where, settings.dedup)
        return Curator(corpus.cache, files, criteria, held, corpus.items).curated(files)

    @property
    def surplus(self) -> float:
        """The approximate bytes of text that may be encoded beyond what the cap takes."""
        sizes = (file.text_bytes for file in self._corpus.checksum.result.files)
        return math.inf if self._settings.shuffle == "full" else max(sizes)

    def _holds(self, wanted: float) -> Iterator[order.Hold]:
        """Yield each file with its count of validation documents. `wanted` is in bytes of text."""
        held = {scanned.file.path: docs for scanned, docs in self._corpus.holds()}
        wanted = math.inf if self._settings.shuffle == "full" else wanted
        for scanned in self._corpus.cache.in_order(self.files, wanted, _size):
            yield scanned, held.get(scanned.file.path, 0)

    def expected_chunks(self, wanted: float) -> Iterator[Chunk]:
        """Yield the chunks of each file needed to supply `wanted` bytes of training text."""
        if self._settings.shuffle == "full" and wanted > 0:
            announce_full(self._shards.name, self._corpus.files)
            wanted = math.inf
        holds = self._holds(wanted)
        while wanted > 0 and (hold := next(holds, None)):
            scanned, held = hold
            yield from (excerpt.chunk for excerpt in scanned.excerpts(held))
            wanted -= _size(scanned) * (1 - held / max(scanned.scan.docs, 1))

    def add_to(
        self,
        arranged: Arrangement,
        cap: int | None,
        check: Callable[[int, int], None],
        threads: int,
    ) -> None:
        """Add the training shards to `arranged`, which already holds the validation shards.

        `check` is called with the number of training tokens and the number of shards.
        """
        shards, settings = self._shards, self._settings
        with pooled_sources(shards, threads) as sources:
            windows, taken, tokens = self._take(sources, math.inf if cap is None else cap)
            count = len(arranged.shards) + -(-tokens // shards.shard_size)
            folders.require_few_enough(count, shards.shard_size)
            lane = Lane(sources, windows)
            mixtures = {
                ShardName("train", number, settings.prefix): mixture
                for number, mixture in enumerate(self._cut(lane, tokens))
            }
            check(tokens, len(mixtures))
            add_shuffled(arranged, shards, sources, mixtures, lambda *_: settings.corpus)
        arranged.weights[""]["train"] += [(m.tokens / tokens, n) for n, m in mixtures.items()]
        arranged.files.extend(scanned.file for scanned in taken)
        if self._corpus.curation():
            arranged.reach.update({scanned.file.key: scanned.scan.docs for scanned in taken})
        summary, paths = arranged.summary, {scanned.file.path for scanned in taken}
        for unit, count in (("docs", lane.docs), ("files", len(mixtures)), ("tokens", tokens)):
            summary[unit]["train"] = count
        counted = {excerpt.chunk.name for excerpt in self._corpus.validation()}
        dropped = sources.dropped_bytes.items()
        summary["dropped_bytes"] += sum(size for name, size in dropped if name not in counted)
        later = list(enumerate(self._corpus.files))[summary["files_read"] :]
        summary["also_read"] = [number for number, file in later if file.path in paths]

    def _take(
        self, sources: PooledSources, cap: float
    ) -> tuple[list[order.Window], list[ScannedFile], int]:
        """Take pools until the cap is reached. Return their windows, files and tokens to write."""
        windows, taken, tokens = list[order.Window](), list[ScannedFile](), 0
        pools = pools_of(self._holds(0), self._settings, epoch=0)
        while tokens < cap and (pool := next(pools, None)):
            windows += sources.add(pool)
            taken += [scanned for scanned, _ in pool.files]
            tokens += sum(pool.tokens)
        return windows, taken, int(min(tokens, cap))

    def _cut(self, lane: Lane, tokens: int) -> Iterator[Mixture]:
        """Cut the shards where those of an unshuffled dataset would be cut."""
        size, at = self._shards.shard_size, 0
        if not self._shards.format.whole_documents:
            yield from mix([lane], [1], tokens, size, whole_documents=False).shards
            return
        while at < tokens:
            least = min(size - at % size, tokens - at)
            [shard] = mix([lane], [1], least, least, whole_documents=True).shards
            shard.tokens = min(shard.tokens, tokens - at)
            at += shard.tokens
            yield shard


def _size(scanned: ScannedFile) -> int:
    return scanned.scan.text_bytes + scanned.scan.docs
