"""SentencePiece models: BPE through our kernel, the rest through the library."""

from tokenshard.tokenizers.sentencepiece.tokenizer import (
    SentencePiece,
    export,
    load,
    with_added_tokens,
)

__all__ = ["SentencePiece", "export", "load", "with_added_tokens"]
