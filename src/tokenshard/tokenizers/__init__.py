"""Tokenizers: text to ids and back, with the reference libraries' answers."""

from tokenshard.tokenizers.base import Encoded, Tokenizer
from tokenshard.tokenizers.loading import NAMES, export, load_tokenizer, locate

__all__ = ["NAMES", "Encoded", "Tokenizer", "export", "load_tokenizer", "locate"]
