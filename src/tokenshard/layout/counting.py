"""Counting the tokens of documents that no shard takes."""

from dataclasses import dataclass

from tokenshard.engine.ledger import Ledger
from tokenshard.layout.spool import EncodeRange


@dataclass(frozen=True)
class CountTokens(EncodeRange):
    """Encodes chunks of dropped documents, and keeps only their indexes."""

    def run(self, ledger: Ledger, threads: int) -> None:
        for chunk in self.chunks:
            if not self.spool.has(chunk):
                self.spool.index(chunk, threads)
                self.spool.release(chunk)
