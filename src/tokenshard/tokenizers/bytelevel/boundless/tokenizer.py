"""The BoundlessBPE tokenizer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents.batch import Batch
from tokenshard.ids import id_dtype
from tokenshard.tokenizers import delimiters
from tokenshard.tokenizers.base import Encoded
from tokenshard.tokenizers.bytelevel.boundless import model_file
from tokenshard.tokenizers.bytelevel.boundless.model_file import BoundlessModel, Merge
from tokenshard.tokenizers.bytelevel.boundless.twin import Twin, matcher
from tokenshard.tokenizers.bytelevel.kernel import _tables
from tokenshard.tokenizers.bytelevel.kernel._cuts import Cuts
from tokenshard.tokenizers.bytelevel.kernel._encode import ByteWorker
from tokenshard.tokenizers.bytelevel.kernel._replay import Replay
from tokenshard.tokenizers.bytelevel.kernel._superwords import Superwords, regroup
from tokenshard.tokenizers.bytelevel.kernel._whole import Whole
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import gapless_scanner
from tokenshard.tokenizers.bytelevel.tokenizer import ByteLevel
from tokenshard.tokenizers.core._merges import Merges
from tokenshard.tokenizers.core.pool import WorkerPool

Operation = tuple[int, int, int]
"""Left, right and result. A deletion's right and result are NO_ID."""

_UNSPLIT = patterns.Grammar(patterns.Family.WHOLE)


