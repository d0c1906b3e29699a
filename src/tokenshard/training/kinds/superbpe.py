"""SuperBPE: merges within words, then, after a transition, across them."""

import json
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tokenshard import console, files
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.kernel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.base import Job, Trained
from tokenshard.training.budget import MIB, require_disk
from tokenshard.training.counting import passes
from tokenshard.training.kinds import bpe, extension
from tokenshard.training.kinds.bytelevel import ByteLevelTrainer, cutter_for
from tokenshard.training.merging import bands
from tokenshard.training.merging.lexicon import Lexicon, Merge, Rules
from tokenshard.training.merging.words import sequences
from tokenshard.training.spill import Block, SpillWriter

ENCODER_BYTES = 24 * MIB
"""The memory that each thread's encoder cache takes."""


class _FirstStage(NamedTuple):
    vocabulary: Vocabulary
    added: list[str]
    """The special tokens that are to follow the superwords."""
    facts: dict[str, Any]


class SuperBpeTrainer(ByteLevelTrainer):
    keys = (*bpe.KEYS, "transition", "superword_pattern", "max_words", "banned")
    companions = bpe.BpeTrainer.companions
    default_pattern = patterns.SUPERBPE_STAGE1
    by_lines = True

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        self._superword_pattern = patterns.spelled_out(
            settings.superword_pattern or "marks", "tokenizers", patterns.SUPERWORD_NAMES
        )
        self._superword_pretokenizer = Pretokenizer(self._superword_pattern)
        if "" in settings.banned:
            raise InputError("banned: an empty string would ban every merge.\nRemove it.")
        banned = [text.encode(errors="surrogatepass") for text in settings.banned]
        self._rules = Rules(banned=banned, max_words=settings.max_words)
        allowed = {*self.keys} - {"pattern", "parity", "special_tokens_first"}
        if settings.extend and (key := settings.misplaced(allowed)):
            raise InputError(
                f"`extend` takes the place of the first stage, and keeps its ids.\nRemove `{key}`."
            )
        merges = self.ordinary_size - len(self.alphabet)
        transition = "90%" if settings.transition is None else settings.transition
        if isinstance(transition, str):
            transition = int(merges * Fraction(transition.removesuffix("%")) / 100)
        self._transition = transition
        if self._transition > merges:
            raise InputError(
                f"The transition, {self._transition}, is beyond the {merges} merges of a "
                f"vocabulary of {self.vocab_size}.\nLower transition, or raise vocab_size."
            )

    def training_settings(self) -> dict[str, Any]:
        settings = super().training_settings() | {"superword_pattern": self._superword_pattern}
        return settings if self.settings.extend else settings | {"transition": self._transition}

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        base, added, facts = (
            self._inherit(job) if self.settings.extend else self._learn(job, counts)
        )
        lexicon = Lexicon(base.tokens, self.vocab_size - len(added))
        stage = bands.Stage(
            "Merging superwords", lexicon, self._rules, lambda to: self._write_text(job, base, to)
        )
        bands.learn(stage, job.scratch / "superwords", self.budget, job.threads)
        vocabulary = bpe.arranged(self._extended(base, lexicon, added), self.settings)
        del stage, lexicon
        self.prepare_to_write(vocabulary.tokens, len(vocabulary.tokens))
        sizes = {
            "vocab_size": len(vocabulary.tokens),
            "merges": len(vocabulary.merges or ()),
            "transition": len(base.merges or ()),
        }
        return Trained(bpe.write(vocabulary, out), sizes | facts)

    def _learn(self, job: Job, counts: Path) -> _FirstStage:
        """Learn the first stage, and save it, since a resumed run may find the counts deleted."""
        self.require_memory(job)
        if not (saved := job.scratch / "first-stage.json").exists():
            size = len(self.alphabet) + self._transition
            lexicon, facts = self.learn_words(job, counts, size, Rules())
            merges = [(left.hex(), right.hex()) for left, right in lexicon.merges()]
            files.write_checked(saved, json.dumps([merges, facts]).encode())
            del lexicon
        for path in counts.glob("*.spill") if job.last_use else ():
            path.unlink()
        merges, facts = json.loads(files.read_checked(saved))
        pairs = ((bytes.fromhex(left), bytes.fromhex(right)) for left, right in merges)
        return _FirstStage(Vocabulary.from_merges(pairs), self.special_tokens, facts)

    def _inherit(self, job: Job) -> _FirstStage:
        self.require_memory(job)
        kept = None if self.settings.transition is None else self._transition
        base = extension.first_stage(self.settings, self.budget, kept)
        staying = {text: index for text, index in base.special_tokens.items() if index >= 0}
        added = [
            t
            for t in dict.fromkeys([*base.special_tokens, *self.special_tokens])
            if t not in staying
        ]
        extension.check_additions(self.settings, base, added)
        return _FirstStage(replace(base, special_tokens=staying), added, {})

    def _write_text(self, job: Job, base: Vocabulary, writer: SpillWriter) -> int:
        """Write each pretoken of the second stage, encoded with the first stage's merges."""
        require_disk(job.scratch, job.documents.size // 4)
        encoder, pretokenizer = Encoder(base), self._superword_pretokenizer
        if pretokenizer.slow_reason:
            console.say(f"The second stage is slow: {pretokenizer.slow_reason}.")
        split = partial(pretokenizer.split, by_lines=True)

        def encode(batch: Batch) -> None:
            writer.write(Block(sequences(encoder, split(batch))).pruned(2))

        cutter = cutter_for(self.prepare, split, [pretokenizer], by_lines=True)
        passes.read(job, "Encoding words", encode, cutter, self.budget, ENCODER_BYTES)
        return 0

    def _extended(self, base: Vocabulary, lexicon: Lexicon, added: list[str]) -> Vocabulary:
        tokens = lexicon.spellings[1:]
        special = {**base.special_tokens, **{t: len(tokens) + n for n, t in enumerate(added)}}
        for text in special:
            if alphabet.unspell(text) in lexicon.numbers:
                raise InputError(
                    f"The special token {text!r} is also an ordinary token.\n"
                    "Choose a special token that the documents do not hold, or list it in `banned`."
                )
        # A new way to make an inherited token can bring up an inherited pair again. Listing that
        # twice would change its rank.
        inherited = set(base.merges or ())
        learned = [(s.left - 1, s.right - 1) for s in lexicon.steps if isinstance(s, Merge)]
        return replace(
            base,
            tokens=[*tokens, *[b""] * len(added)],
            merges=[*(base.merges or ()), *(pair for pair in learned if pair not in inherited)],
            splits=(self._superword_pattern,),
            special_tokens=dict(sorted(special.items(), key=lambda entry: entry[1])),
        )
