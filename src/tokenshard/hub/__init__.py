"""The Hugging Face Hub: repositories at one commit, checked downloads, and uploads.

Every failure is an `InputError`. Importing this package does not import huggingface_hub.
"""

from tokenshard.hub.client import UnreachableError, retried
from tokenshard.hub.models import model_file
from tokenshard.hub.paths import HubPath, is_hub_path, parse
from tokenshard.hub.repo import RemoteFile, Repo, resolve
from tokenshard.hub.transfer import download, read, require_hash, require_space, sha256_if_same
from tokenshard.hub.upload import commit, create, is_private

__all__ = [
    "HubPath",
    "RemoteFile",
    "Repo",
    "UnreachableError",
    "commit",
    "create",
    "download",
    "is_hub_path",
    "is_private",
    "model_file",
    "parse",
    "read",
    "require_hash",
    "require_space",
    "resolve",
    "retried",
    "sha256_if_same",
]