class Boundless(ByteLevel):
    """Encodes in two passes, over symbols: the ids, then the deleted tokens, then the aliases.

    Only whole pretokens take part in supermerges. So the first pass writes such a token under
    an alias, the second merges aliases, and at its end each alias becomes the id again.
    """

    kind = "boundless_bpe"

    def __init__(
        self, model: BoundlessModel, delimiter: str | None = None, origin: object = "model"
    ) -> None:
        tokens = [entry.token for entry in model.entries]
        tokens += [b""] * (max(model.special_tokens.values(), default=0) + 1 - len(tokens))
        super().__init__(tokens, model.special_tokens)
        self.model = model
        self.bos_id, self.eos_id = delimiters.choose(
            origin, delimiter, model.special_tokens, tokens
        )
        self._matcher = None
        if (scanner := gapless_scanner(model.pattern, "tiktoken")) is None:
            scanner, self._matcher = Scanner(_UNSPLIT), matcher(model.pattern, origin)
            self.library_reason = (
                "its pattern leaves text unmatched or has no table, so the regex module matches it"
            )

        self._parts = model.deleted_parts()
        self._spelled = tokens + sorted(self._parts.keys() - set(tokens))
        self._symbols = {token: symbol for symbol, token in enumerate(self._spelled)}
        joined = [token for a, b, *_ in model.supermerges for token in (a, b, a + b)]
        aliases = {token: len(self._spelled) + n for n, token in enumerate(dict.fromkeys(joined))}
        self._count = len(self._spelled) + len(aliases)

        words = _tables.byte_ids(tokens), *self._words()
        whole = Whole({token: aliases[token] for token in self._single(aliases, *words)})
        self._workers = WorkerPool(partial(ByteWorker, self._count, scanner, *words, whole))
        self._superwords = self._second_pass(aliases)

    def _words(self) -> tuple[Merges | Replay, Cuts]:
        symbols = self._symbols
        operations = [
            (symbols[each.left], symbols[each.right], symbols[each.left + each.right])
            if isinstance(each, Merge)
            else (symbols[each.token], _tables.NO_ID, _tables.NO_ID)
            for each in self.model.operations
        ]
        rows = _rows([each for each in operations if each[1] != _tables.NO_ID])
        cuts = Cuts(self._spelled, rows)
        if not self._parts and _in_order(operations):
            return _tables.table_of(rows, len(self._spelled)), cuts
        parts = [[symbols[part] for part in self._parts.get(t, ())] for t in self._spelled]
        return Replay(operations, parts, list(map(len, self._spelled)), rewind=False), cuts

    def _single(
        self,
        tokens: Iterable[bytes],
        byte_ids: NDArray[np.uint32],
        merges: Merges | Replay,
        cuts: Cuts,
    ) -> Iterator[bytes]:
        """Return the tokens whose text, as a pretoken, encodes to a single token."""
        valid = [token for token in tokens if token.decode(errors="ignore").encode() == token]
        batch = Batch.from_texts(token.decode() for token in valid)
        worker = ByteWorker(self._count, Scanner(_UNSPLIT), byte_ids, merges, cuts)
        _, offsets, _ = worker.encode(batch.text, batch.offsets, 0)
        return compress(valid, np.diff(offsets) == 2)

    def _second_pass(self, aliases: dict[bytes, int]) -> Superwords:
        pairs = [(left, right) for left, right, *_ in self.model.supermerges]
        operations = [(aliases[a], aliases[b], aliases[a + b]) for a, b in pairs]
        words = {
            each.left + each.right for each in self.model.operations if isinstance(each, Merge)
        }
        rows = _rows(operations)
        merges: Merges | Replay
        if _in_order(operations) and words.isdisjoint(a + b for a, b in pairs):
            merges = _tables.table_of(rows, self._count)
        else:
            merges = Replay(operations, [()] * self._count, [], rewind=True)
        final = [*range(len(self._spelled)), *map(self._symbols.__getitem__, aliases)]
        return Superwords(merges, rows, np.array(final, np.uint32))

    def _encode(self, batch: Batch) -> Encoded:
        encoded = self._first_pass(batch, self.placeholder)
        self._superwords.apply(encoded.ids, encoded.offsets)
        encoded = replace(encoded, ids=encoded.ids[: encoded.offsets[-1]])
        if self._parts and encoded.ids.max(initial=0) >= self.vocab_size:
            encoded = self._without_deleted(encoded)
        return replace(encoded, ids=encoded.ids.astype(id_dtype(self.vocab_size), copy=False))

    def _first_pass(self, batch: Batch, delimiter: int) -> Encoded:
        if self._matcher is None:
            return self._workers.encode(batch, delimiter)
        documents = [self._matcher(text) for text in batch.texts()]
        pieces = Batch.from_texts(piece for document in documents for piece in document)
        encoded = self._workers.encode(pieces, delimiter)
        firsts = np.cumsum([0, *map(len, documents)], dtype=np.int64)
        ids, offsets = regroup(encoded.ids, encoded.offsets, firsts, delimiter)
        return Encoded(ids, offsets, batch.text_bytes - pieces.text_bytes)

    def _without_deleted(self, encoded: Encoded) -> Encoded:
        """Replace each deleted token by its parts, repeating while any part is also deleted."""
        ids, offsets = encoded.ids, encoded.offsets
        while (places := np.flatnonzero(ids >= self.vocab_size)).size:
            parts = [self._parts[self._spelled[symbol]] for symbol in ids[places].tolist()]
            repeats = np.ones(len(ids), np.int64)
            repeats[places] = list(map(len, parts))
            offsets = np.concatenate([[0], np.cumsum(repeats)])[offsets]
            ids = np.repeat(ids, repeats)
            ids[ids >= self.vocab_size] = [self._symbols[part] for each in parts for part in each]
        return Encoded(ids, offsets, encoded.dropped_bytes)

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(Twin(self.model).encode, texts))


def _in_order(merges: Sequence[Operation]) -> bool:
    """Return whether each token is made once, and before it is used.

    If so, merging by rank gives the same result as replaying the merges in turn.
    """
    turn_of = {result: turn for turn, (_, _, result) in enumerate(merges)}
    return len(turn_of) == len(merges) and all(
        max(turn_of.get(left, -1), turn_of.get(right, -1)) < turn
        for turn, (left, right, _) in enumerate(merges)
    )


def _rows(merges: Sequence[Operation]) -> NDArray[np.uint32]:
    rows = [(left, right, turn, result) for turn, (left, right, result) in enumerate(merges)]
    return np.array(rows, np.uint32).reshape(-1, 4)


def load(source: Path | str, delimiter: str | None) -> Boundless:
    return Boundless(model_file.read(Path(source)), delimiter, source)
