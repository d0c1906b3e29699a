"""Turn pre-training documents into tokenizers and token shards."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenshard.formats import read_shard
    from tokenshard.reading import open_dataset
    from tokenshard.tokenizers import load_tokenizer
    from tokenshard.training.standalone import train_tokenizer

__all__ = ["SNAKEFILE", "load_tokenizer", "open_dataset", "read_shard", "train_tokenizer"]
_HOMES = {
    "load_tokenizer": "tokenshard.tokenizers",
    "open_dataset": "tokenshard.reading",
    "read_shard": "tokenshard.formats",
    "train_tokenizer": "tokenshard.training.standalone",
}

_PACKAGE = Path(__file__).resolve().parent
_INSTALLED = _PACKAGE / "workflow" / "Snakefile"
SNAKEFILE = str(_INSTALLED if _INSTALLED.exists() else _PACKAGE.parents[1] / "Snakefile")
"""The path of the Snakefile, for a `module` statement. In a checkout it is the one at the root."""


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenshard' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
