"""Documents to token shards, and token shards back to documents."""

from tokenshard.shards.encoding import encode_documents, encode_file

__all__ = ["encode_documents", "encode_file"]
