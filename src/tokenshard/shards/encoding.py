"""Encoding documents to tokens on several threads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console
from tokenshard.config import environment
from tokenshard.documents import Batch, Documents, Rows
from tokenshard.documents.pieces import NO_TOKEN, Pieces
from tokenshard.files import atomic
from tokenshard.formats import DEFAULT_FORMAT, Delimiters, Piece, VocabularyFacts
from tokenshard.formats.llmc import Llmc
from tokenshard.ops import Op, for_tokenizer
from tokenshard.shards import boundaries
from tokenshard.tokenizers import Encoded, Tokenizer
from tokenshard.tokenizers.specials import specials_of


class Encoding:
    """A tokenizer, with the operations that change how it encodes documents."""

    def __init__(self, tokenizer: Tokenizer, ops: Sequence[Op] = ()) -> None:
        self.tokenizer = tokenizer
        self._ops = [for_tokenizer(op, tokenizer) for op in ops]

    def encode(self, rows: Rows, by_reference: bool = False) -> Encoded:
        """Encode documents, with a placeholder for the delimiter before each."""
        if not (self._ops or by_reference):
            return self.tokenizer.encode_batch(rows.batch)
        pieces = self.pieces(rows)
        encoded = self.encode_pieces(pieces, by_reference)
        has_token = pieces.leads != NO_TOKEN
        encoded.ids[encoded.offsets[:-1][has_token]] = pieces.leads[has_token]
        return spliced(pieces, encoded)

    def pieces(self, rows: Rows) -> Pieces:
        pieces = Pieces.of(rows.batch)
        for op in self._ops:
            pieces = op.apply(rows, pieces)
        return pieces

    def encode_pieces(self, pieces: Pieces, by_reference: bool = False) -> Encoded:
        """Encode each piece as if it were a document."""

        def encode(tokenizer: Tokenizer, texts: Batch) -> Encoded:
            if not by_reference:
                return tokenizer.encode_batch(texts)
            return Encoded.join(tokenizer.reference_encode(texts.texts()), 0, tokenizer.vocab_size)

        is_cut = len(pieces.leads) >= len(pieces.firsts)
        following = specials_of(self.tokenizer).following if is_cut else self.tokenizer
        if following is self.tokenizer:
            return encode(self.tokenizer, pieces.texts)
        is_first = np.diff(pieces.owners, prepend=-1) > 0
        first = encode(self.tokenizer, pieces.texts.select(is_first))
        later = encode(following, pieces.texts.select(~is_first))
        lengths = np.empty(len(is_first), np.int64)
        lengths[is_first], lengths[~is_first] = np.diff(first.offsets), np.diff(later.offsets)
        ids, from_first = np.empty(lengths.sum(), first.ids.dtype), np.repeat(is_first, lengths)
        ids[from_first], ids[~from_first] = first.ids, later.ids
        dropped = first.dropped_bytes + later.dropped_bytes
        return Encoded(ids, np.append(0, np.cumsum(lengths)), dropped)


def spliced(pieces: Pieces, encoded: Encoded) -> Encoded:
    """Join each document's encoded pieces, without the placeholders that hold no token."""
    is_unused = pieces.leads == NO_TOKEN
    is_unused[pieces.firsts[:-1]] = False
    unused, offsets = encoded.offsets[:-1][is_unused], encoded.offsets[pieces.firsts]
    if len(unused) == 0:
        return replace(encoded, offsets=offsets)
    width, data = encoded.ids.itemsize, encoded.ids.view(np.uint8).data
    starts, stops = width * np.append(0, unused + 1), width * np.append(unused, offsets[-1])
    kept = Batch.from_ranges(data, starts[starts < stops], stops[starts < stops])
    ids = kept.text[: kept.text_bytes].view(encoded.ids.dtype)  # Quicker than `np.delete`.
    return replace(encoded, ids=ids, offsets=offsets - unused.searchsorted(offsets))


def encode_framed(tokenizer: Tokenizer, delimiters: Delimiters | None, batch: Batch) -> Encoded:
    """Encode a batch as `encode_documents` does when it has no operations."""
    encoded = tokenizer.encode_batch(batch)
    return encoded if delimiters is None else boundaries.frame(encoded, delimiters)


def encode_documents(
    tokenizer: Tokenizer,
    documents: Documents,
    threads: int,
    progress: Callable[[int], None] | None = None,
    on_lines: Callable[[NDArray[np.int64]], object] = len,
    delimiters: Delimiters | None = None,
    ops: Sequence[Op] = (),
) -> Iterator[Encoded]:
    """Yield every document's tokens, in order, a batch at a time.

    `on_lines` is called with each batch's line numbers. Without `delimiters`, the tokenizer's start
    token comes before each document.
    """
    most, encoding = environment.encode_batch_size(tokenizer.kind), Encoding(tokenizer, ops)

    def encode(rows: Rows) -> list[Encoded]:
        step = most or len(rows.batch)
        starts = range(0, len(rows.batch), step)
        parts = [encoding.encode(rows.slice(start, start + step)) for start in starts]
        return parts if delimiters is None else [boundaries.frame(p, delimiters) for p in parts]

    batches = documents.map_rows(lambda rows: (rows.lines, encode(rows)), threads, progress)
    for lines, results in batches:
        on_lines(lines)
        yield from results


def encode_file(
    tokenizer: Tokenizer,
    documents: Documents,
    out: Path,
    threads: int,
    delimiters: Delimiters | None = None,
    ops: Sequence[Op] = (),
) -> int:
    """Write all of `documents` as one shard, and return its token count."""
    vocabulary = VocabularyFacts(tokenizer.vocab_size, tokenizer.bos_id, tokenizer.eos_id)
    usual = DEFAULT_FORMAT.delimiters(vocabulary)
    boundaries.require(delimiters or usual, "The tokenizer", "Name one with --delimiter.")
    delimiters = None if delimiters == usual else delimiters
    progress = console.Progress("Encoding", documents.size)
    dropped = 0

    def pieces() -> Iterator[Piece]:
        nonlocal dropped
        for encoded in encode_documents(
            tokenizer, documents, threads, progress.advance, delimiters=delimiters, ops=ops
        ):
            dropped += encoded.dropped_bytes
            yield Piece(encoded.ids, encoded.offsets[:-1])

    with atomic(out) as temporary:
        tokens = Llmc().write_uncounted(temporary, pieces(), vocabulary)
    warn_of_dropped_bytes(dropped, out)
    return tokens


def warn_of_dropped_bytes(count: int, where: object) -> None:
    if count:
        console.warn(
            f"{where}: {count:,} bytes of text have no token in this vocabulary and were dropped, "
            "as its own library drops them."
        )
