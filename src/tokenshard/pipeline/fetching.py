"""Bringing remote documents to the data folder."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath

from tokenshard import documents, hub
from tokenshard.errors import InputError
from tokenshard.pipeline import locks
from tokenshard.pipeline.sidecar import sidecar_name
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.shards import source

PUBLISHED_DOCS = "docs_selected.jsonl"


class ResolveRevision(Step):
    """The one commit from which everything published is taken. It is asked for once."""

    rule = "resolve_revision"

    def identity(self) -> object:
        return self.build.settings.repo_id, self.build.settings.revision

    def run(self, threads: int) -> Json:
        settings = self.build.settings
        try:
            return {"commit": hub.resolve(settings.repo_id, settings.revision).commit}
        except hub.UnreachableError as error:
            here = self.build.root / PUBLISHED_DOCS
            example = here if here.is_file() else "FILE"
            raise InputError(
                f"{error}\nTo build from documents on this machine, add --config docs={example}."
            ) from error

    @property
    def repo(self) -> hub.Repo:
        return hub.Repo(self.build.settings.repo_id, self.result["commit"])

    def remote_path(self, name: str) -> str:
        """Where the repository keeps a file of the data folder."""
        return str(PurePosixPath(self.build.settings.remote_root, name))


def staging_path(path: Path) -> Path:
    """Where an unfinished download waits: on the same disk, and matched by no trainer's glob."""
    return path.with_name(f".{path.name}.download")


def download(
    build: Build,
    file: hub.RemoteFile,
    path: Path,
    recipe: str,
    sha256: str | None = None,
    check: Callable[[Path], object] = lambda path: None,
) -> str:
    """Put `file` at `path` in the data folder, or adopt a copy that is there. Returns its hash.

    `check` may raise InputError, to keep a finished download from taking its place.
    """
    ledger, staging = build.ledger, staging_path(path)
    with locks.exclusive(build, ledger.name(path)):  # Two datasets may share a tokenizer.
        if path.is_file():
            entry = ledger.entry(path)
            known = entry.sha256 if entry and entry.sha256 == file.sha256 else None
            if (found := known or hub.sha256_if_same(file, path)) and sha256 in (None, found):
                staging.unlink(missing_ok=True)
                return ledger.note(path, recipe, "downloaded", found).sha256
        if not ledger.replaceable(path):
            raise ledger.refusal([path], f"It differs from {file}.")
        found = hub.download(file, staging, sha256)
        try:
            check(staging)
        except InputError:
            staging.unlink()
            raise
        return ledger.install(staging, path, recipe, "downloaded", found).sha256


class FetchPublishedDocuments(Step):
    rule = "fetch_published_documents"

    @property
    def _revision(self) -> ResolveRevision:
        return self.build.get(ResolveRevision, "export")

    def identity(self) -> object:
        return str(self._revision.repo), self.build.settings.remote_root

    def needs(self) -> list[Step]:
        return [self._revision]

    def run(self, threads: int) -> Json:
        revision, root = self._revision, self.build.root
        docs, sidecar = (
            revision.repo.file(revision.remote_path(name))
            for name in (PUBLISHED_DOCS, sidecar_name(PUBLISHED_DOCS))
        )
        if docs is None:
            raise InputError(
                f"{revision.repo} has no {revision.remote_path(PUBLISHED_DOCS)}.\n"
                "Check repo_id, remote_root and revision, or set docs to your own documents."
            )
        names = {PUBLISHED_DOCS: docs}
        if sidecar:
            names = {sidecar_name(PUBLISHED_DOCS): sidecar} | names
        # Those that are here go first: someone else's documents must not be given our sidecar.
        for name in sorted(names, key=lambda name: not (root / name).exists()):
            download(self.build, names[name], root / name, self.key)
        return {"documents": [PUBLISHED_DOCS], "files": list(names), "commit": docs.repo.commit}

    def stands(self, result: Json) -> bool:
        """Their times do not matter: `verify` reads them again if those change."""

        def is_there(path: Path) -> bool:
            entry = self.build.ledger.written(path)
            size = path.stat().st_size if path.is_file() else None
            return entry is not None and (entry.recipe, entry.size) == (self.key, size)

        return all(is_there(self.build.root / name) for name in result["files"])


class FetchDocuments(Step):
    """Documents at an hf://, s3:// or gs:// address, as they are when first asked for."""

    rule = "fetch_documents"

    def identity(self) -> object:
        settings = self.build.settings
        return settings.docs, settings.revision, settings.docs_tokenizer is None

    def run(self, threads: int) -> Json:
        settings, folder = self.build.settings, self.build.private / "downloads"
        recognise = source.is_shard if settings.docs_tokenizer else documents.is_recognised
        files = documents.list_files(
            str(settings.docs), revision=settings.revision, recognise=recognise
        )
        paths = [documents.cached_path(file, folder) for file in files]
        missing = [file for file, path in zip(files, paths, strict=True) if not path.exists()]
        hub.require_space(folder, sum(file.size for file in missing))
        for file, path in zip(files, paths, strict=True):
            documents.fetch(file, path)
        remote = files[0].hub_file
        if remote and len(files) == 1 and (sidecar := remote.repo.file(sidecar_name(remote.path))):
            paths[0].with_name(sidecar_name(paths[0].name)).write_bytes(hub.read(sidecar))
        names = [self.build.ledger.name(path) for path in paths]
        return {"documents": names, "commit": remote and remote.repo.commit}

    def stands(self, result: Json) -> bool:
        return all((self.build.root / name).exists() for name in result["documents"])
