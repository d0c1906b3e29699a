"""Byte-level BPE, with the merges of the tokenizers library's trainer."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.preparation import Preparation
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.folders import TIKTOKEN_FILES
from tokenshard.training.base import WORDS, Job, Trained
from tokenshard.training.counting import passes
from tokenshard.training.kinds import extension
from tokenshard.training.kinds.bytelevel import ByteLevelTrainer, cutter_for
from tokenshard.training.merging import bands
from tokenshard.training.merging.lexicon import Lexicon, Rules
from tokenshard.training.merging.words import WordEncoder
from tokenshard.training.spill import SpillWriter

COMPANIONS = ("merges.txt", "vocab.json")
KEYS = ("pattern", "special_tokens", "special_tokens_first", "normalizer", "parity", "extend")


class BpeTrainer(ByteLevelTrainer):
    keys = KEYS
    companions = (*COMPANIONS, *TIKTOKEN_FILES)
    default_pattern = patterns.SUPERBPE_STAGE1

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        if settings.extend and (key := settings.misplaced(("extend", "special_tokens"))):
            raise InputError(
                f"`{key}` cannot go with `extend`, which keeps all of the given tokenizer.\n"
                "Remove one of them."
            )

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        if self.settings.extend:
            return self._extend(job, out)
        lexicon, facts = self.learn_words(job, counts, self.ordinary_size, Rules())
        merges = lexicon.merges()
        del lexicon
        vocabulary = Vocabulary.from_merges(merges, self.pattern, self.special_tokens)
        vocabulary = arranged(vocabulary, self.settings)
        self.prepare_to_write(vocabulary.tokens, len(vocabulary.tokens))
        written = [*write(vocabulary, out), out / TIKTOKEN_FILES[0]]
        rank_file.write(vocabulary, written[-1])
        return Trained(
            written, {"vocab_size": len(vocabulary.tokens), "merges": len(merges)} | facts
        )

    def _extend(self, job: Job, out: Path) -> Trained:
        """Go on merging where the tokenizer stops, on text that is split as it splits it.

        No merge may make a token that exists. So none brings up an old merge again, and each new
        token's own text encodes to it.
        """
        self.require_memory(job)
        original = extension.Original(self.settings, self.budget)
        base = original.vocabulary
        named = {*base.special_tokens, *base.added_tokens}
        asked = "special_tokens" in self.settings.model_dump(exclude_defaults=True)
        added = [text for text in self.special_tokens if asked and text not in named]
        extension.check_additions(self.settings, base, added)
        if not (counted := job.scratch / WORDS).exists():
            self._count_as(base, job, counted)
        self.check_words([counted])
        lexicon = Lexicon(base.tokens, self.vocab_size - len(added))
        rules = Rules(taken={*base.tokens, *map(alphabet.unspell, [*named, *added])})

        def write_words(writer: SpillWriter) -> int:
            WordEncoder(base).write(counted, writer)
            return 0

        stage = bands.Stage("Merging words", lexicon, rules, write_words)
        bands.learn(stage, job.scratch / "words", self.budget, job.threads)
        merges, size = lexicon.merges(), len(lexicon.vocabulary) + len(added)
        self.prepare_to_write(lexicon.spellings, size)
        facts = {"vocab_size": size, "merges": len(base.merges or ()) + len(merges)}
        return Trained(original.write(merges, added, out), facts | {"new_tokens": len(merges)})

    def _count_as(self, base: Vocabulary, job: Job, path: Path) -> None:
        preparation = Preparation.of(base)
        splits = [Pretokenizer(split, base.dialect) for split in base.splits]

        def prepare(batch: Batch) -> Batch:
            batch = self.prepare(batch)
            return preparation.apply(batch, 0)[0] if preparation else batch

        def pretokens(batch: Batch) -> Batch:
            batch = Batch(batch.text, np.unique(batch.offsets))  # No word may be empty.
            for pretokenizer in splits:
                batch = pretokenizer.split(batch)
            return batch

        cutter = cutter_for(prepare, pretokens, splits)
        passes.count_words(job, path, pretokens, cutter, self.budget)


def arranged(vocabulary: Vocabulary, settings: TokenizerSettings) -> Vocabulary:
    """Apply the settings that change no merge: `normalizer` and `special_tokens_first`.

    The special tokens of `vocabulary` must have the last ids.
    """
    vocabulary = replace(vocabulary, nfc=settings.normalizer == "nfc")
    if not (settings.special_tokens_first and (shift := len(vocabulary.special_tokens))):
        return vocabulary
    return replace(
        vocabulary,
        tokens=[*[b""] * shift, *vocabulary.tokens[:-shift]],
        merges=[(left + shift, right + shift) for left, right in vocabulary.merges or ()],
        special_tokens={text: index for index, text in enumerate(vocabulary.special_tokens)},
    )


def write(vocabulary: Vocabulary, out: Path) -> list[Path]:
    model, merges, vocab = (out / name for name in ("tokenizer.json", *COMPANIONS))
    tokenizer_json.write(vocabulary, model, (merges, vocab))
    return [model, merges, vocab]
