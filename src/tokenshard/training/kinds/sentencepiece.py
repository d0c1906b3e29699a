"""SentencePiece, by either recipe: from word counts where they suffice, else text."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenshard import console, files
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import transforms
from tokenshard.tokenizers.base import META_SPACE
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS
from tokenshard.tokenizers.sentencepiece import escaping
from tokenshard.training.base import WORDS, Job, Trained, Trainer
from tokenshard.training.budget import Budget
from tokenshard.training.counting import passes
from tokenshard.training.counting.counters import counting_words, read_words
from tokenshard.training.counting.cutting import Cutter
from tokenshard.training.kinds import sentencepiece_library as library
from tokenshard.training.kinds import sentencepiece_words as words
from tokenshard.units import format_size

VERSION = 1

RECIPE: dict[str, Any] = {
    "model_type": "bpe",
    "character_coverage": 0.999,
    "byte_fallback": True,
    "split_digits": True,
    "normalization_rule_name": "nmt_nfkc",
    "add_dummy_prefix": False,
    "pad_id": 0,
    "bos_id": 1,
    "eos_id": 2,
    "unk_id": 3,
    "hard_vocab_limit": False,
}
"""parameter-golf's recipe, which drops line ends and repeated spaces, and skips long documents."""
LOSSLESS = RECIPE | {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "required_chars": META_SPACE,  # As bytes, it would not be decoded to a space.
}

_TALLY = "documents.json"
_COUNTING_ROOM = 2**28
_NOT_OVERRIDDEN = {
    *("input", "input_format", "sentence_iterator", "sentence_reader", "model_prefix"),
    *("model_writer", "logstream", "arg", "normalizer", "pretokenizer", "vocab_size"),
}


