"""Tokenizers: text to ids and back, with the reference libraries' answers."""

from tokenshard.tokenizers.base import Encoded, Tokenizer
from tokenshard.tokenizers.loading import (
    NAMES,
    Options,
    content_hash,
    export,
    identify,
    load,
    load_tokenizer,
    locate,
)

__all__ = [
    "NAMES",
    "Encoded",
    "Options",
    "Tokenizer",
    "content_hash",
    "export",
    "identify",
    "load",
    "load_tokenizer",
    "locate",
]
