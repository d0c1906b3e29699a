"""The last two steps of every dataset and blend: laying out the shards, and finishing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tokenshard import console
from tokenshard.audit import source_bytes, surface_bytes
from tokenshard.audit.byte_counts import ByteCounts, PieceTable, SidecarCounts, sidecar_sum
from tokenshard.curation.dropped import NAME as DROPPED_NAME
from tokenshard.engine import locks, storage
from tokenshard.engine.keys import key
from tokenshard.engine.steps import Pending
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Task, Work, is_planned, plan_file
from tokenshard.errors import changed_meanwhile
from tokenshard.files import partial
from tokenshard.formats import DEFAULT_FORMAT, VocabularyFacts, read_shard
from tokenshard.formats.origins import count_beginning
from tokenshard.layout import folders
from tokenshard.layout.dropped import sentence_of
from tokenshard.layout.folders import ShardName, ShardPlan
from tokenshard.layout.schedule import Weights
from tokenshard.layout.sequential import SequentialShard
from tokenshard.layout.val_bytes import ByteCountShard
from tokenshard.manifest import trainers, writing
from tokenshard.manifest.model import ListedShardSet
from tokenshard.parallel import ordered_map
from tokenshard.shards import boundaries
from tokenshard.shards.encoding import warn_of_dropped_bytes
from tokenshard.steps import origins
from tokenshard.steps.arranging import Arrangement, unbalanced
from tokenshard.steps.origins import PlannedOrigins
from tokenshard.steps.planning import PlanRanges, ShardSetStep


class PlannedFiles(NamedTuple):
    """The files that one task writes, by their names in the data folder."""

    rule: str
    names: list[str]
    build_key: str


@dataclass(frozen=True)
class LaidOut:
    planned: list[PlannedFiles]
    companions: dict[str, str]
    """The build key of each file that describes the shards to a trainer, by name."""
    origins: list[PlannedOrigins]
    warnings: list[str]
    """Warnings about shards that the format's trainer will have trouble with."""
    validation: list[ShardName]
    weights: Weights
    summary: Json
    needed: list[Path]
    """The files under `.build/` that the plans read, and that a shard's job cannot make again."""
    curation: Json | None
    """What the manifest says of the dropped documents, if there is a list of them."""


