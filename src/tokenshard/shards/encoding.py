"""Encoding documents to tokens on several threads."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.config import environment
from tokenshard.documents import Batch, Documents
from tokenshard.files import atomic
from tokenshard.formats import DEFAULT_FORMAT, Delimiters, Piece, Vocabulary
from tokenshard.shards import boundaries
from tokenshard.tokenizers import Encoded, Tokenizer


def encode_documents(
    tokenizer: Tokenizer,
    documents: Documents,
    threads: int,
    progress: Callable[[int], None] | None = None,
    on_lines: Callable[[NDArray[np.int64]], object] = len,
    delimiters: Delimiters | None = None,
) -> Iterator[Encoded]:
    """Yield every document's tokens, in order, a batch at a time, and tell `on_lines` its line.

    Without `delimiters`, the tokenizer's start token comes before each document.
    """
    most = environment.encode_batch_size(tokenizer.kind)

    def encode(batch: Batch) -> list[Encoded]:
        step = most or len(batch)
        starts = range(0, len(batch), step)
        parts = [tokenizer.encode_batch(batch.slice(start, start + step)) for start in starts]
        return parts if delimiters is None else [boundaries.frame(p, delimiters) for p in parts]

    batches = documents.map_rows(lambda rows: (rows.lines, encode(rows.batch)), threads, progress)
    for lines, results in batches:
        on_lines(lines)
        yield from results


def encode_file(
    tokenizer: Tokenizer,
    documents: Documents,
    out: Path,
    threads: int,
    delimiters: Delimiters | None = None,
) -> int:
    """Write all of `documents` as one shard, and return its token count."""
    vocabulary = Vocabulary(tokenizer.vocab_size, tokenizer.bos_id, tokenizer.eos_id)
    usual = DEFAULT_FORMAT.delimiters(vocabulary)
    boundaries.require(delimiters or usual, "The tokenizer", "Name one with --delimiter.")
    delimiters = None if delimiters == usual else delimiters
    progress = console.Progress("Encoding", documents.size)
    dropped = 0

    def pieces() -> Iterator[Piece]:
        nonlocal dropped
        for encoded in encode_documents(
            tokenizer, documents, threads, progress.advance, delimiters=delimiters
        ):
            dropped += encoded.dropped_bytes
            yield Piece(encoded.ids, encoded.offsets[:-1])

    with atomic(out) as temporary:
        tokens = DEFAULT_FORMAT.write([temporary], pieces(), vocabulary)
    warn_of_dropped_bytes(dropped, out)
    return tokens


def warn_of_dropped_bytes(count: int, where: object) -> None:
    if count:
        console.warn(
            f"{where}: {count:,} bytes of text have no token in this vocabulary and were dropped, "
            "as its own library drops them."
        )
