"""Tokenizer files, kept in huggingface_hub's cache so that they load offline."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from tokenshard.errors import InputError
from tokenshard.hub import client
from tokenshard.hub.paths import HubPath, parse
from tokenshard.hub.repo import RemoteFile, Repo, resolve
from tokenshard.hub.transfer import sha256_if_same

USUAL_NAMES = (
    *("tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("tekken.json", "vocab.json", "qwen.tiktoken", "tiktoken.model"),
)
"""The first of these that a folder holds is its tokenizer, on the Hub and on disk alike."""


def model_file(location: str, companions: Callable[[Path], Iterable[str]] = lambda _: ()) -> Path:
    """Fetch `hf://org/repo/file`, or the tokenizer in a repository or its folder, into the cache.

    `companions` names, given the local copy, the files to fetch beside it if they exist.
    """
    where = parse(location, repo_type="model")
    names = [f"{where.path}/{name}".lstrip("/") for name in USUAL_NAMES]
    if where.path:
        names.insert(0, where.path)
    try:
        repo = resolve(where.repo_id, where.revision, where.repo_type)
        file = next(filter(None, (_file(repo, name) for name in names)), None)
    except client.UnreachableError:
        if cached := next(filter(None, (_cached(where, name) for name in names)), None):
            return cached
        raise
    if file is None:
        raise InputError(
            f"{location}: no such file, nor a folder with any of {', '.join(USUAL_NAMES)}.\n"
            "Name the tokenizer's file, as in hf://org/repo/tokenizer.json."
        )
    path = _checked_copy(file, where.revision)
    for name in companions(path):
        if companion := _file(repo, str(PurePosixPath(file.path).with_name(name))):
            _checked_copy(companion, where.revision)
    return path


def _file(repo: Repo, name: str) -> RemoteFile | None:
    """Return the repository's file of this name, or None if it is absent.

    Some mirrors answer a bare 404 for an absent file, without the Hub's error code.
    """
    try:
        return repo.file(name)
    except InputError as error:
        response = getattr(error.__cause__, "response", None)
        if response is not None and response.status_code == 404:
            return None
        raise


def _cached(where: HubPath, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with client.explained(where.repo_id):
        found = try_to_load_from_cache(
            where.repo_id, name, revision=where.revision, repo_type=where.repo_type
        )
    return Path(found) if isinstance(found, str) else None


def _checked_copy(file: RemoteFile, revision: str) -> Path:
    """Download `file` into the cache, check its hash, and return its path.

    The request names `revision` and not the commit, so that the cache knows that name when offline.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(force: bool) -> Path:
        with disable_progress_bars():
            return Path(
                hf_hub_download(
                    file.repo.repo_id,
                    file.path,
                    repo_type=file.repo.repo_type,
                    revision=revision,
                    force_download=force,
                )
            )

    for force in (False, True):
        path = client.call(file, partial(fetch, force))
        if sha256_if_same(file, path):
            return path
    path.unlink()
    raise InputError(
        f"{file}: the download is damaged: its hash is not the one that the Hub lists.\n"
        "Run the same command again; if this repeats, check the proxy or mirror."
    )
