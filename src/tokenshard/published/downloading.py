"""The steps of `shards_from: published`: claim the folder, download each file, list the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tokenshard import console, hub, manifest
from tokenshard.advice import remedies
from tokenshard.config.transforms import TRANSFORMS
from tokenshard.curation.dropped import NAME as DROPPED_NAME
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Task, Work, is_planned, plan_file
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, partial, sha256_file
from tokenshard.manifest import trainers, writing
from tokenshard.manifest.model import DatasetEntry, ListedShardSet
from tokenshard.parallel import ordered_map
from tokenshard.published.counts import LocalCounts
from tokenshard.published.shard_set import PublishedShardSet
from tokenshard.recipes.corpus import PUBLISHED_DOCS
from tokenshard.sources.downloads import Download, published_shard, staging_path
from tokenshard.steps.fetching import FetchPublishedDocuments
from tokenshard.steps.listing import DOCUMENTS
from tokenshard.steps.remote import FetchManifest, content_id

ResultT = TypeVar("ResultT")


class _DownloadStep(Step[ResultT]):
    def __init__(self, build: Build, *names: str) -> None:
        super().__init__(build, *names)
        self.published = build.get(PublishedShardSet, *names)

    def _has_the_published_manifest(self) -> bool:
        """Return whether manifest.json is the published one.

        parameter-golf's download script leaves the folder in that state.
        """
        path = self.build.root / manifest.NAME
        return path.is_file() and sha256_file(path) == self.published.remote.result.sha256


class ClaimFolder(_DownloadStep[None]):
    """Leaves only this export's files where a trainer looks for shards, or stops with no change.

    A file that is the export's, by its hash, is adopted. One that we built from the published
    documents is removed. Any other stops the run, so nothing is lost and two exports never mix.
    Afterwards each file of the export is either present or planned.
    """

    rule = "claim_folder"

    def identity(self) -> object:
        return self.published.remote.key

    def inputs(self) -> list[Work]:
        return [self.published.remote]

    def task(self, name: str) -> Task:
        """Return the task that downloads a file, given its name in the data folder."""
        self.published.remote.file(name)
        self.wait()
        return Task.of_files(self.build.ledger, Download.rule, [self.build.root / name], [self])

    def outputs_intact(self, result: None) -> bool:
        plans = {self.build.root / plan.name: plan for plan in self.published.downloads}
        planned = (
            path.exists() or is_planned(self.build.ledger, path, _plan_key(plan))
            for path, plan in plans.items()
        )
        written = all((self.build.root / name).exists() for name in self.published.own_files)
        return written and not self._unknown() and not self._manifest_is_foreign() and all(planned)

    def run(self, threads: int) -> None:
        ledger, unknown = self.build.ledger, self._unknown()
        hashes = dict(zip(unknown, ordered_map(self._hash_if_same, unknown, threads), strict=True))
        others = [path for path in unknown if not hashes[path]]
        foreign = [path for path in others if not ledger.replaceable(path)]
        if self._manifest_is_foreign():
            foreign.append(self.build.root / manifest.NAME)
        if foreign:
            origin = self.published.remote.origin
            raise ledger.refusal(foreign, f"What is there is not the export at {origin}.")
        self._refuse_own_work(others)
        for path, sha256 in hashes.items():
            if sha256 and (file := self.published.file(ledger.name(path))):
                ledger.note(path, content_id(file), "downloaded", sha256)
        for path in others:
            ledger.remove(path)
        if others:
            about = [*self.published.trainer_companions, self.published.folder / DROPPED_NAME]
            for path in filter(ledger.replaceable, about):
                ledger.remove(path)
            console.say(f"Removed {len(others):,} files built here, for the published ones.")
            writing.refresh(self.build)
        for name, content in self.published.own_files.items():
            with partial(self.build.root / name) as temporary:
                temporary.write_bytes(content)
                ledger.install(temporary, self.build.root / name, fingerprint(name))
        if (transform := self.published.listed.transform) and transform not in TRANSFORMS:
            console.warn(
                f"{self.name} uses the text transform {transform!r}, which is not implemented. "
                "Its shards can be trained on, but tokenshard cannot load its tokenizer."
            )
        for plan in self.published.downloads:
            plan_file(ledger, self.build.root / plan.name, plan, _plan_key(plan))

    def _unknown(self) -> list[Path]:
        name = self.build.ledger.name
        return [path for path in self.published.present() if not self.published.holds(name(path))]

    def _manifest_is_foreign(self) -> bool:
        foreign = writing.in_the_way(self.build, [self.build.root / manifest.NAME])
        return bool(foreign) and not self._has_the_published_manifest()

    def _hash_if_same(self, path: Path) -> str | None:
        """Return the SHA-256 of a file if it is the export's."""
        name = self.build.ledger.name(path)
        if not path.is_file():
            return None
        if (content := self.published.own_files.get(name)) is not None:
            return sha256_file(path) if path.read_bytes() == content else None
        if (file := self.published.file(name)) and (found := hub.sha256_if_same(file, path)):
            hub.require_hash(file, found, self.published.listed.hashes.get(name))
            if name in self.published.with_header:
                published_shard(file, path)
            return found
        return None

    def _refuse_own_work(self, paths: list[Path]) -> None:
        """Raise unless these built files are known to come from the published documents alone."""
        build, spare = self.build, set[str]()
        own = writing.last_listed(build, self.published.folder)
        if own and isinstance(own.entry, DatasetEntry) and own.corpus.meta.remote_repo_id:
            spare.update(own.entry.hashes)
            users = writing.made_with(
                build, own.tokenizer.name, dict.fromkeys(own.tokenizer.files, "")
            )
            sample = own.tokenizer.training.get("sample", {})
            if "documents" in sample and "sources" not in sample and set(users) <= {own.entry.path}:
                spare.update(own.tokenizer.files)
        if kept := [path for path in paths if build.ledger.name(path) not in spare]:
            more, them = (f" (and {len(kept) - 1:,} more)", "them") if kept[1:] else ("", "it")
            raise InputError(
                f"{kept[0]}{more}: this file was built here, so a download will not replace it.\n"
                + remedies("set another <data_dir>", f"move or delete {them}")
            )


