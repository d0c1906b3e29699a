"""From a path in the data folder to the step that downloads it."""

from collections.abc import Mapping
from pathlib import Path

from tokenshard import hub
from tokenshard.errors import InputError
from tokenshard.pipeline.fetching import PUBLISHED_DOCS, FetchPublishedDocuments, staging_path
from tokenshard.pipeline.remote import FetchManifest
from tokenshard.pipeline.steps import Build, Step
from tokenshard.pipeline.targets import variant_of
from tokenshard.published.dataset import PublishedDataset
from tokenshard.published.downloading import Download, FinishDownload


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


def dataset_target(build: Build, name: str = "", *file: str) -> Step:
    """A dataset's folder, or one shard in it."""
    variant = variant_of(build, name)
    dataset = build.get(PublishedDataset, variant)
    if not file:
        finish = build.get(FinishDownload, variant)
        build.get(_Space).reserve({step.path: step.file for step in finish.downloads})
        return finish
    if "/".join(("datasets", name, *file)) not in dataset.shards:
        val, train = (len(dataset.listed.shards[split]) for split in ("val", "train"))
        raise InputError(
            f"{dataset.folder.joinpath(*file)}: no such shard is published.\n"
            f"There are {val:,} for validation and {train:,} for training, numbered from 000000."
        )
    step = build.get(Download, variant, "datasets", name, *file)
    build.get(_Space).reserve({step.path: step.file})
    return step


def tokenizer_target(build: Build, *names: str) -> Step:
    """One file of a published tokenizer; for its folder, the model."""
    remote, wanted = build.get(FetchManifest, "export"), Path("tokenizers", *names)
    prefix, published = f"{build.settings.corpus}_", []
    for dataset in filter(lambda name: name.startswith(prefix), remote.export.names):
        for file in remote.tokenizer_files(remote.export.dataset(dataset)):
            if Path(file).is_relative_to(wanted):
                return build.get(Download, dataset.removeprefix(prefix), *file.split("/"))
            published.append(file)
    raise InputError(
        f"{build.root / wanted}: no such tokenizer is published.\n"
        f"{remote.origin} lists: {', '.join(published) or 'none'}."
    )


def documents_target(build: Build) -> Step:
    """The published documents, with their sidecar."""
    with_shards = build.settings.shards_from == "published"
    if with_shards and (file := build.get(FetchManifest, "export").find(PUBLISHED_DOCS)):
        build.get(_Space).reserve({PUBLISHED_DOCS: file})
    return build.get(FetchPublishedDocuments, "documents")
