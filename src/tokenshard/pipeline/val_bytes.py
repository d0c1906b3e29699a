"""The true size of the validation text: in sum for the manifest, and token by token on request."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.audit.byte_counts import ByteCounts, PieceTable
from tokenshard.audit.source_bytes import MOST, SourceBytes
from tokenshard.documents import Batch, Documents
from tokenshard.files import partial
from tokenshard.formats import FORMATS, Piece, Vocabulary, read_shard
from tokenshard.pipeline.encoding import DatasetStep
from tokenshard.pipeline.sharding import Count
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.tokenizers import Tokenizer


def byte_counts(build: Build, tokenizer: Tokenizer, stems: Sequence[Path], text: Documents) -> Json:
    """The manifest's entry for these validation shards. Warns if a score would be wrong."""
    table = PieceTable(tokenizer)
    paths = (stem.with_name(f"{stem.name}.bin") for stem in stems)
    runs = (read_shard(path) for path in paths)
    counts = ByteCounts(sum(batch.text_bytes for batch in text.batches()), table.count(runs))
    if warning := counts.warning(table.cause):
        console.warn(f"{stems[0].parent}: {warning}")
    return counts._asdict()


def _write(
    build: Build,
    recipes: dict[Path, str],
    sizes: Sequence[int],
    tokenizer: Tokenizer,
    batches: Iterable[Batch],
) -> dict[str, str]:
    """Make sure of a file for each validation shard, of `sizes` tokens; return their hashes."""
    ledger, measure = build.ledger, SourceBytes(tokenizer)
    ends_documents = FORMATS[build.settings.format].whole_documents

    def counts_of(batch: Batch) -> NDArray[np.uint16]:
        encoded = tokenizer.encode_batch(batch)
        counts = measure.of(batch, encoded)
        if not ends_documents:
            return counts
        delimiters = counts[encoded.offsets[:-1]]
        counts = np.roll(counts, -1)
        counts[encoded.offsets[1:] - 1] = delimiters
        return counts

    stream = _Stream(map(counts_of, batches))
    if not all(ledger.confirm(path, recipe) for path, recipe in recipes.items()):
        with ExitStack() as stack:
            temporaries = [stack.enter_context(partial(path)) for path in recipes]
            for temporary, size in zip(temporaries, sizes, strict=True):
                FORMATS["llmc"].write([temporary], stream.take(size), Vocabulary(MOST, 0, 0))
            stream.finish()
            for temporary, (path, recipe) in zip(temporaries, recipes.items(), strict=True):
                ledger.install(temporary, path, recipe)
    return {ledger.name(path): entry.sha256 for path in recipes if (entry := ledger.written(path))}


class _Stream:
    """Arrays, cut again to other lengths."""

    def __init__(self, arrays: Iterator[NDArray[np.uint16]]) -> None:
        self._arrays = arrays
        self._rest: NDArray[np.uint16] = np.zeros(0, np.uint16)

    def take(self, size: int) -> Iterator[Piece]:
        while size:
            array = self._rest if len(self._rest) else next(self._arrays)
            taken, self._rest = array[:size], array[size:]
            size -= len(taken)
            yield Piece(taken, np.zeros(0, np.int64))

    def finish(self) -> None:
        """Documents are checked against their survey only once they are read to the end."""
        if len(self._rest) + sum(map(len, self._arrays)):
            raise ValueError("the validation documents have more tokens than their shards")


class WriteSourceBytes(Step):
    """Writes how many bytes of text each validation token came from."""

    @property
    @abstractmethod
    def recipes(self) -> dict[Path, str]:
        """Of a file for each validation shard, in order."""

    @abstractmethod
    def sizes(self) -> list[int]:
        """Of the validation shards, in tokens."""

    @abstractmethod
    def source(self) -> tuple[Tokenizer, Documents]: ...

    def identity(self) -> object:
        return {self.build.ledger.name(path): recipe for path, recipe in self.recipes.items()}

    def seconds(self) -> float:
        return sum(self.sizes()) / 50e3

    def memory(self) -> int:
        return 2 * 2**30

    def stands(self, result: Json) -> bool:
        return all(self.build.ledger.untouched(*pair) for pair in self.recipes.items())

    def run(self, threads: int) -> Json:
        tokenizer, documents = self.source()
        progress = console.Progress(f"Counting source bytes for {self.name}", documents.size)
        batches = documents.map(lambda batch: batch, progress=progress.advance)
        return _write(self.build, self.recipes, self.sizes(), tokenizer, batches)


class ValBytes(DatasetStep, WriteSourceBytes):
    rule = "val_bytes"

    @property
    def _count(self) -> Count:
        return self.build.get(Count, self.name)

    @property
    def recipes(self) -> dict[Path, str]:
        return self._count.bytes_recipes(self._count.result)

    def needs(self) -> list[Step]:
        return [self._count]

    def sizes(self) -> list[int]:
        return list(np.diff(self._count.result["val"]["shard_bounds"]).tolist())

    def source(self) -> tuple[Tokenizer, Documents]:
        return self.dataset.tokenizer.load(), self.dataset.corpus.split("val")
