"""BoundlessBPE: merges within words and between whole words compete by their counts."""

from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.boundless import model_file
from tokenshard.tokenizers.bytelevel.boundless.model_file import BoundlessModel, CountedToken
from tokenshard.tokenizers.bytelevel.boundless.tokenizer import Boundless
from tokenshard.tokenizers.bytelevel.boundless.twin import matcher
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns, unicode
from tokenshard.training.base import Job, Trained
from tokenshard.training.budget import require_disk
from tokenshard.training.counting import passes
from tokenshard.training.counting.counters import numbered_table
from tokenshard.training.counting.cutting import Cutter
from tokenshard.training.kinds.bytelevel import ByteLevelTrainer
from tokenshard.training.kinds.superbpe import ENCODER_BYTES
from tokenshard.training.merging import bands
from tokenshard.training.merging.lexicon import Deletion, Lexicon, Merge, Rules, Step
from tokenshard.training.spill import END, Block, SpillWriter, Tokens

RULES = Rules(overlapping=False, ties_by_bytes=True)


class Interleaved(Lexicon):
    """A lexicon whose own steps are supermerges.

    Before each supermerge, it replays the word merges that are at least as common.
    """

    def __init__(self, words: Lexicon, alphabet_size: int) -> None:
        super().__init__(words.spellings[1:], words.size)
        self.vocabulary = dict.fromkeys(range(1, alphabet_size + 1))
        self.word_tokens = set(self.vocabulary)
        self.word_steps: list[Step] = []
        self._waiting = deque(words.steps)

    def wanted(self, frequency: int) -> int:
        while self._waiting:
            step = self._waiting[0]
            if isinstance(step, Deletion):
                self.vocabulary.pop(step.token, None)
                self.word_tokens.discard(step.token)
            elif step.frequency < frequency or len(self.vocabulary) >= self.size:
                break
            elif (number := self.number(step.left, step.right)) not in self.vocabulary:
                self.vocabulary[number] = None
                self.word_tokens.add(number)
            self.word_steps.append(self._waiting.popleft())
        return super().wanted(frequency)


class BoundlessTrainer(ByteLevelTrainer):
    keys = ("pattern", "special_tokens", "tau")
    default_pattern = patterns.O200K
    dialect = "tiktoken"
    alphabet = alphabet.UTF8_BYTES

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        gapless = not self.pretokenizer.leaves_gaps
        self._matcher = None if gapless else matcher(self.pattern, "pattern")

    def pretokens(self, batch: Batch) -> Batch:
        return self._split(batch)[0]

    def _split(self, batch: Batch) -> tuple[Batch, NDArray[np.int64]]:
        """Return the pretokens, and the index among them at which each document ends.

        As in encoding, text that the pattern does not match is left out.
        """
        if self._matcher is None:
            pieces = self.pretokenizer.split(batch)
            return pieces, np.searchsorted(pieces.offsets, batch.offsets[1:])
        documents = [self._matcher(text) for text in batch.texts()]
        pieces = Batch.from_texts(piece for document in documents for piece in document)
        return pieces, np.cumsum([len(document) for document in documents])

    def check_special_tokens(self) -> None:
        model_file.check_special_tokens(self.special_tokens, "special_tokens")

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        rules = replace(RULES, tau=self.settings.tau)
        words, _ = self.learn_words(job, counts, self.ordinary_size, rules)
        lexicon = Interleaved(words, len(self.alphabet))
        stage = bands.Stage(
            "Merging superwords", lexicon, RULES, lambda to: self._write_runs(job, words, to)
        )
        occurrences = bands.learn(stage, job.scratch / "superwords", self.budget, job.threads)
        size = len(lexicon.vocabulary) + len(self.special_tokens)
        self.prepare_to_write(lexicon.spellings, size)
        model = self._model(lexicon, occurrences)
        model_file.write(model, out / "tokenizer.model")
        deletions = sum(isinstance(step, Deletion) for step in lexicon.word_steps)
        facts = {
            "vocab_size": size,
            "merges": len(lexicon.word_steps) - deletions,
            "deletions": deletions,
            "supermerges": len(lexicon.steps),
        }
        return Trained([out / "tokenizer.model"], facts)

    def _write_runs(self, job: Job, words: Lexicon, writer: SpillWriter) -> int:
        """Write each run of pretokens that may supermerge, and return the lowest count needed.

        A supermerge must be more common than the last word merge.
        """
        require_disk(job.scratch, job.documents.size // 8)
        eligible = numbered_table(self._eligible(words))

        def runs(batch: Batch) -> Tokens:
            pieces, ends = self._split(batch)
            bounds = pieces.offsets
            tokens = eligible.look_up(pieces.text, bounds[:-1], bounds[1:])  # END if ineligible.
            return Block(np.insert(tokens.astype(np.uint32), ends, END)).pruned(2).tokens

        def write(batch: Batch) -> None:
            writer.write(Block(runs(batch)))

        cutter = Cutter(self.prepare, runs, by_lines=False, local=bool(self.pretokenizer.grammar))
        passes.read(job, "Finding runs of words", write, cutter, self.budget, 0)
        return next((s.frequency + 1 for s in reversed(words.steps) if isinstance(s, Merge)), 0)

    def _eligible(self, words: Lexicon) -> dict[bytes, int]:
        """Return the tokens that may supermerge, with their numbers.

        Such a token is valid text, contains a letter, and is what its own text encodes to.
        """
        self.budget.require(ENCODER_BYTES + bands.TOKEN_BYTES * words.size, "to encode words")
        tokens = [words.spellings[number] for number in words.vocabulary]
        letters = unicode.members("L")
        texts = [text for text in map(_as_text, tokens) if any(letters[ord(c)] for c in text)]
        steps = [_spelled(step, words) for step in words.steps]
        model = BoundlessModel(
            list(map(CountedToken, tokens)), steps, pattern=self.pattern, kind="word"
        )
        lengths = np.diff(Boundless(model).encode_batch(Batch.from_texts(texts)).offsets) - 1
        whole = (text.encode() for text, length in zip(texts, lengths, strict=True) if length == 1)
        return {token: words.numbers[token] for token in whole}

    def _model(self, lexicon: Interleaved, occurrences: list[int]) -> BoundlessModel:
        counts = dict(enumerate(occurrences))
        entries = [
            CountedToken(lexicon.spellings[n], counts.get(n, 0), n not in lexicon.word_tokens)
            for n in lexicon.vocabulary
        ]
        supermerges = [_spelled(step, lexicon) for step in lexicon.steps]
        return BoundlessModel(
            entries,
            [_spelled(step, lexicon) for step in lexicon.word_steps],
            [step for step in supermerges if isinstance(step, model_file.Merge)],
            {text: len(entries) + n for n, text in enumerate(self.special_tokens)},
            self.pattern,
            self.settings.tau,
        )


def _spelled(step: Step, lexicon: Lexicon) -> model_file.Merge | model_file.Deletion:
    spellings = lexicon.spellings
    if isinstance(step, Deletion):
        return model_file.Deletion(spellings[step.token])
    left, right, frequency, completes = step
    return model_file.Merge(spellings[left], spellings[right], frequency, completes)


def _as_text(token: bytes) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        return ""