class Layout(ShardSetStep[LaidOut]):
    """Writes the plan of each shard, and removes stale shards from the folder.

    So a shard is done if it exists, and a folder never holds a mixture of two builds.
    """

    rule = "layout"

    def identity(self) -> object:
        true_counts = self.build.settings.val_bytes and source_bytes.VERSION
        return (
            self.shards.identity(),
            true_counts,
            self.shards.has_sidecars and surface_bytes.VERSION,
        )

    def inputs(self) -> list[Work]:
        plan = self.build.get(PlanRanges, *self._names)
        return self._sources() if self.done else plan.with_tasks()

    @cached_property
    def tasks(self) -> dict[Path, Task]:
        """The task that writes each file."""
        root, after = self.build.root, list[Work]([self.shards.tokenizer.model, self])
        tasks = (
            Task.of_files(self.build.ledger, rule, [root / name for name in names], after)
            for rule, names, _ in self.result.planned
        )
        return {path: task for task in tasks for path in task.outputs}

    def _plan_key(self, build_key: str) -> str:
        return key(build_key, self.shards.places)

    def outputs_intact(self, result: LaidOut) -> bool:
        ledger, root = self.build.ledger, self.build.root
        keys = {name: own for _, names, own in result.planned for name in names} | result.companions
        present = {ledger.name(path): path for path in folders.trainer_files(self.shards.folder)}
        if not all(ledger.untouched(path, keys.get(name, "")) for name, path in present.items()):
            return False
        if result.curation and not ledger.untouched(self._dropped, self.key):
            return False
        undescribed = {
            shard for name, shard, own in result.origins if not ledger.untouched(root / name, own)
        }
        missing = [
            each
            for each in result.planned
            if not present.keys() >= set(each.names) or each.names[0] in undescribed
        ]
        return all(
            is_planned(ledger, root / names[0], self._plan_key(own))
            and (
                present.keys() >= set(names)
                or all(ledger.replaceable(present[name]) for name in names if name in present)
            )
            for _, names, own in missing
        ) and (not missing or all(path.exists() for path in result.needed))

    def run(self, threads: int) -> LaidOut:
        shards, ledger = self.shards, self.build.ledger
        with suppress(Pending):  # A forced layout follows no plan.
            if (planning := self.build.get(PlanRanges, *self._names)).result.is_first_pass:
                shards.cache.perform(planning.ranges())
        arranged = Arrangement(shards)
        validation = [name for name in arranged.plans if name.split == "val"]
        plans = list(arranged.plans.values())
        for by_surface, is_wanted in (
            (False, self.build.settings.val_bytes),
            (True, shards.has_sidecars),
        ):
            plans += self._byte_counts(arranged, validation, by_surface) if is_wanted else []
        companions = {
            shards.folder / phase / name: key(
                splits, [arranged.plans[n].build_key for each in splits.values() for _, n in each]
            )
            for phase, splits in arranged.weights.items()
            for name in shards.format.companions
        }
        described = [PlannedOrigins.of(ledger, plan) for plan in arranged.plans.values()]
        self._clear_folder(plans, companions, described, threads)
        for plan in plans:
            plan_file(ledger, plan.paths[0], plan, self._plan_key(plan.build_key))
        storage.save(self.build.private / "validation" / f"{self.name}.json", arranged.validation)
        return LaidOut(
            [PlannedFiles(p.rule, list(map(ledger.name, p.paths)), p.build_key) for p in plans],
            {ledger.name(path): own for path, own in companions.items()},
            described,
            self._warnings(arranged),
            validation,
            arranged.weights,
            arranged.summary,
            sorted(arranged.needed),
            self._list_dropped(arranged),
        )

    @property
    def _dropped(self) -> Path:
        return self.shards.folder / DROPPED_NAME

    def _list_dropped(self, arranged: Arrangement) -> Json | None:
        ledger, path = self.build.ledger, self._dropped
        if not arranged.dropped:
            if ledger.current(path):
                ledger.remove(path)
            return None
        with partial(path) as temporary:
            counts = arranged.dropped.write(temporary)
            record = ledger.install(temporary, path, self.key)
        return {"path": ledger.name(path), "sha256": record.sha256, **counts}

    def _warnings(self, arranged: Arrangement) -> list[str]:
        sizes = defaultdict[ShardName, dict[Path, int]](dict)
        for name, plan in arranged.plans.items():
            sizes[name._replace(number=0)][plan.paths[0]] = plan.tokens
        return [text for each in sizes.values() for text in self.shards.format.warnings(each)]

    def _byte_counts(
        self, arranged: Arrangement, names: list[ShardName], by_surface: bool
    ) -> Iterator[ShardPlan]:
        shards, split = self.shards, folders.SIDECARS if by_surface else folders.TRUE_COUNTS
        version = surface_bytes.VERSION if by_surface else source_bytes.VERSION
        for name in names:
            plan = arranged.plans[name]
            assert isinstance(plan, SequentialShard)
            yield ByteCountShard(
                shards.folder / name._replace(split=split).stem(DEFAULT_FORMAT),
                key(plan.build_key, split, version),
                DEFAULT_FORMAT.name,
                VocabularyFacts(source_bytes.MOST, 0, 0),
                plan.tokens,
                shards.spool,
                plan.slices,
                shards.delimiters,
                by_surface,
            )

    def _clear_folder(
        self,
        plans: Sequence[ShardPlan],
        companions: Mapping[Path, str],
        described: Sequence[PlannedOrigins],
        threads: int,
    ) -> None:
        """Remove stale files. Adopt foreign files with the right bytes, and refuse the others."""
        ledger, folder = self.build.ledger, self.shards.folder
        keys = {path: plan.build_key for plan in plans for path in plan.paths}

        def is_current(path: Path) -> bool:
            return bool(ledger.confirm(path, keys.get(path) or companions.get(path, "unplanned")))

        present = folders.trainer_files(folder)
        writing.take_over(self.build, [*present, self._dropped], threads)
        verdicts = ordered_map(is_current, present, threads)
        stale = {path for path, current in zip(present, verdicts, strict=True) if not current}
        foreign = {path for path in present if not ledger.replaceable(path)}
        unkeyed = {
            path for path in stale if (found := ledger.written(path)) and not found.build_key
        }
        if unwanted := (foreign & stale) - keys.keys():
            raise ledger.refusal(sorted(unwanted))
        # Snakemake deletes a job's outputs before it runs. So a plan that involves a foreign file
        # is run here, and never left to a job. So is one whose files only the manifest knows.
        compared = [
            plan
            for plan in reversed(plans)
            if (foreign | unkeyed) & set(plan.paths)
            and any(p in stale or not p.exists() for p in plan.paths)
        ]
        list(ordered_map(lambda plan: plan.run(ledger, 1), compared, threads))
        stale -= {path for plan in compared for path in plan.paths}
        origins.remove_stale(ledger, folder, described)
        for path in stale:
            ledger.remove(path)
        if stale:
            writing.refresh(self.build)
        for inner in sorted(folder.glob("*/**/"), reverse=True):
            if not any(inner.iterdir()):
                inner.rmdir()


