"""Tokenizers: text to ids and back, with the reference libraries' answers."""

from tokenshard.tokenizers.base import Encoded, Tokenizer
from tokenshard.tokenizers.families import NAMES, content_hash, export, identify, locate
from tokenshard.tokenizers.loading import load, load_tokenizer
from tokenshard.tokenizers.options import Options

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
