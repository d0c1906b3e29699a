"""The steps of `shards_from: published`: claim the folder, download each file, list the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tokenshard import console, hub, manifest
from tokenshard.config.transforms import TRANSFORMS
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Task, Work, is_planned, plan_file
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, partial, sha256_file
from tokenshard.formats import read_shard
from tokenshard.formats.base import occurrences
from tokenshard.manifest import writing
from tokenshard.parallel import ordered_map
from tokenshard.published.dataset import PublishedDataset
from tokenshard.sources.downloads import Download, published_tokens, staging_path
from tokenshard.steps.fetching import PUBLISHED_DOCS, FetchPublishedDocuments
from tokenshard.steps.listing import DOCUMENTS
from tokenshard.steps.remote import FetchManifest, content_id

ResultT = TypeVar("ResultT")


class _DatasetStep(Step[ResultT]):
    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self.dataset = build.get(PublishedDataset, variant)

    def _has_the_published_manifest(self) -> bool:
        """That is how parameter-golf's script leaves the folder."""
        path = self.build.root / manifest.NAME
        return path.is_file() and sha256_file(path) == self.dataset.remote.result.sha256


@dataclass(frozen=True)
class Claimed:
    """Each file of the export has a plan, unless it is here already."""


class ClaimFolder(_DatasetStep[Claimed]):
    """Leaves nothing but this export's files where a trainer looks, or else changes nothing.

    A file that is the export's, by its hash, is adopted. One that we built is removed. Any other
    stops the run, so two exports never mix.
    """

    rule = "claim_folder"

    def identity(self) -> object:
        return self.dataset.remote.key

    def inputs(self) -> list[Work]:
        return [self.dataset.remote]

    def task(self, name: str) -> Task:
        """Return the task that downloads a file, given its name in the data folder."""
        self.dataset.remote.file(name)
        self.result  # noqa: B018
        return Task.of_files(self.build.ledger, Download.rule, [self.build.root / name], [self])

    def outputs_intact(self, result: Claimed) -> bool:
        plans = {self.build.root / plan.name: plan for plan in self.dataset.downloads}
        planned = (
            path.exists() or is_planned(self.build.ledger, path, _plan_key(plan))
            for path, plan in plans.items()
        )
        written = all((self.build.root / name).exists() for name in self.dataset.own_files)
        return written and not self._unknown() and not self._manifest_is_foreign() and all(planned)

    def run(self, threads: int) -> Claimed:
        ledger, unknown = self.build.ledger, self._unknown()
        adopted = ordered_map(self._adopt, unknown, threads)
        others = [path for path, ours in zip(unknown, adopted, strict=True) if not ours]
        foreign = [path for path in others if not ledger.replaceable(path)]
        if self._manifest_is_foreign():
            foreign.append(self.build.root / manifest.NAME)
        if foreign:
            origin = self.dataset.remote.origin
            raise ledger.refusal(foreign, f"What is there is not the export at {origin}.")
        for path in others:
            ledger.remove(path)
        if others:
            console.say(f"Removed {len(others):,} files built here, for the published ones.")
            writing.refresh(self.build)
        for name, content in self.dataset.own_files.items():
            with partial(self.build.root / name) as temporary:
                temporary.write_bytes(content)
                ledger.install(temporary, self.build.root / name, fingerprint(name))
        if (transform := self.dataset.listed.transform) and transform not in TRANSFORMS:
            console.warn(
                f"{self.name} uses the text transform {transform!r}, which is not implemented. "
                "Its shards can be trained on, but tokenshard cannot load its tokenizer."
            )
        for plan in self.dataset.downloads:
            plan_file(ledger, self.build.root / plan.name, plan, _plan_key(plan))
        return Claimed()

    def _unknown(self) -> list[Path]:
        name = self.build.ledger.name
        return [path for path in self.dataset.present() if not self.dataset.holds(name(path))]

    def _manifest_is_foreign(self) -> bool:
        foreign = writing.in_the_way(self.build, [self.build.root / manifest.NAME])
        return bool(foreign) and not self._has_the_published_manifest()

    def _adopt(self, path: Path) -> bool:
        name = self.build.ledger.name(path)
        file = self.dataset.file(name)
        if name in self.dataset.own_files:  # `run` then installs it, and so notes it in the ledger.
            return path.is_file() and path.read_bytes() == self.dataset.own_files[name]
        if file is None or not path.is_file() or not (found := hub.sha256_if_same(file, path)):
            return False
        hub.require_hash(file, found, self.dataset.listed.hashes.get(name))
        if name in self.dataset.shards:
            published_tokens(file, path)
        self.build.ledger.note(path, content_id(file), "downloaded", found)
        return True


