"""`fim`: moving a document's middle to its end, so that a model learns to insert code."""

from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenshard.documents import Batch, Rows
from tokenshard.documents.pieces import NO_TOKEN, Pieces
from tokenshard.errors import InputError
from tokenshard.ops.base import EncodingOp
from tokenshard.tokenizers import Tokenizer, delimiters

_USUAL_TOKENS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen and OLMo.
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder.
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder.
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek.
)
_PLACES = np.array([[0, 1, 2, 4, 3], [0, 1, 3, 4, 2]])
"""In PSM and in SPM, the places of two empty pieces, and of the prefix, middle and suffix."""
_MULTIPLIER = np.uint64(6364136223846793005)
"""The multiplier of Knuth's linear congruential generator, whose period is 2**64."""


class FillInMiddle(EncodingOp):
    needs = ("seed",)

    def __init__(self, value: dict[str, Any], tokenizer: Tokenizer, seed: int) -> None:
        self._rate, self._spm = float(value["rate"]), float(value.get("spm", 0.5))
        self._seed = xxhash.xxh3_64_intdigest(b"fim %d" % seed)
        prefix, suffix, middle = _token_ids(tokenizer, value.get("tokens"))
        self._leads = np.array(
            [
                [NO_TOKEN, NO_TOKEN, prefix, middle, suffix],
                [NO_TOKEN, prefix, middle, NO_TOKEN, suffix],
            ],
            np.uint32,
        )
        """The token before each of the parts that `_PLACES` lists."""

    def apply(self, rows: Rows, pieces: Pieces) -> Pieces:
        draws = self._draws(rows.batch)
        docs = np.flatnonzero(draws[:, 0] < self._rate)
        if not len(docs):
            return pieces
        orders, offsets = (draws[:, 1] < self._spm).astype(np.intp), pieces.texts.offsets
        heads = pieces.firsts[docs]
        cuts = _cuts(
            pieces.texts, offsets[heads], offsets[pieces.firsts[docs + 1]], draws[docs, 2:]
        )

        # Each chosen document gains four pieces: two empty ones at its start, and one at each cut.
        starts = np.concatenate([offsets[heads], offsets[heads], offsets[:-1], *cuts.T])
        owners = np.concatenate([docs, docs, pieces.owners, docs, docs])
        parts = np.repeat(
            [0, 1, 2, 3, 4], [len(docs), len(docs), len(pieces.leads), *[len(docs)] * 2]
        )
        leads = self._leads[orders[owners], parts]
        is_kept = np.ones(len(pieces.leads), np.bool_)
        is_kept[heads] = False
        leads[2 * len(docs) : -2 * len(docs)][is_kept] = pieces.leads[is_kept]

        in_text = np.argsort(starts + owners, kind="stable")
        starts, owners, leads = starts[in_text], owners[in_text], leads[in_text]
        stops = np.append(starts[1:], offsets[-1])
        # A piece that was there belongs to the part that the last cut before it began.
        parts = np.maximum.accumulate(5 * owners + parts[in_text]) - 5 * owners
        moved = np.argsort(5 * owners + _PLACES[orders[owners], parts], kind="stable")
        firsts = owners.searchsorted(np.arange(len(pieces.firsts)))
        return Pieces(pieces.texts.gather(starts[moved], stops[moved]), leads[moved], firsts)

    def _draws(self, batch: Batch) -> NDArray[np.float64]:
        """Return four numbers below 1 for each document, from only the seed and its text."""
        text, digest, seed = batch.text.data, xxhash.xxh3_128_digest, self._seed
        digests = [digest(text[low:high], seed) for low, high in pairwise(batch.offsets.tolist())]
        return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 4).astype(np.float64) / 2**32


def _cuts(
    texts: Batch, starts: NDArray[np.int64], stops: NDArray[np.int64], draws: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return two byte offsets in each stretch, in order, drawn evenly by code points.

    An offset that falls within a character is drawn again, so the text is never scanned.
    """
    lows, sizes = np.repeat(starts, 2), np.repeat(stops - starts, 2)
    states = (draws.ravel() * 2**32).astype(np.uint64) << np.uint64(32)
    cuts, pending = np.empty_like(lows), np.arange(len(lows))
    while len(pending):
        steps = (states[pending] >> np.uint64(32)).astype(np.int64) * (sizes[pending] + 1) >> 32
        cuts[pending] = lows[pending] + steps
        pending = pending[(steps < sizes[pending]) & (texts.text[cuts[pending]] & 0xC0 == 0x80)]
        states[pending] = states[pending] * _MULTIPLIER + np.uint64(1)
    return np.sort(cuts.reshape(-1, 2))


def _token_ids(tokenizer: Tokenizer, names: list[str] | None) -> list[int]:
    special, spelled = tokenizer.special_tokens, tokenizer.token_bytes()
    known = (
        usual
        for usual in _USUAL_TOKENS
        if all(name in special or name.encode() in spelled for name in usual)
    )
    if not (found := names or next(known, None)):
        raise InputError(
            f"fim: the tokenizer has no tokens by the usual names, such as {_USUAL_TOKENS[0][0]}.\n"
            "Name its own as `tokens: [prefix, suffix, middle]` under `fim`. To train one that has "
            "them, list them in its `special_tokens`."
        )
    return [delimiters.find("fim", str(name), special, spelled, "token") for name in found]
