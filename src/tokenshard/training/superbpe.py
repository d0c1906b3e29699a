"""SuperBPE: merges within words, then, after a transition, across them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard import console, files
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet, patterns, tokenizer_json
from tokenshard.tokenizers.bytelevel.encoder import Encoder
from tokenshard.tokenizers.bytelevel.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.tokenizers.loading import load_tokenizer
from tokenshard.training import bands, bpe, passes
from tokenshard.training.base import Job, Trained
from tokenshard.training.budget import MIB, require_disk
from tokenshard.training.bytelevel import VERSION, ByteLevelTrainer
from tokenshard.training.lexicon import Lexicon, Merge, Rules
from tokenshard.training.spill import END, Block, SpillWriter

ENCODER_BYTES = 24 * MIB
"""Each thread's cache."""
_READING_A_BYTE = 24
"""What loading a tokenizer holds for each byte of its file."""


class SuperBpeTrainer(ByteLevelTrainer):
    keys = (
        *("pattern", "special_tokens", "transition", "extend"),
        *("superword_pattern", "max_words", "banned"),
    )
    companions = bpe.COMPANIONS
    default_pattern = patterns.SUPERBPE_STAGE1
    by_lines = True

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        self._superword_pattern = patterns.spelled_out(
            settings.superword_pattern or patterns.SUPERBPE_STAGE2, self.dialect
        )
        self._superword_pretokenizer = Pretokenizer(self._superword_pattern)
        if "" in settings.banned:
            raise InputError("banned: an empty string would ban every merge.\nRemove it.")
        banned = [text.encode(errors="surrogatepass") for text in settings.banned]
        self._rules = Rules(banned=banned, max_words=settings.max_words)
        if settings.extend and (settings.transition is not None or settings.pattern):
            raise InputError(
                "`extend` takes the place of the first stage.\nRemove `transition` and `pattern`."
            )
        merges = self.ordinary_size - len(self.alphabet)
        self._transition = merges * 9 // 10 if settings.transition is None else settings.transition
        if self._transition > merges:
            raise InputError(
                f"The transition, {self._transition}, is beyond the {merges} merges of a "
                f"vocabulary of {self.vocab_size}.\nLower transition, or raise vocab_size."
            )

    def counting_settings(self) -> dict[str, Any]:
        if self.settings.extend:
            return {"words": None, "version": VERSION}
        return super().counting_settings()

    def training_settings(self) -> dict[str, Any]:
        settings = super().training_settings() | {"superword_pattern": self._superword_pattern}
        if not self.settings.extend:
            return settings | {"transition": self._transition}
        path = Path(self.settings.extend).expanduser()
        path = path / "tokenizer.json" if path.is_dir() else path
        return settings | ({"extend": files.sha256_file(path)} if path.is_file() else {})

    def count(self, job: Job, out: Path) -> None:
        if not self.settings.extend:
            super().count(job, out)

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        if self.settings.extend:
            base = self._inherit(self.settings.extend)
        else:
            size = len(self.alphabet) + self._transition
            base = Vocabulary.from_merges(self.learn_words(job, counts, size, Rules()).merges())
        added = [text for text in self.special_tokens if text not in base.special_tokens]
        ordinary = set(base.tokens) - {b""} if self.settings.extend else set()
        if taken := [t for t in added if alphabet.unspell(t) in ordinary]:
            raise InputError(
                f"{self.settings.extend}: {taken[0]!r} is an ordinary token there.\n"
                "Set special_tokens to others, or to [] to keep only that tokenizer's own."
            )
        if len(base.tokens) + len(added) > self.vocab_size:
            raise InputError(
                f"{self.settings.extend}: with the special tokens it already has "
                f"{len(base.tokens) + len(added)} ids.\nRaise vocab_size above that."
            )
        lexicon = Lexicon(base.tokens, self.vocab_size - len(added))
        stage = bands.Stage(
            "Merging superwords", lexicon, self._rules, lambda to: self._write_text(job, base, to)
        )
        bands.learn(stage, job.scratch / "superwords", self.budget, job.threads)
        vocabulary = self._extended(base, lexicon, added)
        del stage, lexicon
        self.prepare_to_write(vocabulary.tokens, len(vocabulary.tokens))
        facts = {
            "vocab_size": len(vocabulary.tokens),
            "merges": len(vocabulary.merges or ()),
            "transition": len(base.merges or ()),
        }
        return Trained(bpe.write(vocabulary, out), facts)

    def _write_text(self, job: Job, base: Vocabulary, writer: SpillWriter) -> int:
        """Each pretoken of the second stage, as the inherited merges encode it."""
        require_disk(job.scratch, job.documents.size // 4)
        encoder = Encoder(base)

        def encode(batch: Batch) -> None:
            encoded = encoder.encode(self._superword_pretokenizer.split(batch, by_lines=True))
            tokens = np.empty(len(encoded.ids), np.uint32)
            np.add(encoded.ids[1:], 1, out=tokens[:-1], dtype=np.uint32)
            tokens[encoded.offsets[1:] - 1] = END  # In place of the next one's delimiter.
            writer.write(Block(tokens).pruned(2))

        passes.read(job, "Encoding words", encode, self.budget, ENCODER_BYTES)
        return 0

    def _inherit(self, location: str) -> Vocabulary:
        """The ids and merges of an existing tokenizer, with any bytes that it lacks."""
        path = Path(location).expanduser()
        self.require_memory()
        if path.is_file():
            self.budget.require(_READING_A_BYTE * path.stat().st_size, f"to read {location}")
        if path.suffix == ".txt":
            return Vocabulary.from_merges(tokenizer_json.read_merges(path))
        given = getattr(load_tokenizer(location), "vocabulary", None)
        if not isinstance(given, Vocabulary):
            raise InputError(
                f"{location}: only a byte-level BPE tokenizer can be extended.\n"
                "Give its tokenizer.json, merges.txt or built-in name."
            )
        added = {text: token.id for text, token in given.added_tokens.items()}
        if given.nfc or given.prefix_space or added:
            console.warn(
                f"{location}: the extended tokenizer takes text as it is. It does not normalize, "
                "add a space, or look for added tokens, which keep their ids as special tokens."
            )
        special = dict(given.special_tokens)
        special |= {text: index for text, index in added.items() if not given.tokens[index]}
        tokens = list(given.tokens)
        for index in special.values():
            tokens[index] = b""
        ids = {token: index for index, token in enumerate(tokens)}
        tokens += [token for byte in self.alphabet if (token := bytes([byte])) not in ids]
        merges = [pair for pair in given.merged_bytes() if {*pair, b"".join(pair)} <= ids.keys()]
        return Vocabulary(tokens, [(ids[a], ids[b]) for a, b in merges], special_tokens=special)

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
