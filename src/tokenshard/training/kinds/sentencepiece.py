"""SentencePiece, by parameter-golf's recipe: from word counts where they suffice, else text."""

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
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS
from tokenshard.training.base import WORDS, Job, Trained, Trainer
from tokenshard.training.counting.counters import counting_words, read_words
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

_TALLY = "documents.json"
_COUNTING_ROOM = 2**28
_RESERVED_CHARACTER = "\u2585"
"""The library skips a document that holds it."""
_NOT_OVERRIDDEN = {
    *("input", "input_format", "sentence_iterator", "sentence_reader", "model_prefix"),
    *("model_writer", "logstream", "arg", "normalizer", "pretokenizer", "vocab_size"),
}


class SentencePieceTrainer(Trainer):
    keys = ("trainer_overrides",)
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
        self._options = {**RECIPE, "vocab_size": self.vocab_size, **self._overrides}
        name = settings.text_transform
        self._transform = transforms.find(name) if name else None
        if self._transform and settings.reserves_markers:
            self._options["user_defined_symbols"] = self._symbols_with(self._transform.markers)
        self._specs = library.specs(self._options)
        reserved = sum(piece.type != piece.NORMAL for piece in self._specs.pieces)
        if self.vocab_size <= reserved:
            raise InputError(
                f"A vocabulary of {self.vocab_size} is too small: the special and byte pieces "
                f"alone take {reserved}.\nRaise vocab_size, to leave room for the text."
            )
        self._longest: int = self._specs.trainer_spec.max_sentence_length
        self._by_words = words.suffice(self._specs)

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
            "max_sentence_length": self._longest,
            **words.splitting_settings(self._specs),
        }

    def training_settings(self) -> dict[str, Any]:
        named_files = {
            f"{name}_sha256": files.sha256_file(Path(str(value)))
            for name, value in self._overrides.items()
            if name.endswith(("_file", "_tsv")) and value
        }
        return {"kind": "sentencepiece", "version": VERSION, **self._options, **named_files}

    def memory_request(self, sample_bytes: int) -> int:
        """Return `memory` if it is set, or else an estimate: the library's tables cannot spill."""
        distinct_bytes = min(sample_bytes, 30 * sample_bytes**0.7)  # Heaps' law.
        estimate = 40 * distinct_bytes if self._by_words else 40 * sample_bytes
        return self.settings.memory or 2**29 + int(estimate)

    def count(self, job: Job, out: Path) -> None:
        tally: Counter[str] = Counter()
        if self._by_words:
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

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        tally = Counter[str](json.loads(files.read_checked(counts / _TALLY)))
        # Only BPE's sums are whole numbers, and so the same however the work is shared out.
        is_bpe = self._specs.trainer_spec.model_type == self._specs.trainer_spec.BPE
        options = {"num_threads": job.threads, **self._options} if is_bpe else self._options
        if self._by_words:
            self._report(tally)
            model = words.train(options, self._specs, read_words(counts / WORDS))
        else:
            model = library.train(options, self._sentences(job, tally))
        model.trainer_spec.ClearField("num_threads")
        if len(model.pieces) < self.vocab_size:
            console.warn(
                f"The documents yield only {len(model.pieces)} of the {self.vocab_size} pieces."
            )
        facts = {"vocab_size": len(model.pieces), **dict(sorted(tally.items()))}
        share = round(tally["skipped_long_bytes"] / tally["text_bytes"], 4)
        written = library.write(model, out / "tokenizer.model")
        return Trained(written, {**facts, "skipped_long_share": share})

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
            elif _RESERVED_CHARACTER in text:
                tally.update(skipped_reserved_docs=1)
            elif text:
                kept.append(text)
        tally["used_docs"] = len(kept)
        return kept, tally

    def _report(self, tally: Counter[str]) -> None:
        long_docs, long_bytes = tally["skipped_long_docs"], tally["skipped_long_bytes"]
        cure = "Raise max_sentence_length under trainer_overrides"
        if long_docs and not tally["used_docs"]:
            raise InputError(
                f"No document is left to train on: sentencepiece skips those over "
                f"{self._longest} bytes.\n{cure}."
            )
        if reserved := tally["skipped_reserved_docs"]:
            console.warn(f"sentencepiece skips {reserved} documents that hold U+2585.")
        if not tally["used_docs"]:
            raise InputError("There is no text to train on.\nCheck the documents and text_field.")
        if long_docs:
            console.say(
                f"sentencepiece skips {long_docs} of {tally['docs']} documents as longer than "
                f"{self._longest} bytes: {format_size(long_bytes)}, "
                f"{long_bytes / tally['text_bytes']:.0%} of the text. {cure} to train on them."
            )
