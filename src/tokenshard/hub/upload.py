"""Creating dataset repositories and committing to them."""

import sys
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from itertools import count
from pathlib import Path

from tokenshard.errors import InputError
from tokenshard.hub import client
from tokenshard.hub.paths import SCHEME, check_repo_id
from tokenshard.hub.repo import Repo, resolve
from tokenshard.hub.transfer import read, sha256_if_same

_AGAIN = "Run the same command again; uploads resume."


def create(repo_id: str, *, private: bool) -> Repo:
    """Return the dataset repository, creating it if absent. An existing one is not changed."""
    from huggingface_hub import HfApi

    check_repo_id(repo_id)
    made = client.call(
        SCHEME + repo_id,
        lambda: HfApi().create_repo(repo_id, repo_type="dataset", private=private, exist_ok=True),
        first_contact=True,
    )
    return resolve(made.repo_id)


def is_private(repo: Repo) -> bool:
    from huggingface_hub import HfApi

    return bool(client.call(repo, lambda: HfApi().dataset_info(repo.repo_id)).private)


def commit(
    repo: Repo, message: str, add: Mapping[str, Path | bytes], delete: Collection[str] = ()
) -> Repo:
    """Make one commit on the main branch. Raise if the branch has moved on from `repo`.

    Content that the Hub already holds is not sent again, so repeating a failed call resumes it.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
    from huggingface_hub.utils import httpx
    from huggingface_hub.utils.tqdm import disable_progress_bars

    subject, tries = SCHEME + repo.repo_id, count()
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(path, content) for path, content in add.items()),
        *(CommitOperationDelete(path, is_folder=False) for path in delete),
    ]

    def send() -> str:
        # A commit can land although its answer is lost.
        if next(tries) and (head := repo.latest()) != repo and _holds(head, add, delete):
            return head.commit
        try:
            made = HfApi().create_commit(
                repo.repo_id,
                operations,
                commit_message=message,
                repo_type=repo.repo_type,
                parent_commit=repo.commit,
            )
        except HfHubHTTPError as error:
            if error.response.status_code != 412:
                raise
            cause = "the repository changed during the upload"
            raise InputError(f"{subject}: {cause}.\n{_AGAIN}") from error
        except (RuntimeError, ValueError, OSError) as error:  # How a failed transfer is reported.
            if isinstance(error, OfflineModeIsEnabled) or getattr(error, "filename", None):
                raise
            if isinstance(error.__cause__, httpx.HTTPError):
                with client.explained(f"{subject}: the upload failed"):
                    raise error.__cause__ from None
            passing = isinstance(error, ConnectionError | TimeoutError)
            kind = client.UnreachableError if passing else InputError
            raise kind(f"{subject}: the upload failed ({error}).\n{_AGAIN}") from error
        return made.oid

    with nullcontext() if sys.stderr.isatty() else disable_progress_bars():  # They flood a log.
        return Repo(repo.repo_id, client.call(subject, send), repo.repo_type)


def _holds(repo: Repo, add: Mapping[str, Path | bytes], delete: Collection[str]) -> bool:
    """Say whether `repo` has every file of `add`, with that content, and none of `delete`."""

    def has(path: str, content: Path | bytes) -> bool:
        if (file := repo.file(path)) is None:
            return False
        if isinstance(content, Path):
            return sha256_if_same(file, content) is not None
        return read(file) == content

    return all(map(has, add, add.values())) and not any(map(repo.file, delete))
