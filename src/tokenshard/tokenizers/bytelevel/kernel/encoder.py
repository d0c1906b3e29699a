"""The byte-level BPE encoder, which builds the kernel's tables from a vocabulary."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.bytelevel.kernel import _tables
from tokenshard.tokenizers.bytelevel.kernel._cuts import Cuts
from tokenshard.tokenizers.bytelevel.kernel._encode import ByteWorker
from tokenshard.tokenizers.bytelevel.kernel._superwords import Superwords, regroup
from tokenshard.tokenizers.bytelevel.kernel._whole import Whole
from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import (
    DEEPSEEK,
    DEEPSEEK_SPLITS,
    Family,
    Grammar,
)
from tokenshard.tokenizers.bytelevel.pretokenizing.preparation import Preparation
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.core.pool import WorkerPool


class Encoder:
    """Encodes batches with one vocabulary. Threads may share it.

    The kernel applies the last pattern itself. Where there are others, or superwords to merge
    within each pretoken, the pretokens go through it as documents and are then joined again.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens = vocabulary.tokens
        self._preparation = Preparation.of(vocabulary)
        splits = [DEEPSEEK] if tuple(vocabulary.splits) == DEEPSEEK_SPLITS else vocabulary.splits
        self._splits = [Pretokenizer(split, vocabulary.dialect) for split in splits]
        metaspace = vocabulary.metaspace
        byte_ids = _tables.byte_ids(tokens, metaspace.byte_ids if metaspace else None)
        characters = _tables.character_ids(tokens) if metaspace else None
        rows, merges = _tables.live_merges(tokens, vocabulary.merges, byte_ids, characters)
        whole = _out_of_reach(vocabulary, rows) if vocabulary.ignore_merges else {}
        last = self._splits[-1] if self._splits and self._splits[-1].scanner else None
        self.slow_reason = next(filter(None, (each.slow_reason for each in self._splits)), None)

        self._superwords = None
        may_span_words = not metaspace and (last is None or not last.grammar or last.leaves_gaps)
        if may_span_words and not whole and (late := _tables.late_rows(tokens, rows)).any():
            self._superwords = Superwords(_tables.table_of(rows[late], len(tokens)), rows[late])
            rows, last = rows[~late], None
            merges = _tables.table_of(rows, len(tokens))
        if last:
            self._splits.pop()

        scanner = (last and last.scanner) or Scanner(Grammar(Family.WHOLE))
        tables = byte_ids, merges, Cuts(tokens, rows), Whole(whole) if whole else None, characters
        self._workers = WorkerPool(partial(ByteWorker, len(tokens), scanner, *tables))

    def encode(self, batch: Batch, delimiter: int = 0) -> Encoded:
        if self._preparation is None:
            return self._encode(batch, delimiter)
        stretches, leads, firsts = self._preparation.apply(batch, delimiter)
        encoded = self._encode(stretches, delimiter)
        encoded.ids[encoded.offsets[:-1]] = leads
        return replace(encoded, offsets=encoded.offsets[firsts])

    def _encode(self, batch: Batch, delimiter: int) -> Encoded:
        pieces = batch
        for pretokenizer in self._splits:
            pieces = pretokenizer.split(pieces)
        encoded = self._workers.encode(pieces, delimiter)
        ids, offsets = encoded.ids, encoded.offsets
        if self._superwords:
            self._superwords.apply(ids, offsets)
            ids = ids[: offsets[-1]]
        if self._splits:
            firsts = np.searchsorted(pieces.offsets, batch.offsets)
            ids, offsets = regroup(ids, offsets, firsts, delimiter)
        return Encoded(ids, offsets, encoded.dropped_bytes)


def _out_of_reach(vocabulary: Vocabulary, rows: NDArray[np.uint32]) -> dict[bytes, int]:
    """Return the ids of the tokens of several bytes that no merge makes."""
    made = np.zeros(len(vocabulary.tokens), np.bool_)
    made[rows[:, 3]] = True
    others = ((vocabulary.tokens[index], index) for index in np.flatnonzero(~made).tolist())
    return {token: index for token, index in others if len(token) > 1}