class SentencePieceTrainer(Trainer):
    keys = ("recipe", "trainer_overrides")
    companions = ("tokenizer.vocab",)

    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        self._overrides = settings.trainer_overrides
        if refused := sorted(_NOT_OVERRIDDEN & self._overrides.keys()):
            raise InputError(
                f"trainer_overrides: {refused[0]} follows from the other settings.\n"
                "Remove it from there."
            )
        if self.vocab_size > MAX_IDS:
            raise InputError(
                f"A vocabulary cannot have {self.vocab_size:,} tokens.\n"
                f"Set vocab_size to at most {MAX_IDS:,}."
            )
        self._lossless = (
            settings.recipe == "lossless" if settings.recipe else not settings.source_spec
        )
        recipe = LOSSLESS if self._lossless else RECIPE
        self._options = {**recipe, "vocab_size": self.vocab_size, **self._overrides}
        name = settings.transform
        self._transform = transforms.find(name) if name else None
        if self._transform and settings.reserves_markers:
            self._options["user_defined_symbols"] = self._symbols_with(self._transform.markers)
        self._specs = library.specs(self._options)
        normalizer = self._specs.normalizer_spec
        self._escapes = self._lossless and not normalizer.precompiled_charsmap
        if self._escapes:
            escaping.add_to(self._specs)
        reserved = sum(piece.type != piece.NORMAL for piece in self._specs.pieces)
        if self.vocab_size <= reserved:
            raise InputError(
                f"A vocabulary of {self.vocab_size} is too small: the special and byte pieces "
                f"alone take {reserved}.\nRaise vocab_size, to leave room for the text."
            )
        self._longest: int = self._specs.trainer_spec.max_sentence_length
        self._by_words = words.suffice(self._specs, self._lossless)

    def _symbols_with(self, markers: Sequence[str]) -> list[str]:
        """Return the user's own symbols, followed by the markers that are not among them."""
        given = self._overrides.get("user_defined_symbols") or []
        if not isinstance(given, str | list):
            raise InputError("trainer_overrides: user_defined_symbols is no list.\nMake it one.")
        symbols = list(
            filter(None, given.split(",") if isinstance(given, str) else map(str, given))
        )
        return [*symbols, *(marker for marker in markers if marker not in symbols)]

    def special_names(self) -> Sequence[str] | None:
        return None if self.settings.trainer_overrides else ("<pad>", "<s>", "</s>", "<unk>")

    def counting_settings(self) -> dict[str, Any]:
        if not self._by_words:
            return {"words": None, "version": VERSION}
        return {
            "words": "sentencepiece",
            "version": VERSION,
            "lossless": self._lossless,
            "text_transform": self.settings.transform,
            "max_sentence_length": self._longest,
            **words.splitting_settings(self._specs),
        }

    def training_settings(self) -> dict[str, Any]:
        named_files = {
            f"{name}_sha256": files.sha256_file(Path(str(value)))
            for name, value in self._overrides.items()
            if name.endswith(("_file", "_tsv")) and value
        }
        own = {"kind": "sentencepiece", "version": VERSION, "lossless": self._lossless}
        return own | {"text_transform": self.settings.transform} | self._options | named_files

    def memory_request(self, sample_bytes: int) -> int:
        """Return `memory` if it is set, or else an estimate: the library's tables cannot spill."""
        distinct_bytes = min(sample_bytes, 30 * sample_bytes**0.7)  # Heaps' law.
        estimate = 40 * distinct_bytes if self._by_words else 40 * sample_bytes
        return self.settings.memory or 2**29 + int(estimate)

    def count(self, job: Job, out: Path) -> None:
        tally: Counter[str] = Counter()
        if self._by_words and self._lossless:
            self._count_all(job, out / WORDS)
        elif self._by_words:
            split = words.Splitter(self._specs)
            with counting_words(out / WORDS, _COUNTING_ROOM) as count:

                def count_batch(batch: Batch) -> Counter[str]:
                    texts, part = self._select(batch)
                    count(split(texts))
                    return part

                progress = console.Progress("Counting words", job.documents.size)
                for part in job.documents.map(count_batch, job.threads, progress.advance):
                    tally.update(part)
        files.write_checked(out / _TALLY, json.dumps(tally, sort_keys=True).encode())

    def _prepare(self, batch: Batch) -> Batch:
        return self._transform.apply(batch) if self._transform else batch

    def _count_all(self, job: Job, path: Path) -> None:
        """Count the words of all the text, streaming any document that is too long to hold."""
        split, budget = words.LosslessSplitter(self._specs), Budget(self.settings.memory)
        cutter = Cutter(self._prepare, split.lengths, by_lines=False, local=True)
        passes.count_words(job, path, lambda b: split(b.texts()), cutter, budget, _COUNTING_ROOM)

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        tally = Counter[str](json.loads(files.read_checked(counts / _TALLY)))
        # Only BPE's sums are whole numbers, and so the same however the work is shared out.
        is_bpe = self._specs.trainer_spec.model_type == self._specs.trainer_spec.BPE
        options = {"num_threads": job.threads, **self._options} if is_bpe else self._options
        if self._by_words:
            if not self._lossless:
                self._report(tally)
            model = words.train(options, self._specs, read_words(counts / WORDS))
        elif self._lossless:
            model = library.train(options, self._parts(job))
        else:
            model = library.train(options, self._sentences(job, tally))
        model.trainer_spec.ClearField("num_threads")
        if self._escapes:
            escaping.add_to(model)
        if len(model.pieces) < self.vocab_size:
            console.warn(
                f"The documents yield only {len(model.pieces)} of the {self.vocab_size} pieces."
            )
        facts: dict[str, float] = {"vocab_size": len(model.pieces), **dict(sorted(tally.items()))}
        facts["skipped_long_share"] = round(
            tally["skipped_long_bytes"] / (tally["text_bytes"] or 1), 4
        )
        has_markers = bool(transforms.marked_by({*model.trainer_spec.user_defined_symbols}))
        return Trained(library.write(model, out / "tokenizer.model"), facts, has_markers)

    def _parts(self, job: Job) -> Iterator[str]:
        """Yield all the text, in parts that the library will not skip."""
        progress, length = console.Progress("Reading", job.documents.size), self._longest // 4 or 1
        for batch in job.documents.map(self._prepare, job.threads, progress.advance):
            for text in batch.texts():
                for part in text.split(words.RESERVED):
                    yield from (part[at : at + length] for at in range(0, len(part), length))

    def _sentences(self, job: Job, tally: Counter[str]) -> Iterator[str]:
        progress = console.Progress("Reading", job.documents.size)
        for texts, part in job.documents.map(self._select, job.threads, progress.advance):
            tally.update(part)
            yield from texts
        self._report(tally)

    def _select(self, batch: Batch) -> tuple[list[str], Counter[str]]:
        """Return the texts that the library would keep, and a tally of the rest."""
        tally = Counter(docs=len(batch), text_bytes=batch.text_bytes)
        tally.update(skipped_long_docs=0, skipped_long_bytes=0, skipped_reserved_docs=0)
        kept = []
        texts = originals = [text.replace("\0", " ").strip() for text in batch.texts()]
        if self._transform:
            texts = self._transform.apply(Batch.from_texts(originals)).texts()
        for original, text in zip(originals, texts, strict=True):
            if len(text.encode()) > self._longest:
                tally.update(skipped_long_docs=1, skipped_long_bytes=len(original.encode()))
            elif words.RESERVED in text:
                tally.update(skipped_reserved_docs=1)
            elif text:
                kept.append(text)
        tally["used_docs"] = len(kept)
        return kept, tally

    def _report(self, tally: Counter[str]) -> None:
        """Say what parameter-golf's recipe has skipped."""
        long_docs, long_bytes = tally["skipped_long_docs"], tally["skipped_long_bytes"]
        cure = "Raise max_sentence_length under trainer_overrides, or set recipe to lossless"
        if long_docs and not tally["used_docs"]:
            raise InputError(
                f"No document is left to train on: sentencepiece skips those over "
                f"{self._longest} bytes.\n{cure}."
            )
        if reserved := tally["skipped_reserved_docs"]:
            console.say(f"sentencepiece skips {reserved} documents that hold U+2585.")
        if not tally["used_docs"]:
            raise InputError("There is no text to train on.\nCheck the documents and text_field.")
        if long_docs:
            console.say(
                f"sentencepiece skips {long_docs} of {tally['docs']} documents as longer than "
                f"{self._longest} bytes: {format_size(long_bytes)}, "
                f"{long_bytes / tally['text_bytes']:.0%} of the text. {cure}, to train on them."
            )
