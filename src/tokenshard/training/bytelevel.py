"""What the byte-level kinds share: counting pretokens, and merging within them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tokenshard import console
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.patterns import Dialect, spelled_out
from tokenshard.tokenizers.bytelevel.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, Vocabulary
from tokenshard.training import bands, passes
from tokenshard.training._merger import Full
from tokenshard.training.base import WORDS, Job, Trainer
from tokenshard.training.budget import DEFAULT_MEMORY, MIB, Budget
from tokenshard.training.counting import THREAD_TABLE, counting_words
from tokenshard.training.lexicon import Lexicon, Rules
from tokenshard.training.spill import Block, Spill, SpillWriter

VERSION = 1

_LEAST_WORKSPACE = 32 * MIB
_WRITING_A_TOKEN, _WRITING_A_BYTE = 900, 24
"""The most that the file writers hold for each token, and for each of its bytes."""


class ByteLevelTrainer(Trainer):
    default_pattern: ClassVar[str]
    dialect: ClassVar[Dialect] = "tokenizers"
    by_lines: ClassVar[bool] = False
    alphabet: ClassVar[bytes] = alphabet.BYTE_ORDER

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        self.pattern = spelled_out(settings.pattern or self.default_pattern, self.dialect)
        self.pretokenizer = Pretokenizer(self.pattern, self.dialect)
        self.special_tokens = list(dict.fromkeys(settings.special_tokens))
        for text in self.special_tokens:
            if not text or text.encode(errors="ignore").decode() != text:
                raise InputError(f"special_tokens: {text!r} is empty, or not text.\nRemove it.")
        self.check_special_tokens()
        self.ordinary_size = self.vocab_size - len(self.special_tokens)
        if self.ordinary_size < len(self.alphabet) or self.vocab_size > MAX_IDS:
            least = len(self.alphabet) + len(self.special_tokens)
            raise InputError(
                f"A {settings.kind} vocabulary cannot have {self.vocab_size} tokens: its bytes "
                f"and special tokens take {least}.\nSet vocab_size from {least} to {MAX_IDS}."
            )
        self.budget = Budget(settings.memory)

    def check_special_tokens(self) -> None:
        """Refuse now, not after training, those that the model's file could never hold."""
        Vocabulary.from_merges((), special_tokens=self.special_tokens)

    def counting_settings(self) -> dict[str, Any]:
        return {
            "words": "pretokens",
            "version": VERSION,
            "pattern": self.pattern,
            "dialect": self.dialect,
            "by_lines": self.by_lines,
        }

    def training_settings(self) -> dict[str, Any]:
        own = {key: getattr(self.settings, key) for key in self.keys if key != "pattern"}
        return {"kind": self.settings.kind, "version": VERSION, "vocab_size": self.vocab_size} | own

    def memory_request(self, sample_bytes: int) -> int:
        return self.settings.memory or DEFAULT_MEMORY

    def count(self, job: Job, out: Path) -> None:
        self.require_memory()
        decoder = job.documents.decoder_bytes()
        free = self.budget.require(decoder + _LEAST_WORKSPACE, "to read the documents")
        room = (free - decoder) // 3
        try:
            with counting_words(out / WORDS, room) as count:

                def count_pretokens(batch: Batch) -> None:
                    count(self.pretokens(batch))

                # Writing the table out takes as much as one more thread.
                kept = room + THREAD_TABLE
                passes.read(job, "Counting words", count_pretokens, self.budget, THREAD_TABLE, kept)
        except Full:
            raise self.budget.refusal(1, "for the longest word") from None

    def pretokens(self, batch: Batch) -> Batch:
        return self.pretokenizer.split(batch, self.by_lines)

    def require_memory(self) -> int:
        """Refuse at the start a budget that is sure to run out. Returns what is free."""
        least = _LEAST_WORKSPACE + (bands.TOKEN_BYTES + _WRITING_A_TOKEN) * self.vocab_size
        return self.budget.require(least, f"for a vocabulary of {self.vocab_size}")

    def learn_words(self, job: Job, counts: Path, size: int, rules: Rules) -> Lexicon:
        """Merge within the counted words, until the vocabulary has `size` tokens."""
        self.require_memory()
        lexicon = Lexicon((bytes([byte]) for byte in self.alphabet), size)
        words = Spill(counts / WORDS)
        if not words.size:
            raise InputError("There is no text to train on.\nCheck the documents and text_field.")
        self.budget.require(16 * words.largest_block, "for the longest word")
        numbers = np.zeros(257, np.uint32)
        numbers[[byte + 1 for byte in self.alphabet]] = list(lexicon.vocabulary)

        def write_words(writer: SpillWriter) -> int:
            """Merging goes on until the commonest `size` words are one token each, if no longer."""
            commonest = np.zeros(size, np.uint64)
            for tokens, weights in words.blocks():
                block = Block(numbers[tokens], weights).pruned(2)
                writer.write(block)
                assert block.weights is not None
                if len(more := block.weights[block.weights > commonest[0]]):
                    commonest = np.partition(np.append(commonest, more), len(more))[len(more) :]
            return int(commonest[0])

        stage = bands.Stage("Merging words", lexicon, rules, write_words)
        bands.learn(stage, job.scratch / "words", self.budget, job.threads)
        return lexicon

    def prepare_to_write(self, tokens: Iterable[bytes], size: int) -> None:
        """Check that a vocabulary of `size`, special tokens included, can be written."""
        need = _WRITING_A_TOKEN * size + _WRITING_A_BYTE * sum(map(len, tokens))
        self.budget.require(need, "to write the vocabulary")
        if size < self.vocab_size:
            console.warn(
                f"The documents ran out of pairs: the vocabulary has {size} of the "
                f"{self.vocab_size} tokens asked for. Train on more text for more."
            )
