"""From a path in the data folder to the step that downloads it."""

from collections.abc import Iterable
from pathlib import Path

from tokenshard import hub
from tokenshard.errors import InputError
from tokenshard.pipeline.fetching import FetchPublishedDocuments
from tokenshard.pipeline.remote import FetchManifest
from tokenshard.pipeline.steps import Build, Step
from tokenshard.pipeline.targets import variant_of
from tokenshard.published.dataset import PublishedDataset
from tokenshard.published.downloading import Download, FinishDownload


class _Space:
    """Adds up what a run's targets need, so that a full disk is reported before any download."""

    def __init__(self, build: Build) -> None:
        self._root, self._steps = build.root, set[Download]()

    def reserve(self, downloads: Iterable[Download]) -> None:
        if not self._steps >= (wanted := set(downloads)):
            self._steps |= wanted
            hub.require_space(self._root, sum(step.missing_bytes() for step in self._steps))


def dataset_target(build: Build, name: str = "", *file: str) -> Step:
    """A dataset's folder, or one shard in it."""
    variant = variant_of(build, name)
    dataset = build.get(PublishedDataset, variant)
    if not file:
        finish = build.get(FinishDownload, variant)
        build.get(_Space).reserve(finish.downloads)
        return finish
    if "/".join(("datasets", name, *file)) not in dataset.shards:
        val, train = (len(dataset.listed.shards[split]) for split in ("val", "train"))
        raise InputError(
            f"{dataset.folder.joinpath(*file)}: no such shard is published.\n"
            f"There are {val:,} for validation and {train:,} for training, numbered from 000000."
        )
    step = build.get(Download, variant, "datasets", name, *file)
    build.get(_Space).reserve([step])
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
    return build.get(FetchPublishedDocuments, "documents")