class Finish(ShardSetStep[Json]):
    """Enters a dataset or blend in the manifest. Its result is a `ListedShardSet`."""

    rule = "finish"

    @property
    def layout(self) -> Layout:
        return self.build.get(Layout, *self._names)

    @property
    def files(self) -> list[Path]:
        """Every file of the folder."""
        return [*self.layout.tasks, *(self.build.root / n for n in self.layout.result.companions)]

    def identity(self) -> object:
        return self.layout.key, self.shards.tokenizer.result, self.shards.provenance()

    def inputs(self) -> list[Work]:
        tasks = dict.fromkeys(self.layout.tasks.values())
        return [self.layout, *self.shards.tokenizer.tasks, *tasks]

    def outputs_intact(self, result: Json) -> bool:
        own = ListedShardSet(**result)
        return (
            all(work.done for work in self.inputs())
            and trainers.companions_are_current(self.build.root, own.entry)
            and all(
                self.build.ledger.untouched(self.build.root / name, build_key)
                for name, _, build_key in self.layout.result.origins
            )
            and writing.lists(self.build, own)
        )

    def run(self, threads: int) -> Json:
        shards, laid_out, ledger = self.shards, self.layout.result, self.build.ledger
        hashes = {}
        for _, names, build_key in laid_out.planned:
            for name in names:
                if (record := ledger.confirm(self.build.root / name, build_key)) is None:
                    raise changed_meanwhile()
                hashes[name] = record.sha256
        contents: Json = {"build_version": storage.VERSION}
        contents["held_out_apart"] = shards.recipe.drops_copies
        contents |= {"curation": laid_out.curation} if laid_out.curation else {}
        if operations := laid_out.summary.get("operations"):
            contents["operations"] = operations
        contents |= {"validation_bytes": self._validation_bytes(), "files": hashes}
        contents["origins"] = origins.write_missing(ledger, laid_out.origins, threads)
        if shards.format.companions:  # A download rebuilds the companion files from these weights.
            contents["weights"] = {
                phase: {
                    split: [[weight, ledger.name(shards.stem(name))] for weight, name in each]
                    for split, each in splits.items()
                }
                for phase, splits in laid_out.weights.items()
            }
        own, sentence = shards.describe(laid_out.summary, contents)
        self._check_balance(contents["origins"])
        shards.folder.mkdir(parents=True, exist_ok=True)
        trainers.add_fingerprints(own.entry)
        trainers.write_companions(ledger, own.entry, laid_out.companions)
        with locks.exclusive(ledger, "twins"):  # So two blends that end at once see each other.
            twins = writing.listed_files(self.build, hashes.values())
            for name, sha256 in hashes.items():
                ledger.share(path := ledger.root / name, twins.setdefault(sha256, path))
            writing.add(self.build, own)
        shards.spool.remove_predecessors()
        shards.sorted_runs.release_all()
        shards.spool.release_all()
        warn_of_dropped_bytes(laid_out.summary["dropped_bytes"], shards.folder)
        for warning in laid_out.warnings:
            console.warn(warning)
        if laid_out.curation:
            console.conclude(f"{shards.folder / DROPPED_NAME}: {sentence_of(laid_out.curation)}.")
        for source, first in shards.recipe.trained_on.items():
            if shards.cache.has_split(first, "test"):
                console.conclude(f"{source.location.path}: its test split is left out.")
        console.conclude(f"{shards.folder}: {sentence}.")
        self._announce_delimiters()
        return own.as_json()

    def _announce_delimiters(self) -> None:
        shards = self.shards
        boundaries.announce(shards.folder, shards.spool.tokenizer.loaded, shards.delimiters)

    def _check_balance(self, origins: Iterable[str]) -> None:
        """Raise unless the shards' origins list as many documents as were laid out."""
        summary = self.layout.result.summary
        docs = sum(part["docs"] for part in (summary["val"], summary["test"], *summary["phases"]))
        placed = sum(count_beginning(self.build.root / name) for name in origins)
        may_be_empty = self.shards.spool.delimiters == (None, None)  # No shard shows those.
        if placed > docs or (placed < docs and not may_be_empty):
            raise unbalanced(self.shards, f"{docs:,} were laid out, but the shards have {placed:,}")

    def _validation_bytes(self) -> Json:
        """Count the validation text in two ways, and warn if a score would be wrong."""
        shards, operations = self.shards, self.layout.result.summary.get("operations", ())
        table = PieceTable(shards.spool.tokenizer.loaded, operations)
        stems = map(shards.stem, self.layout.result.validation)
        tokens = (read_shard(shards.format.files(stem)[0]) for stem in stems)
        text_bytes = self.layout.result.summary["validation_bytes"]
        counts = ByteCounts(text_bytes, table.count(tokens))
        if shards.has_sidecars:
            names = (
                name._replace(split=folders.SIDECARS) for name in self.layout.result.validation
            )
            sidecars = (DEFAULT_FORMAT.files(shards.stem(name))[0] for name in names)
            counts = SidecarCounts(text_bytes, sidecar_sum(sidecars))
        if warning := counts.warning(table.cause):
            console.warn(f"{shards.folder}: {warning}")
        return counts._asdict()
