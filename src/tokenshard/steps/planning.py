"""The first step of every dataset and blend, which shares out the encoding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tokenshard.config import environment
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.tasks import Issued, Plan, Reservation, Task, Work
from tokenshard.layout.estimate import expected_chunks
from tokenshard.layout.first_pass import first_pass
from tokenshard.layout.spool import MOST_THREADS, EncodeRange
from tokenshard.sources.cache import INLINE_BYTES, RANGE_BYTES
from tokenshard.sources.checks import check_special_strings
from tokenshard.sources.files import SLOW_SCAN
from tokenshard.sources.groups import sampling_batches
from tokenshard.steps.blend import Blend
from tokenshard.steps.dataset import Dataset
from tokenshard.steps.shard_set import ShardSet

ResultT = TypeVar("ResultT")
SHARD_SETS: dict[str, Callable[[Build, str], ShardSet]] = {
    kind.section: kind for kind in (Dataset, Blend)
}
_TEXT_BYTES_PER_SECOND = 500e6
"""The speed, in bytes of text per second, at which a slow node reads indexes and scans."""


class ShardSetStep(Step[ResultT]):
    """It is named by its folder, as in `datasets/fineweb10B_sp1024` or `blends/mix`."""

    def __init__(self, build: Build, section: str, name: str) -> None:
        super().__init__(build, section, name)
        self.shards, self._names = build.get(SHARD_SETS[section], name), (section, name)

    def resources(self) -> Reservation:
        """Scale with the text, and allow time for the step to scan a few files itself."""
        for work in self._sources():
            if isinstance(work, Step):
                work.wait()
        text_bytes = self.shards.text_bytes()
        seconds = INLINE_BYTES / SLOW_SCAN + text_bytes / _TEXT_BYTES_PER_SECOND
        return Reservation(seconds, 2 * 2**30 + int(text_bytes / 2000))

    def _sources(self) -> list[Work]:
        return [*self.shards.inputs(), self.shards.tokenizer.model]


@dataclass(frozen=True)
class Planned:
    issued: Issued
    is_first_pass: bool
    """Whether the tasks scan their files too, so that no estimate has been made."""


class PlanRanges(ShardSetStep[Planned]):
    """Requests the files that are expected to be needed, and lists the ranges to encode."""

    rule = "plan"
    _comes_first = False

    def come_first_if_possible(self) -> None:
        """Run before the corpus is checked, if its files can then be read only once."""
        self._comes_first = self.shards.defer_scans_to(self.with_tasks)

    def identity(self) -> object:
        """The files' content is left out, since no run takes the result of an earlier one."""
        return self.shards.tokenizer.content, self.shards.vocabulary, self.shards.recipe

    def inputs(self) -> list[Work]:
        return self._sources()

    def _sources(self) -> list[Work]:
        return [self.shards.tokenizer.model] if self._comes_first else super()._sources()

    def outputs_intact(self, result: Planned) -> bool:
        """Return False, so that a run with an unfinished layout plans for what the spool lacks."""
        return False

    def run(self, threads: int) -> Planned:
        shards, spool = self.shards, self.shards.spool
        shards.check()
        if unread := shards.unread_files():
            self._prepare_first_pass()
        for entry in shards.recipe.entries:
            files = shards.cache.files(entry)
            check_special_strings(shards.recipe, entry, files, spool.tokenizer.loaded)
        if unread:
            return Planned(self.issue(first_pass(shards.cache, spool, unread, self._threads)), True)
        return Planned(self.issue(self.ranges()), False)

    def _prepare_first_pass(self) -> None:
        """Request what shows most faults early: each source's first files, and those held out."""
        cache, recipe = self.shards.cache, self.shards.recipe
        trained = map(cache.files, recipe.trained_on.values())
        cache.fetch(file for files in trained for file in sampling_batches(files)[0])
        held = (each for phase in recipe.phases for each in phase.held_out if each.rule == "all")
        cache.require(file for each in held for file in cache.files(each.entry))

    def ranges(self) -> list[Plan]:
        """Return the tasks that encode what the recipe is expected to need, and the spool lacks."""
        cache, spool, plans = self.shards.cache, self.shards.spool, list[Plan]()
        chunks = expected_chunks(self.shards.training_text(), spool.tokenizer)
        lacking = (chunk for chunk in chunks if not (spool.has(chunk) or spool.copy_out(chunk)))
        for each in cache.chunk_ranges(lacking):
            worth = min(max(sum(c.text_bytes for c in each) // RANGE_BYTES, 1), MOST_THREADS)
            plans.append(EncodeRange(spool, each, self._threads or worth))
        return plans

    @property
    def _threads(self) -> int | None:
        return environment.encoder_threads(self.shards.tokenizer.result["kind"])

    def with_tasks(self) -> list[Work]:
        return [self, *self._tasks]

    @cached_property
    def _tasks(self) -> list[Task]:
        return self.result.issued.tasks(self.build.ledger)
