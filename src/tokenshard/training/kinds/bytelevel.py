"""What the byte-level kinds share: counting pretokens, and merging within them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tokenshard import console, tokenizers
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch, Documents
from tokenshard.errors import InputError
from tokenshard.tokenizers import transforms
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect, spelled_out
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, Vocabulary
from tokenshard.training.base import WORDS, Job, Trainer
from tokenshard.training.budget import DEFAULT_MEMORY, LEAST_WORKSPACE, MIB, Budget
from tokenshard.training.counting import passes
from tokenshard.training.counting.counters import counting_words, word_batches
from tokenshard.training.counting.cutting import Cutter
from tokenshard.training.kinds import extension
from tokenshard.training.languages import Languages
from tokenshard.training.merging import bands, parity
from tokenshard.training.merging.lexicon import Lexicon, Rules
from tokenshard.training.merging.words import write_bytes
from tokenshard.training.spill import Spill

VERSION = 1

_STANDING = 96 * MIB
"""The memory needed for the buffers, caches and smallest tables of any phase."""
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
        self._vocabulary_bytes = (bands.TOKEN_BYTES + _WRITING_A_TOKEN) * self.vocab_size
        self.counts_in_shares = not settings.extend
        self._by_language = settings.parity is not None
        self._transform = settings.transform and transforms.find(settings.transform)
        self.budget = Budget(settings.memory)

    def special_names(self) -> Sequence[str] | None:
        return None if self.settings.extend else self.special_tokens

    def check_special_tokens(self) -> None:
        """Refuse, before training starts, special tokens that the model's file could not hold."""
        Vocabulary.from_merges((), special_tokens=self.special_tokens)

    def counting_settings(self) -> dict[str, Any]:
        if self.settings.extend:
            return {"words": None, "version": VERSION}
        return {
            "words": "pretokens",
            "version": VERSION,
            "pattern": self.pattern,
            "dialect": self.dialect,
            "by_lines": self.by_lines,
            "normalizer": self.settings.normalizer,
            "text_transform": self.settings.transform,
            "by_language": self._by_language,
        }

    def training_settings(self) -> dict[str, Any]:
        own = self.settings.model_dump(include={*self.keys} - {"pattern"})
        own["text_transform"] = self.settings.transform
        if self.settings.extend and (model := extension.local_model(self.settings.extend)):
            own["extend"] = tokenizers.content_hash(model)
        return {"kind": self.settings.kind, "version": VERSION, "vocab_size": self.vocab_size} | own

    def memory_request(self, sample_bytes: int) -> int:
        return self.settings.memory or DEFAULT_MEMORY

    def count(self, job: Job, out: Path) -> None:
        if self.settings.extend:
            return
        self.require_memory(job)
        if self.pretokenizer.slow_reason:
            console.say(f"Training is slow: {self.pretokenizer.slow_reason}.")
        texts = self._texts(job)
        cutter = cutter_for(self.prepare, self.pretokens, [self.pretokenizer], self.by_lines)
        for path, documents in zip(self._paths(out, len(texts)), texts, strict=True):
            own = replace(job, documents=documents)
            passes.count_words(own, path, self.pretokens, cutter, self.budget)

    def merge_counts(self, shares: list[Path], out: Path) -> None:
        room = self.budget.require(LEAST_WORKSPACE, "to add up the counts") * 2 // 3
        for name in sorted(path.name for path in shares[0].glob("*.spill")):
            self.check_words([folder / name for folder in shares], needed=False)
            with counting_words(out / name, room) as count:
                for folder in shares:
                    for words, counts in word_batches(folder / name):
                        count(words, counts)

    def _texts(self, job: Job) -> list[Documents]:
        """Return the groups of documents to count separately: one in all, or one per language."""
        if self.settings.parity is None:
            return [job.documents]
        languages = Languages.of(job.documents)
        parity.check(self.settings.parity, languages)
        return languages.apart

    def _paths(self, counts: Path, texts: int) -> list[Path]:
        names = [f"words-{n}.spill" for n in range(texts)] if self._by_language else [WORDS]
        return [counts / name for name in names]

    def prepare(self, batch: Batch) -> Batch:
        """Transform and normalize the text as the finished tokenizer will before splitting it."""
        if self._transform:
            batch = self._transform.apply(batch)
        return nfc.normalize(batch) if self.settings.normalizer else batch

    def pretokens(self, batch: Batch) -> Batch:
        return self.pretokenizer.split(batch, self.by_lines)

    def check_memory(self) -> None:
        if self._vocabulary_bytes > self.memory_request(0):
            raise self._vocabulary_refusal()

    def require_memory(self, job: Job) -> None:
        """Refuse at the start a budget that is sure to run out."""
        needs = _STANDING + self._vocabulary_bytes + job.documents.decoder_bytes()
        self.budget.standing = max(self.budget.standing, needs)
        if self.budget.free() < LEAST_WORKSPACE + self._vocabulary_bytes:
            raise self._vocabulary_refusal()

    def _vocabulary_refusal(self) -> InputError:
        budget, purpose = self.budget, f"for a vocabulary of {self.vocab_size}"
        budget.standing = max(budget.standing, _STANDING + self._vocabulary_bytes)
        amount = LEAST_WORKSPACE + self._vocabulary_bytes
        return budget.refusal(amount, purpose, ", or lower vocab_size")

    def check_words(self, paths: list[Path], needed: bool = True) -> None:
        spills = [Spill(path) for path in paths]
        if needed and not any(each.size for each in spills):
            raise InputError("There is no text to train on.\nCheck the documents and text_field.")
        if 16 * (longest := max(each.largest_block for each in spills)) > self.budget.free():
            raise self.budget.stretch_refusal(longest, "for the longest word")

    def learn_words(
        self, job: Job, counts: Path, size: int, rules: Rules
    ) -> tuple[Lexicon, dict[str, Any]]:
        """Merge within the counted words up to `size` tokens. Return the lexicon and its facts."""
        self.require_memory(job)
        paths = self._paths(counts, len(self._texts(job)))
        self.check_words(paths)
        if (settings := self.settings.parity) is None:
            return self._learn_together(job, paths, size, rules), {}
        languages = Languages.of(job.documents)
        parity.require_measure(settings, languages, paths)
        lexicon = self._learn_together(
            job,
            paths[: len(languages.names)],
            min(len(self.alphabet) + settings.global_merges, size),
            replace(rules, ties_by_spelling=True),
        )
        lexicon.size = size
        learner = parity.Learner(settings, languages, lexicon, job.scratch / "parity", self.budget)
        chosen = learner.run(paths, job.threads)
        shares = ", ".join(f"{name} {merges:,}" for name, merges in chosen.items())
        console.say(f"Merges chosen by each language: {shares}.")
        return lexicon, {"merges_by_language": chosen}

    def _learn_together(self, job: Job, paths: list[Path], size: int, rules: Rules) -> Lexicon:
        lexicon = Lexicon((bytes([byte]) for byte in self.alphabet), size)
        stage = bands.Stage("Merging words", lexicon, rules, partial(write_bytes, paths, lexicon))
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


def cutter_for(
    prepare: Callable[[Batch], Batch],
    pretokens: Callable[[Batch], Batch],
    pretokenizers: Sequence[Pretokenizer],
    by_lines: bool = False,
) -> Cutter:
    """Return a Cutter for a pass that uses only the text's pretokens.

    `pretokens` splits a batch, and `pretokenizers` are those that it applies.
    """
    local = all(pretokenizer.grammar for pretokenizer in pretokenizers)
    return Cutter(prepare, lambda batch: np.diff(pretokens(batch).offsets), by_lines, local)
