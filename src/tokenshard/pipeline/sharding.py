"""Cutting a dataset's token streams into shards."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenshard import console
from tokenshard.documents import Part, Span
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.formats import Piece
from tokenshard.pipeline import folders
from tokenshard.pipeline.corpus import SPLITS
from tokenshard.pipeline.encoding import DatasetStep, encoding_steps
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.shards.spool import Chunk


class Count(DatasetStep):
    """Counts the tokens, encoding on if the estimate fell short, and lays out the shards.

    For each split, the result lists its chunks, where each begins in the split's stream of
    tokens, and where each shard does.
    """

    rule = "count"

    def identity(self) -> object:
        settings = self.build.settings
        layout = settings.corpus, settings.prefix, settings.format, settings.shard_size
        return self.dataset.stream, self.dataset.cap, layout

    def needs(self) -> list[Step]:
        return [*self.dataset.sources(), *encoding_steps(self.dataset)]

    def run(self, threads: int) -> Json:
        cap = self.dataset.cap
        self.dataset.warn_of_leaks()
        result = {
            "val": self._lay_out("val", None, threads),
            "train": self._lay_out("train", cap.tokens, threads),
        }
        if (tokens := result["train"]["tokens"]) < cap.required:
            shards = len(result["train"]["shard_bounds"]) - 1
            raise InputError(
                f"{self.dataset.name}: the documents give only {tokens:,} training tokens, "
                f"in {shards:,} shards.\nAsk for no more with train_shards or max_train_tokens."
            )
        folders.clear_stale(self.build, self.dataset.folder, self.recipes(result))
        self._adopt_last(result, threads)
        return result

    def stands(self, result: Json) -> bool:
        return not folders.stale_files(self.build, self.dataset.folder, self.recipes(result))

    def shards(self, result: Json) -> dict[str, str]:
        """Each shard's name and recipe. A recipe changes with the cap only if the cap cuts it."""
        stream, format_ = self.dataset.stream, self.build.settings.format
        return {
            f"{split}_{number:06d}": fingerprint(stream, format_, split, bounds)
            for split in SPLITS
            for number, bounds in enumerate(pairwise(result[split]["shard_bounds"]))
        }

    def recipes(self, result: Json) -> dict[Path, str]:
        """Of every file that belongs in the dataset's folder."""
        recipes = {
            path: recipe
            for shard, recipe in self.shards(result).items()
            for path in folders.shard_files(self.build, self.dataset.stem(shard))
        }
        if self.build.settings.format == "megatron":
            recipes[self.dataset.folder / folders.BLEND_FILE] = self.key
        return recipes | self.bytes_recipes(result)

    def bytes_recipes(self, result: Json) -> dict[Path, str]:
        return folders.bytes_recipes(self.build, self.shards(result), self.dataset.stem)

    @cached_property
    def shard_recipes(self) -> dict[str, str]:
        return self.shards(self.result)

    def write(self, result: Json, shard: str, threads: int) -> dict[str, str]:
        """Make sure of one shard, and return its files' hashes."""
        stem, recipe = self.dataset.stem(shard), self.shards(result)[shard]
        pieces, vocabulary = self._pieces(result, shard, threads), self.dataset.tokenizer.vocabulary
        return folders.write_shard(self.build, stem, recipe, pieces, vocabulary)

    def _adopt_last(self, result: Json, threads: int) -> None:
        """If the last shard that came without `.build/` is of another stream, stop here.

        The shards' own jobs would refuse it too, but only after others had written beside it.
        """
        ledger, unknown = self.build.ledger, []
        for shard in self.shards(result):
            path = folders.shard_files(self.build, self.dataset.stem(shard))[0]
            if path.exists() and ledger.written(path) is None:
                unknown.append(shard)
        if unknown:
            self.write(result, unknown[-1], threads)

    def _pieces(self, result: Json, shard: str, threads: int) -> Iterator[Piece]:
        split, number = shard.split("_")
        layout, corpus, spool = result[split], self.dataset.corpus, self.dataset.spool
        start, stop = layout["shard_bounds"][int(number) : int(number) + 2]
        bounds = layout["chunk_bounds"]
        progress = console.Progress(f"Writing {self.dataset.name} {shard}", stop - start, "tokens")
        for at in range(bisect_right(bounds, start) - 1, bisect_right(bounds, stop - 1)):
            (file, span), (begin, end) = layout["chunks"][at], bounds[at : at + 2]
            part = Part(corpus.paths[file], Span.from_json(span), corpus.reading)
            chunk = Chunk(part, corpus.surveys[file].sha256)
            low, high = max(start, begin), min(stop, end)
            yield from spool.read(chunk, low - begin, high - begin, threads)
            if (low, high) == (begin, end):
                spool.release(chunk)
            progress.advance(high - low)

    def _lay_out(self, split: str, cap: int | None, threads: int) -> Json:
        dataset, size = self.dataset, self.build.settings.shard_size
        files = {path: number for number, path in enumerate(dataset.corpus.paths)}
        chunks, chunk_bounds, shard_starts, docs, dropped_bytes = [], [0], set(), 0, 0
        for chunk in dataset.corpus.chunks(split):
            if cap is not None and chunk_bounds[-1] >= cap:
                break
            index, begin = dataset.spool.index(chunk, threads), chunk_bounds[-1]
            offsets = begin + index.offsets
            end = int(offsets[-1] if cap is None else min(offsets[-1], cap))
            folders.require_few_enough(-(-end // size))
            starts = np.arange(-(-begin // size) * size, end, size)
            if dataset.format.whole_documents:
                starts = offsets[np.searchsorted(offsets, starts)]
            shard_starts.update(starts.tolist())
            chunks.append([files[chunk.part.path], chunk.span.to_json()])
            chunk_bounds.append(int(offsets[-1]))
            docs += int(np.searchsorted(offsets, end))
            dropped_bytes += index.dropped_bytes
        tokens = chunk_bounds[-1] if cap is None else min(chunk_bounds[-1], cap)
        return {
            "docs": docs,
            "tokens": tokens,
            "dropped_bytes": dropped_bytes,
            "chunks": chunks,
            "chunk_bounds": chunk_bounds,
            "shard_bounds": [*sorted(start for start in shard_starts if start < tokens), tokens],
        }


class Shard(DatasetStep):
    """Copies one shard's tokens from the spool, and frees the chunks that it alone uses."""

    rule = "shard"

    def __init__(self, build: Build, variant: str, shard: str) -> None:
        super().__init__(build, variant, shard)
        self.count, self.shard, self.stem = (
            build.get(Count, variant),
            shard,
            self.dataset.stem(shard),
        )

    def identity(self) -> object:
        return self.count.shard_recipes.get(self.shard), self.build.ledger.name(self.stem)

    def needs(self) -> list[Step]:
        return [self.count]

    def seconds(self) -> float:
        return self.build.settings.shard_size / 250e3  # It may have to encode them all again.

    def memory(self) -> int:
        return 2 * 2**30

    def stands(self, result: Json) -> bool:
        recipe, paths = (
            self.count.shard_recipes[self.shard],
            folders.shard_files(self.build, self.stem),
        )
        return all(self.build.ledger.untouched(path, recipe) for path in paths)

    def run(self, threads: int) -> Json:
        return self.count.write(self.count.result, self.shard, threads)
