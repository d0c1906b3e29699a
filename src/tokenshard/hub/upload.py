"""Creating dataset repositories and committing to them."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path

from tokenshard.errors import InputError
from tokenshard.hub import client
from tokenshard.hub.paths import SCHEME, check_repo_id
from tokenshard.hub.repo import Repo, resolve


def create(repo_id: str, *, private: bool) -> Repo:
    """Return the dataset repository, creating it if absent.

    An existing one keeps its visibility.
    """
    from huggingface_hub import HfApi

    check_repo_id(repo_id)
    made = client.call(
        SCHEME + repo_id,
        lambda: HfApi().create_repo(repo_id, repo_type="dataset", private=private, exist_ok=True),
    )
    return resolve(made.repo_id)


def commit(
    repo: Repo, message: str, add: Mapping[str, Path | bytes], delete: Iterable[str] = ()
) -> Repo:
    """Make one commit on the main branch. Raise if the branch has moved on from `repo`.

    Content that the Hub already holds is not sent again, so repeating a failed call resumes it.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    subject = SCHEME + repo.repo_id
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(path, content) for path, content in add.items()),
        *(CommitOperationDelete(path, is_folder=False) for path in delete),
    ]

    def send() -> str:
        try:
            return (
                HfApi()
                .create_commit(
                    repo.repo_id,
                    operations,
                    commit_message=message,
                    repo_type=repo.repo_type,
                    parent_commit=repo.commit,
                )
                .oid
            )
        except HfHubHTTPError as error:
            if error.response.status_code != 412:
                raise
            cause = "the repository changed during the upload"
        except (RuntimeError, ValueError) as error:  # How the library reports a failed transfer.
            cause = f"the upload failed ({error.__cause__ or error})"
        raise InputError(f"{subject}: {cause}.\nRun the same command again; uploads resume.")

    with nullcontext() if sys.stderr.isatty() else disable_progress_bars():  # They flood a log.
        return Repo(repo.repo_id, client.call(subject, send), repo.repo_type)