def _plan_key(plan: Download) -> str:
    return fingerprint(str(plan.file), plan.build_key, plan.sha256)


class FinishDownload(_DatasetStep[Json]):
    """Lists in the manifest what the folder now holds, which may be more than was asked for."""

    rule = "finish_download"

    @property
    def files(self) -> list[Path]:
        return [self.build.root / name for name in [*self.dataset.own_files, *self.dataset.wanted]]

    @property
    def _claim(self) -> ClaimFolder:
        return self.build.get(ClaimFolder, self.dataset.variant)

    def identity(self) -> object:
        return self.dataset.remote.key, len(self.dataset.wanted)

    def inputs(self) -> list[Work]:
        return [self._claim, *map(self._claim.task, self.dataset.wanted)]

    def outputs_intact(self, result: Json) -> bool:
        held = set(map(self.build.ledger.name, self.dataset.present()))
        listed = {*result["datasets"][0]["files"], *result["tokenizers"][0]["files"]}
        return (
            held == listed >= set(self.dataset.wanted)
            and self._claim.done
            and (writing.lists(self.build, result) or self._has_the_published_manifest())
        )

    def run(self, threads: int) -> Json:
        dataset, published = self.dataset, self.dataset.remote.export.manifest
        hashes = self._hashes([*dataset.tokenizer_files, *dataset.own_files])
        tokenizer: Json = {"source_spec": {"name": dataset.listed.tokenizer["name"]}}
        tokenizer |= dataset.listed.tokenizer | {"sha256": next(iter(hashes.values()))}
        entry = self._dataset_entry(tokenizer["sha256"])
        own = {key: value for key, value in published.items() if key != "blends"}
        own |= {"tokenizers": [tokenizer | {"files": hashes}], "datasets": [entry]}
        dataset.folder.mkdir(parents=True, exist_ok=True)
        if self._has_the_published_manifest():  # It lists this dataset, and their script reads it.
            writing.add_without_rewriting(self.build, own)
        else:
            writing.add(self.build, own)
        stats = entry["stats"]
        console.say(
            f"{dataset.folder}: {stats['tokens_train']:,} training tokens in "
            f"{stats['files_train']:,} of the {len(dataset.listed.shards['train']):,} published "
            f"shards, and {stats['tokens_val']:,} for validation."
        )
        return own

    def _hashes(self, names: list[str]) -> dict[str, str]:
        entries = {name: self.build.ledger.current(self.build.root / name) for name in names}
        if changed := [name for name, entry in entries.items() if entry is None]:
            raise InputError(
                f"{self.build.root / changed[0]}: it changed during the download.\n"
                "Run the same command again."
            )
        return {name: entry.sha256 for name, entry in entries.items() if entry}

    def _dataset_entry(self, tokenizer_sha256: str) -> Json:
        listed, remote = self.dataset.listed, self.dataset.remote
        held = [self.build.ledger.name(path) for path in self.dataset.present()]
        by_split = {split: self._stats(split, set(held)) for split in listed.shards}
        stats = {}
        for unit in ("docs", "files", "tokens"):
            stats[f"{unit}_total"] = sum(counts[unit] for counts in by_split.values())
            stats |= {f"{unit}_{split}": counts[unit] for split, counts in by_split.items()}
        meta = remote.export.manifest.get("docs_meta")
        docs_sha256 = meta.get("docs_sha256") if isinstance(meta, dict) else None
        return {
            "docs_sha256": docs_sha256,
            **listed.entry,
            "path": listed.folder,
            "stats": stats,
            "published": remote.source | {"stats": listed.entry["stats"]},
            "tokenizer_sha256": tokenizer_sha256,
            "files": self._hashes([name for name in held if name.startswith(f"{listed.folder}/")]),
        }

    def _stats(self, split: str, held: set[str]) -> dict[str, int]:
        listed = self.dataset.listed
        names = [name for name in listed.shards[split] if name in held]
        shards = [self.build.root / name for name in names]
        tokens = sum(map(published_tokens, map(self.dataset.remote.file, names), shards))
        docs, promised = (listed.entry["stats"].get(f"{u}_{split}") for u in ("docs", "tokens"))
        whole = names == listed.shards[split]
        if whole and promised not in (None, tokens):
            console.warn(
                f"{self.dataset.remote.origin}: tokens_{split} is {promised}, "
                f"but the shards hold {tokens}."
            )
        if not whole or not isinstance(docs, int):
            docs = sum(
                occurrences(read_shard(shard), listed.entry.get("bos_id")) for shard in shards
            )
        return {"docs": docs, "files": len(names), "tokens": tokens}


