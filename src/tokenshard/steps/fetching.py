"""Bringing the published documents to the data folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tokenshard import hub
from tokenshard.advice import command, remedies
from tokenshard.documents import DocumentFile, cached_path
from tokenshard.engine import storage
from tokenshard.engine.steps import Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Work
from tokenshard.errors import InputError
from tokenshard.files import discard
from tokenshard.sources.downloads import Download
from tokenshard.sources.files import ScannedFile
from tokenshard.sources.sidecar import check_listed, read_remote, sidecar_name

PUBLISHED_DOCS = "docs_selected.jsonl"


@dataclass(frozen=True)
class Resolved:
    commit: str


@dataclass(frozen=True)
class Fetched:
    """The files that were downloaded, each given by its name in the data folder."""

    documents: list[str]
    commit: str | None
    files: tuple[str, ...] = ()
    """The documents and their sidecar."""


class ResolveRevision(Step[Resolved]):
    """Resolves `revision`, once, to the commit from which every published file is taken."""

    rule = "resolve_revision"

    def identity(self) -> object:
        return self.build.settings.repo_id, self.build.settings.revision

    def run(self, threads: int) -> Resolved:
        settings = self.build.settings
        try:
            return Resolved(hub.resolve(settings.repo_id, settings.revision).commit)
        except hub.UnreachableError as error:
            here = self.build.root / PUBLISHED_DOCS
            example = here if here.is_file() else "FILE"
            how = "add" if command() == "run" else "use tokenshard run"
            raise InputError(
                f"{error}\nTo build from documents on this machine, {how} --config docs={example}."
            ) from error

    @property
    def repo(self) -> hub.Repo:
        return hub.Repo(self.build.settings.repo_id, self.result.commit)

    def remote_path(self, name: str) -> str:
        """Return the path in the repository of a file that is named as in the data folder."""
        return str(PurePosixPath(self.build.settings.remote_root, name))


class FetchPublishedDocuments(Step[Fetched]):
    rule = "fetch_published_documents"

    @property
    def _revision(self) -> ResolveRevision:
        return self.build.get(ResolveRevision, "export")

    def identity(self) -> object:
        return str(self._revision.repo), self.build.settings.remote_root

    def inputs(self) -> list[Work]:
        return [self._revision]

    def run(self, threads: int) -> Fetched:
        revision, root = self._revision, self.build.root
        docs, sidecar = (
            revision.repo.file(revision.remote_path(name))
            for name in (PUBLISHED_DOCS, sidecar_name(PUBLISHED_DOCS))
        )
        if docs is None:
            raise InputError(
                f"{revision.repo} has no {revision.remote_path(PUBLISHED_DOCS)}.\n"
                + remedies(
                    "check <repo_id> and <remote_root>",
                    "name another <revision>",
                    "set <docs> to your own documents",
                )
            )
        if not (root / PUBLISHED_DOCS).exists():
            described = read_remote(sidecar) if sidecar else None
            check_listed([docs], described, self.build.settings.docs_sha256)
        names = {PUBLISHED_DOCS: docs}
        if sidecar:
            names = {sidecar_name(PUBLISHED_DOCS): sidecar} | names
        # Check the files that already exist first, so that our sidecar is never downloaded beside
        # someone else's documents.
        for name in sorted(names, key=lambda name: not (root / name).exists()):
            Download(names[name], name, self.key).run(self.build.ledger, threads)
        return Fetched([PUBLISHED_DOCS], docs.repo.commit, tuple(names))

    def outputs_intact(self, result: Fetched) -> bool:
        """Check sizes and build keys. Times are ignored, as `checksum` rereads a touched file."""

        def is_there(path: Path) -> bool:
            record = self.build.ledger.written(path)
            size = path.stat().st_size if path.is_file() else None
            return record is not None and (record.build_key, record.size) == (self.key, size)

        return all(is_there(self.build.root / name) for name in result.files)

    def require_unchanged(self, scans: Sequence[ScannedFile]) -> None:
        """Raise if a scanned file differs from the one that was downloaded from the commit."""
        stated = self.build.settings.docs_sha256
        for scanned in scans:
            record = self.build.ledger.written(scanned.file.path)
            if record and scanned.scan.sha256 not in (record.sha256, stated):
                raise InputError(
                    f"{scanned.file.path}: this file has changed since it was downloaded.\n"
                    + remedies(
                        "delete it to download it again", "set <docs> to it to use it as it is"
                    )
                )


class FormerDownloads(Step[Fetched]):
    """The record of version 1's download of a whole remote corpus.

    Those files are used for as long as they exist.
    """

    rule = "fetch_documents"

    def identity(self) -> object:
        settings = self.build.settings
        include = filter(None, [settings.include])
        return settings.docs, settings.revision, settings.docs_tokenizer is None, *include

    def run(self, threads: int) -> Fetched:
        raise TypeError("only version 1 ran this step")

    def outputs_intact(self, result: Fetched) -> bool:
        return all((self.build.root / name).exists() for name in result.documents)

    @property
    def is_usable(self) -> bool:
        return self.done and self.outputs_intact(self.result)

    def require_unchanged(self, scans: Sequence[ScannedFile]) -> None:
        """If a file no longer matches the commit, delete it and raise.

        Each file's folder is named after the Hub's hash of it, which is what the file is checked
        against.
        """
        if not (commit := self.result.commit):
            return
        repo = hub.Repo(hub.parse(str(self.build.settings.docs)).repo_id, commit)
        for scanned in scans:
            path = scanned.file.path

            def fits(sha256: str | None, blob_id: str | None, path: Path = path) -> bool:
                remote = hub.RemoteFile(repo, path.name, path.stat().st_size, sha256, blob_id)
                return cached_path(DocumentFile.of_hub(remote), path.parent.parent) == path

            if not (fits(scanned.scan.sha256, None) or fits(None, hub.blob_id(path))):
                # With this file gone, the next run uses another list of files.
                raise InputError(str(discard(path)))

    def hub_files(self) -> list[DocumentFile]:
        """Ask the Hub for the files that version 1 downloaded, even if they have been deleted.

        Return [] if there is no record of that download.
        """
        records = self.record.parent.glob(f"{self.key}.*.json")
        stored = storage.load(max(records, default=self.record), Json)
        if not stored or not (fetched := storage.typed(stored["result"], Fetched)).commit:
            return []
        where = hub.parse(str(self.build.settings.docs))
        repo = hub.Repo(where.repo_id, fetched.commit, where.repo_type)
        then = {Path(name).parts[-2:] for name in fetched.documents}
        files = map(DocumentFile.of_hub, repo.files())
        return [file for file in files if cached_path(file, Path()).parts in then]
