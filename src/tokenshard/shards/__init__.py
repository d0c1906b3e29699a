"""Token files: their formats, and encoding documents into them."""

from tokenshard.shards.base import Piece, ShardFormat, Vocabulary
from tokenshard.shards.encoding import encode_documents, encode_file
from tokenshard.shards.llmc import Llmc, read_shard
from tokenshard.shards.megatron import Megatron

FORMATS: dict[str, ShardFormat] = {"llmc": Llmc(), "megatron": Megatron()}

__all__ = [
    "FORMATS",
    "Piece",
    "ShardFormat",
    "Vocabulary",
    "encode_documents",
    "encode_file",
    "read_shard",
]