class _Space:
    """Adds up what a run's targets need, so that a full disk is reported before any download."""

    def __init__(self, build: Build) -> None:
        self._root, self._files = build.root, dict[str, hub.RemoteFile]()

    def reserve(self, files: Mapping[str, hub.RemoteFile]) -> None:
        """`files` are by their names in the data folder."""
        if files.keys() - self._files.keys():
            self._files |= files
            hub.require_space(self._root, sum(map(self._missing_bytes, self._files)))

    def _missing_bytes(self, name: str) -> int:
        copies = [self._root / name, staging_path(self._root / name)]
        return max(self._files[name].size - sum(p.stat().st_size for p in copies if p.is_file()), 0)


def dataset_target(build: Build, variant: str, *within: str) -> Work:
    """Return the work for a dataset's folder, or for one shard in it."""
    dataset = build.get(PublishedDataset, variant)
    name = "/".join((dataset.listed.folder, *within))
    if within and name not in dataset.shards:
        val, train = (len(dataset.listed.shards[split]) for split in ("val", "train"))
        raise InputError(
            f"{build.root / name}: no such shard is published.\n"
            f"There are {val:,} for validation and {train:,} for training, numbered from 000000."
        )
    names = [name] if within else dataset.wanted
    build.get(_Space).reserve({name: dataset.remote.file(name) for name in names})
    if within:
        return build.get(ClaimFolder, variant).task(name)
    return build.get(FinishDownload, variant)


def tokenizer_target(build: Build, wanted: Path) -> list[Task]:
    """Return the task for one file of a published tokenizer, or those for its folder."""
    remote, prefix, published = build.get(FetchManifest, "export"), f"{build.settings.corpus}_", []
    for dataset in filter(lambda name: name.startswith(prefix), remote.export.names):
        names = list(remote.tokenizer_files(remote.export.dataset(dataset)))
        if found := [name for name in names if (build.root / name).is_relative_to(wanted)]:
            return list(map(build.get(ClaimFolder, dataset.removeprefix(prefix)).task, found))
        published += names
    raise InputError(
        f"{wanted}: no such tokenizer is published.\n"
        f"{remote.origin} lists: {', '.join(published) or 'none'}."
    )


def documents_target(build: Build) -> Work:
    """Return the step that fetches the published documents, with their sidecar."""
    with_shards = build.settings.shards_from == "published"
    if with_shards and (file := build.get(FetchManifest, "export").find(PUBLISHED_DOCS)):
        build.get(_Space).reserve({PUBLISHED_DOCS: file})
    return build.get(FetchPublishedDocuments, DOCUMENTS)
