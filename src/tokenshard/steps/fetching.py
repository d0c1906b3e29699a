"""Bringing the published documents to the data folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tokenshard import hub
from tokenshard.advice import command, remedies
from tokenshard.engine.steps import Step
from tokenshard.engine.tasks import Work
from tokenshard.errors import InputError
from tokenshard.recipes.corpus import PUBLISHED_DOCS
from tokenshard.sources.downloads import Download
from tokenshard.sources.files import ScannedFile
from tokenshard.sources.pins import carried_export_commit
from tokenshard.sources.sidecar import check_listed, read_remote, sidecar_name


@dataclass(frozen=True)
class Resolved:
    commit: str


@dataclass(frozen=True)
class Fetched:
    commit: str
    files: tuple[str, ...]
    """The documents and their sidecar, by their names in the data folder."""


class ResolveRevision(Step[Resolved]):
    """Resolves `revision`, once, to the commit from which every published file is taken."""

    rule = "resolve_revision"

    def identity(self) -> object:
        return self.build.settings.repo_id, self.build.settings.revision

    def run(self, threads: int) -> Resolved:
        settings = self.build.settings
        if commit := carried_export_commit(self.build.private, settings.repo_id, settings.revision):
            return Resolved(commit)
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
        return Fetched(docs.repo.commit, tuple(names))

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