def _plan_key(plan: Download) -> str:
    return fingerprint(str(plan.file), plan.build_key, plan.sha256)


class FinishDownload(_DownloadStep[Json]):
    """Lists in the manifest what the folder now holds, which may be more than was asked for."""

    rule = "finish_download"

    @property
    def files(self) -> list[Path]:
        names = [*self.published.own_files, *self.published.wanted]
        companions = sorted(filter(Path.exists, self.published.trainer_companions))
        return [*(self.build.root / name for name in names), *companions]

    @property
    def _claim(self) -> ClaimFolder:
        return self.build.get(ClaimFolder, *self.published.names)

    def identity(self) -> object:
        return self.published.remote.key, len(self.published.wanted)

    def inputs(self) -> list[Work]:
        names = dict.fromkeys([*self.published.wanted, *self.published.begun()])
        return [self._claim, *map(self._claim.task, names)]

    def _present(self) -> set[str]:
        return set(map(self.build.ledger.name, self.published.present()))

    def outputs_intact(self, result: Json) -> bool:
        own, present = ListedShardSet(**result), self._present()
        listed = {*own.files, *own.entry.origins}
        return (
            present == listed >= set(self.published.wanted)
            and trainers.companions_are_current(self.build.root, own.entry)
            and self._claim.done
            and (writing.lists(self.build, own) or self._has_the_published_manifest())
        )

    def run(self, threads: int) -> Json:
        published, listed, present = self.published, self.published.listed, self._present()
        hashes = self._hashes([*published.tokenizer_files, *published.own_files])
        spec = listed.tokenizer.source_spec or {"name": listed.tokenizer.name}
        tokenizer = listed.tokenizer.replace(
            source_spec=spec, sha256=next(iter(hashes.values())), files=hashes
        )
        counts = LocalCounts(published, present)
        entry = counts.entry(self._hashes([name for name in listed.files if name in present]))
        entry.tokenizer_sha256, sentence = tokenizer.sha256, counts.sentence()
        own = published.remote.export.manifest.part(entry).replace(tokenizer=tokenizer)
        published.folder.mkdir(parents=True, exist_ok=True)
        trainers.add_fingerprints(own.entry)
        trainers.write_companions(self.build.ledger, own.entry, {})
        for path in published.trainer_companions:
            if path.parent != published.folder and path.parent.name not in entry.weights:
                self.build.ledger.remove(path)
        if self._has_the_published_manifest():  # It lists this dataset, and their script reads it.
            writing.add_without_rewriting(self.build, own)
        else:
            writing.add(self.build, own)
        console.conclude(f"{published.folder}: {sentence}.")
        return own.as_json()

    def _hashes(self, names: list[str]) -> dict[str, str]:
        entries = {name: self.build.ledger.current(self.build.root / name) for name in names}
        if changed := [name for name, entry in entries.items() if entry is None]:
            raise InputError(
                f"{self.build.root / changed[0]}: it changed during the download.\n"
                "Run the same command again."
            )
        return {name: entry.sha256 for name, entry in entries.items() if entry}


