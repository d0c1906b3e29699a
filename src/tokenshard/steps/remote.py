"""The published export at one commit: its manifest, its files, and `model: published`."""

import hashlib
import json
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from tokenshard import hub, manifest, tokenizers
from tokenshard.engine.steps import Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Work
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, partial_folder
from tokenshard.manifest.exports import Export, ExportedShardSet
from tokenshard.steps.fetching import ResolveRevision
from tokenshard.steps.models import TokenizerStep
from tokenshard.tokenizers import transforms


@dataclass(frozen=True)
class Published:
    manifest: Json
    sha256: str
    files: dict[str, tuple[int, str | None, str | None]]
    """The size, SHA-256 and Git hash of each file, by its path in the repository."""


class FetchManifest(Step[Published]):
    """Stores the published manifest and the Hub's file hashes under `.build/`, for each commit."""

    rule = "fetch_manifest"

    @property
    def _revision(self) -> ResolveRevision:
        return self.build.get(ResolveRevision, "export")

    def identity(self) -> object:
        repo = self._revision.repo
        return repo.repo_id, repo.commit, self.build.settings.remote_root

    def inputs(self) -> list[Work]:
        return [self._revision]

    def run(self, threads: int) -> Published:
        root = self.build.settings.remote_root
        files = {file.path: file for file in self._revision.repo.files(root)}
        file = files.get(self._revision.remote_path(manifest.NAME))
        if file is None:
            raise InputError(
                f"{self.origin}: no such file.\nCheck repo_id, remote_root and revision. A data "
                "folder stays on the commit that it first used, until `revision` names another."
            )
        content = hub.read(file)
        try:
            export = Export(json.loads(content), file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}: invalid JSON ({error}).\nTell its owner.") from error
        listed = {path: (each.size, each.sha256, each.blob_id) for path, each in files.items()}
        return Published(export.manifest.as_json(), hashlib.sha256(content).hexdigest(), listed)

    @property
    def origin(self) -> str:
        return f"{self._revision.repo}/{self._revision.remote_path(manifest.NAME)}"

    @property
    def source(self) -> Json:
        """Where the export is, as our manifest records it."""
        repo, root = self._revision.repo, self.build.settings.remote_root
        return {"repo_id": repo.repo_id, "remote_root": root, "commit": repo.commit}

    @cached_property
    def export(self) -> Export:
        return Export(self.result.manifest, self.origin)

    def find(self, name: str) -> hub.RemoteFile | None:
        """Return the remote file that belongs at `name` in the data folder, or None."""
        path = self._revision.remote_path(name)
        listed = self.result.files.get(path)
        return hub.RemoteFile(self._revision.repo, path, *listed) if listed else None

    def file(self, name: str) -> hub.RemoteFile:
        if (file := self.find(name)) is None:
            raise InputError(
                f"{self.origin}: it lists {name}, which the repository lacks.\n"
                f"Ask for fewer shards, or tell its owner.{self.newer()}"
            )
        return file

    def tokenizer_files(self, dataset: ExportedShardSet) -> dict[str, hub.RemoteFile]:
        """Return the tokenizer's remote files, by name.

        The .vocab file may be absent, because parameter-golf lists one even where it wrote none.
        """
        optional = dataset.tokenizer.vocab_path
        names = [name for name in dataset.tokenizer_files if name != optional or self.find(name)]
        return {name: self.file(name) for name in names}

    def shard_set(self, *names: str) -> ExportedShardSet:
        """Return a published dataset given its variant, or a blend given "blends" and its name."""
        return self._blend(names[1]) if names[1:] else self.dataset(names[0])

    def dataset(self, variant: str) -> ExportedShardSet:
        settings = self.build.settings
        prefix = f"{settings.corpus}_"
        if prefix + variant in self.export.names:
            return self.export.dataset(prefix + variant)
        published = [
            name.removeprefix(prefix) if name.startswith(prefix) else f"{name} (another `corpus`)"
            for name in self.export.names
        ]
        folder = self.build.root / "datasets" / (prefix + variant)
        remedy = f"To build it here: tokenshard run {shlex.quote(str(folder))} --config "
        remedy += shlex.join(["shards_from=docs", *self._changed("data_dir", "corpus")])
        if settings.shards_from == "docs":
            remedy = f"To train it here, remove tokenizers.{variant}.model from the config."
        published += [f"the blend {name}" for name in self.export.blend_names]
        raise InputError(
            f"{variant} is not published in {self._revision.repo}, which has: "
            f"{', '.join(published) or 'nothing'}.\n{remedy}{self.newer()}"
        )

    def _blend(self, name: str) -> ExportedShardSet:
        if name in self.export.blend_names:
            return self.export.blend(name)
        raise InputError(
            f"No blend {name} is published in {self._revision.repo}, which has: "
            f"{', '.join(self.export.blend_names) or 'none'}.\n"
            f"To build it here, describe it under `blends` in the config.{self.newer()}"
        )

    def _changed(self, *keys: str) -> list[str]:
        values = self.build.settings.model_dump(include=set(keys), exclude_defaults=True)
        return [f"{key}={value}" for key, value in values.items()]

    def newer(self) -> str:
        """Return a line to append to an error if the revision has moved since it was pinned."""
        settings, fixed = self.build.settings, self._revision.repo
        try:
            now = hub.resolve(settings.repo_id, settings.revision)
        except InputError:
            return ""
        if now == fixed:
            return ""
        return (
            f"\nThis data folder keeps to the commit that it first saw, and {settings.revision} "
            f"has moved. To follow it, set revision to {now.commit} in the config."
        )


def content_id(file: hub.RemoteFile) -> str:
    """Return a hash of a file's content, which is the same in any commit or repository."""
    return fingerprint(file.size, file.sha256 or file.blob_id or str(file))


class FetchPublishedTokenizer(TokenizerStep):
    """Fetches the tokenizer that the published shards were made with, for `model: published`."""

    rule = "fetch_published_tokenizer"

    @property
    def _remote(self) -> FetchManifest:
        return self.build.get(FetchManifest, "export")

    @cached_property
    def _dataset(self) -> ExportedShardSet:
        return self._remote.dataset(self.name)

    @property
    def _wanted_transform(self) -> str | None:
        return self.variant.settings.text_transform or self._dataset.transform

    def identity(self) -> object:
        variant, files = self.variant, self._remote.tokenizer_files(self._dataset).values()
        content = [content_id(file) for file in files]
        own = (
            variant.settings.delimiter,
            variant.settings.end_token,
            variant.stem,
            variant.source_spec,
        )
        return content, self._remote.source, own, *filter(None, [self._wanted_transform])

    def inputs(self) -> list[Work]:
        return [self._remote]

    def run(self, threads: int) -> Json:
        if self._dataset.transform:
            transforms.find(self._dataset.transform)  # The export may name one that we lack.
        private, files = self.build.private, self._remote.tokenizer_files(self._dataset)
        with partial_folder(private) as fetched, partial_folder(private) as folder:
            paths = [fetched / PurePosixPath(name).name for name in files]
            for (name, file), path in zip(files.items(), paths, strict=True):
                hub.download(file, path, self._dataset.hashes.get(name))
            options = tokenizers.Options.of(self.variant.settings)
            options = replace(options, text_transform=self._wanted_transform)
            kept = tokenizers.export(paths[0], folder, options)
            return self.keep(kept, {"published": self._remote.source})
