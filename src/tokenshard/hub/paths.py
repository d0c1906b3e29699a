"""Parsing and checking `hf://` paths."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from tokenshard.errors import InputError

SCHEME = "hf://"

_WORD = r"\w(?:[\w.-]*\w)?"
_REPO_ID = re.compile(rf"{_WORD}(?:/{_WORD})?", re.ASCII)
_PATH = re.compile(
    rf"{SCHEME}(?:(?P<repo_type>dataset|model)s/)?(?P<repo_id>{_WORD}/{_WORD}|{_WORD}(?=@|/?$))"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubPath:
    repo_id: str
    revision: str
    path: str  # Empty for the whole repository.
    repo_type: str


def is_hub_path(location: object) -> bool:
    return isinstance(location, str) and location.startswith(SCHEME)


def parse(location: str, repo_type: str = "dataset") -> HubPath:
    """Read `hf://[datasets/|models/]org/repo[@revision][/path]`; `repo_type` is the default."""
    if location.startswith((f"{SCHEME}buckets/", f"{SCHEME}spaces/")):
        raise InputError(
            f"{location}: only dataset and model repositories can be read from the Hub.\n"
            "Copy its files to this machine with the `hf` command, and name that folder."
        )
    match = _PATH.fullmatch(location)
    if match is None or ".." in location.split("/"):
        raise InputError(
            f"{location}: not a path on the Hub.\n"
            "Write hf://org/repo, hf://org/repo/path or hf://org/repo@revision/path."
        )
    return HubPath(
        repo_id=match["repo_id"],
        revision=unquote(match["revision"] or "main"),
        path=(match["path"] or "").strip("/"),
        repo_type=match["repo_type"] or repo_type,
    )


def check_repo_id(repo_id: str) -> None:
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise InputError(
            f"{repo_id!r} is not the name of a repository on the Hub.\nWrite it as org/repo."
        )