class _Space:
    """Adds up what a run's targets need, so that a full disk is reported before any download."""

    def __init__(self, build: Build) -> None:
        self._root, self._files = build.root, dict[str, hub.RemoteFile]()

    def reserve(self, files: Mapping[str, hub.RemoteFile]) -> None:
        """Add `files`, keyed by name in the data folder, and raise if the total won't fit."""
        if files.keys() - self._files.keys():
            self._files |= files
            hub.require_space(self._root, sum(map(self._missing_bytes, self._files)))

    def _missing_bytes(self, name: str) -> int:
        copies = [self._root / name, staging_path(self._root / name)]
        return max(self._files[name].size - sum(p.stat().st_size for p in copies if p.is_file()), 0)


def shard_set_target(build: Build, names: tuple[str, ...], *within: str) -> Sequence[Work]:
    """Return the work for the folder of a dataset or blend, or for one shard in it."""
    published, claim = build.get(PublishedShardSet, *names), build.get(ClaimFolder, *names)
    listed, path = published.listed, published.folder.joinpath(*within)
    name = build.ledger.name(path)
    phases = {published.folder / phase: shards for phase, shards in listed.phases.items()}
    if not within or path in phases or path in published.trainer_companions:
        shards = phases.get(path) or phases.get(path.parent, [])
        if not set(shards) <= set(published.wanted):
            raise InputError(
                f"{path}: only the first training shards are asked for, and they do not complete "
                "this phase.\nAsk for the blend's folder, or set train_shards to all."
            )
        build.get(_Space).reserve({name: published.remote.file(name) for name in published.wanted})
        return [build.get(FinishDownload, *names)]
    if name not in listed.files:
        val, train = (len(listed.shards[split]) for split in ("val", "train"))
        raise InputError(
            f"{path}: no such shard is published.\n"
            f"There are {val:,} for validation and {train:,} for training, numbered from 000000."
        )
    part = next((part for part in listed.parts.values() if name in part), [name])
    build.get(_Space).reserve({name: published.remote.file(name) for name in part})
    return list(map(claim.task, part))


def tokenizer_target(build: Build, wanted: Path) -> list[Task]:
    """Return the task for one file of a published tokenizer, or those for its folder."""
    remote, prefix, published = build.get(FetchManifest, "export"), f"{build.settings.corpus}_", []
    export = remote.export
    owners = [(name.removeprefix(prefix),) for name in export.names if name.startswith(prefix)]
    for owner in [*owners, *(("blends", name) for name in export.blend_names)]:
        listed = remote.shard_set(*owner)
        names = list(remote.tokenizer_files(listed))
        if found := [name for name in names if (build.root / name).is_relative_to(wanted)]:
            return list(map(build.get(ClaimFolder, *owner).task, found))
        published += names
    raise InputError(
        f"{wanted}: no such tokenizer is published.\n"
        f"{remote.origin} lists: {', '.join(dict.fromkeys(published)) or 'none'}."
    )


def documents_target(build: Build) -> Work:
    """Return the step that fetches the published documents, with their sidecar."""
    with_shards = build.settings.shards_from == "published"
    if with_shards and (file := build.get(FetchManifest, "export").find(PUBLISHED_DOCS)):
        build.get(_Space).reserve({PUBLISHED_DOCS: file})
    return build.get(FetchPublishedDocuments, DOCUMENTS)
