"""Encoding a dataset's ranges, as many as its cap calls for."""

from abc import abstractmethod

from tokenshard import console
from tokenshard.config import environment
from tokenshard.documents import Documents
from tokenshard.pipeline.dataset import Dataset
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.shards.spool import Chunk, Spool

_SAMPLED_SPANS = 16
_CAUTION = 0.97
"""Estimates are lowered by this factor: a range too many costs less than a range too few."""
_SLOW_BYTES_PER_SECOND = 1e6
"""Allows for a model that its own library encodes."""


class DatasetStep(Step):
    def __init__(self, build: Build, variant: str, *names: str) -> None:
        super().__init__(build, variant, *names)
        self.dataset = build.get(Dataset, variant)

    def chosen_threads(self) -> int | None:
        return environment.encoder_threads(self.dataset.tokenizer.result["kind"])


class Plan(DatasetStep):
    """Estimates tokens per byte, so that little is encoded beyond a cap."""

    rule = "plan"

    def identity(self) -> object:
        return self.dataset.stream

    def needs(self) -> list[Step]:
        return self.dataset.sources()

    def run(self, threads: int) -> Json:
        chunks, tokenizer = self.dataset.corpus.chunks("train"), self.dataset.tokenizer.load()
        tokens = text_bytes = 0
        for chunk in chunks[:: len(chunks) // _SAMPLED_SPANS + 1]:
            batch = next(Documents([chunk.part]).batches())
            tokens += len(tokenizer.encode_batch(batch).ids)
            text_bytes += batch.text_bytes
        return {"tokens_per_byte": _CAUTION * tokens / max(text_bytes, 1)}


class EncodeChunks(Step):
    """Encodes one range, of a corpus or of a blend's sources, into a spool."""

    @property
    @abstractmethod
    def spool(self) -> Spool: ...

    @property
    @abstractmethod
    def chunks(self) -> list[Chunk]: ...

    @property
    def text_bytes(self) -> int:
        return sum(chunk.text_bytes for chunk in self.chunks)

    def identity(self) -> object:
        return self.spool.folder.name, [chunk.name for chunk in self.chunks]

    def stands(self, result: Json) -> bool:
        return all(map(self.spool.has, self.chunks))

    def seconds(self) -> float:
        return self.text_bytes / _SLOW_BYTES_PER_SECOND

    def memory(self) -> int:
        return 2 * 2**30

    def run(self, threads: int) -> Json:
        progress = console.Progress(f"Encoding {self.name}", self.text_bytes)
        indexes = (self.spool.index(chunk, threads, progress.advance) for chunk in self.chunks)
        return {"tokens": sum(index.tokens for index in indexes)}


class Encode(DatasetStep, EncodeChunks):
    rule = "encode"

    def __init__(self, build: Build, variant: str, name: str) -> None:
        super().__init__(build, variant, name)
        split, number = name.split("_")
        self._chunks = self.dataset.ranges[split][int(number)]

    @property
    def spool(self) -> Spool:
        return self.dataset.spool

    @property
    def chunks(self) -> list[Chunk]:
        return self._chunks

    def needs(self) -> list[Step]:
        return self.dataset.sources()


def encoding_steps(dataset: Dataset) -> list[Step]:
    """All of validation, and the training ranges that are expected to reach the cap."""
    build, variant, cap = dataset.build, dataset.variant, dataset.cap.tokens
    steps = {
        split: [build.get(Encode, variant, f"{split}_{n:06d}") for n in range(len(ranges))]
        for split, ranges in dataset.ranges.items()
    }
    if cap is None:
        return [*steps["val"], *steps["train"]]
    plan = build.get(Plan, variant)
    wanted: list[Step] = [plan, *steps["val"]]
    expected = 0.0
    for step in steps["train"]:
        if expected >= cap:
            break
        wanted.append(step)
        expected += step.text_bytes * plan.result["tokens_per_byte"]
    return wanted
