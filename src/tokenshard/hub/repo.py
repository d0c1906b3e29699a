"""A repository at one commit, and what the Hub says of its files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import quote

from tokenshard.errors import InputError
from tokenshard.hub import client
from tokenshard.hub.paths import SCHEME, check_repo_id

_SHA1, _SHA256 = 40, 64  # Hex digits.


@dataclass(frozen=True)
class Repo:
    repo_id: str
    commit: str
    repo_type: str = "dataset"
    revision: str = field(default="main", compare=False)
    """The branch or tag that named the commit."""

    def __str__(self) -> str:
        return f"{SCHEME}{self.repo_id}@{self.commit[:12]}"

    def url(self, path: str) -> str:
        prefix = "datasets/" if self.repo_type == "dataset" else ""
        return f"{client.endpoint()}/{prefix}{self.repo_id}/resolve/{self.commit}/{quote(path)}"

    def latest(self) -> "Repo":
        """Return the repository at the commit that its revision names now."""
        revision = "main" if self.revision == self.commit else self.revision
        return _resolve(self.repo_id, revision, self.repo_type, first_contact=False)

    def file(self, path: str) -> "RemoteFile | None":
        """Return the file at `path`, or None if there is none."""
        from huggingface_hub import get_hf_file_metadata
        from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT
        from huggingface_hub.errors import EntryNotFoundError

        def ask() -> RemoteFile | None:
            try:
                found = get_hf_file_metadata(self.url(path), timeout=HF_HUB_ETAG_TIMEOUT)
            except EntryNotFoundError:
                return None
            if found.size is None or found.commit_hash is None:
                raise _not_the_hub(f"{self}/{path}")
            sha256, blob_id = _digest(found.etag, _SHA256), _digest(found.etag, _SHA1)
            return RemoteFile(self, path, found.size, sha256, blob_id)

        return client.call(f"{self}/{path}", ask)

    def files(self, folder: str = "") -> "list[RemoteFile]":
        """Return every file under `folder`, with its hash, sorted by path; none if it is absent.

        `HfApi.list_repo_tree` would send the token to whichever host serves the next page.
        """
        folder = folder.strip("/")
        tail = "/" + quote(folder, safe="") if folder else ""
        url = f"{_api(self.repo_id, self.repo_type)}/tree/{self.commit}{tail}?recursive=true"
        found: list[RemoteFile] = []
        while url:
            page, url = client.call(f"{self}/{folder}", partial(self._page, url, not found))
            found += page
        return sorted((file.with_hash() for file in found), key=lambda file: file.path)

    def _page(self, url: str, may_be_absent: bool) -> "tuple[list[RemoteFile], str]":
        from huggingface_hub.errors import EntryNotFoundError

        try:
            response = client.get(url)
        except EntryNotFoundError:
            if may_be_absent:
                return [], ""
            raise
        with _understood(self):
            page = [self._listed(entry) for entry in response.json() if entry["type"] == "file"]
        return page, response.links.get("next", {}).get("url", "")

    def _listed(self, entry: dict[str, Any]) -> "RemoteFile":
        path, size = str(entry["path"]), int(entry["size"])
        if lfs := entry.get("lfs"):  # Then `oid` is the pointer's hash, not the content's.
            return RemoteFile(self, path, size, _digest(lfs["oid"], _SHA256))
        return RemoteFile(self, path, size, None, _digest(entry["oid"], _SHA1))


@dataclass(frozen=True)
class RemoteFile:
    """A file on the Hub. A large one is listed by its SHA-256, a small one by its Git blob id."""

    repo: Repo
    path: str
    size: int
    sha256: str | None = None
    blob_id: str | None = None

    def __str__(self) -> str:
        return f"{self.repo}/{self.path}"

    def with_hash(self) -> "RemoteFile":
        """Return this file, having asked for its hash if it has none.

        A gated repository lists its files without hashes until access is granted, and until then
        this raises.
        """
        found = self if self.sha256 or self.blob_id else self.repo.file(self.path)
        if found is None or not (found.sha256 or found.blob_id):
            raise _not_the_hub(self)
        return found

    def at_latest_commit(self) -> "RemoteFile":
        """Return the same content at the latest commit, for when this file's commit is gone."""
        now = self.repo.latest()
        if (found := now.file(self.path)) != replace(self, repo=now):
            raise InputError(
                f"{self}: the repository's history was squashed or rewritten, and this file has "
                f"{'changed' if found else 'been removed'} since.\n"
                f"To use the files that it has now, name the revision {now.commit}."
            )
        return replace(self, repo=now)


def resolve(repo_id: str, revision: str = "main", repo_type: str = "dataset") -> Repo:
    """Return the repository at the commit that `revision` names now."""
    check_repo_id(repo_id)
    return _resolve(repo_id, revision, repo_type, first_contact=True)


def _resolve(repo_id: str, revision: str, repo_type: str, *, first_contact: bool) -> Repo:
    from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT

    subject = f"{SCHEME}{repo_id}@{revision}"
    url = f"{_api(repo_id, repo_type)}/revision/{quote(revision, safe='')}"
    ask = partial(client.get, url, HF_HUB_ETAG_TIMEOUT)
    response = client.call(subject, ask, first_contact=first_contact)
    with _understood(subject):
        commit = _digest(response.json()["sha"], _SHA1)
    if commit is None:
        raise _not_the_hub(subject)
    return Repo(repo_id, commit, repo_type, revision)


def _api(repo_id: str, repo_type: str) -> str:
    return f"{client.endpoint()}/api/{repo_type}s/{repo_id}"


def _digest(text: str | None, digits: int) -> str | None:
    """Return `text` if it is a hash of this length, or else None."""
    return text if text and re.fullmatch(f"[0-9a-f]{{{digits}}}", text) else None


def _not_the_hub(subject: object) -> InputError:
    return InputError(
        f"{subject}: {client.endpoint()} did not answer as the Hub does.\n"
        "Check HF_ENDPOINT, and whether a proxy or a log-in page stands in the way."
    )


@contextmanager
def _understood(subject: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        raise _not_the_hub(subject) from error
