"""SentencePiece models: BPE through our kernel, the rest through the library."""

from tokenshard.tokenizers.sentencepiece.tokenizer import SentencePiece

__all__ = ["SentencePiece"]
