"""One variant's dataset: what it is made from, where it goes, and how much of it is wanted."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.files import fingerprint
from tokenshard.formats import FORMATS
from tokenshard.pipeline import folders
from tokenshard.pipeline.corpus import SPLITS, Corpus
from tokenshard.pipeline.steps import Build, Step
from tokenshard.pipeline.training import TrainTokenizer, tokenizer_step
from tokenshard.shards.encoding import require_delimiter
from tokenshard.shards.spool import Chunk, Spool

DEFAULT_PUBLISHED_SHARDS = 80
_RANGES_WANTED, _SMALLEST_RANGE, _LARGEST_RANGE = 16, 64 * 2**20, 512 * 2**20


class Cap(NamedTuple):
    tokens: int | None
    """The most training tokens to write."""
    required: int = 0
    """Fewer than this is an error."""


def in_ranges(build: Build, chunks: Iterable[Chunk], total_bytes: int) -> list[list[Chunk]]:
    """Chunks in runs that are worth a job, given how much text all jobs have."""
    share = total_bytes // _RANGES_WANTED
    size = filled = build.settings.range_size or min(max(share, _SMALLEST_RANGE), _LARGEST_RANGE)
    runs: list[list[Chunk]] = []
    for chunk in chunks:
        if filled + chunk.text_bytes // 2 >= size:
            runs.append([])
            filled = 0
        runs[-1].append(chunk)
        filled += chunk.text_bytes
    return runs


class Dataset:
    def __init__(self, build: Build, variant: str) -> None:
        self.build, self.variant = build, variant
        self.corpus = build.get(Corpus)
        self.tokenizer = tokenizer_step(build, variant)
        self.name = f"{build.settings.corpus}_{variant}"
        self.folder = build.root / "datasets" / self.name
        self.format = FORMATS[build.settings.format]

    def guard(self, advice: str = "") -> None:
        if not advice and self.build.settings.docs is None:
            advice = "To keep published shards, add --config shards_from=published."
        folders.guard(self.build, self.folder, advice)
        self.corpus.guard(folders.trainer_files(self.folder))
        self.tokenizer.guard()

    def warn_of_leaks(self) -> None:
        self.corpus.warn_of_leak()
        step = self.tokenizer
        if isinstance(step, TrainTokenizer) and step.sample.takes_unasked(self.corpus.held_out):
            console.warn(
                f"{self.variant} was trained on validation documents of {self.name}. To leave "
                f"them out, name the same local files in docs and in {step.settings.train_on}."
            )

    @cached_property
    def stream(self) -> str:
        """Names the two token streams, from which any cap and shard size only cut."""
        tokenizer = self.tokenizer.content
        remedy = f"Name one as tokenizers.{self.variant}.delimiter."
        require_delimiter(self.format, self.tokenizer.vocabulary, self.variant, remedy)
        return fingerprint(tokenizer, self.corpus.content, self.corpus.num_val_docs)

    @cached_property
    def spool(self) -> Spool:
        return self.tokenizer.spool(self.name, self.corpus.interpretation)

    @property
    def cap(self) -> Cap:
        settings = self.build.settings
        shards, size = settings.train_shards, settings.shard_size
        if settings.max_train_tokens is not None:
            return Cap(settings.max_train_tokens, settings.max_train_tokens)
        if isinstance(shards, int):
            return Cap(shards * size, (shards - 1) * size + 1)
        if shards is None and settings.docs is None:
            return Cap(DEFAULT_PUBLISHED_SHARDS * size)
        return Cap(None)

    @cached_property
    def ranges(self) -> dict[str, list[list[Chunk]]]:
        """Each split's chunks, in runs that are worth a job."""
        total = self.corpus.documents.size
        return {split: in_ranges(self.build, self.corpus.chunks(split), total) for split in SPLITS}

    def sources(self) -> list[Step]:
        return [self.corpus.verify, self.tokenizer]

    def stem(self, shard: str) -> Path:
        """Of the files of a shard such as `train_000003`."""
        return self.folder / f"{self.build.settings.prefix}_{shard}"
