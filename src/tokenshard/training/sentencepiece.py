"""SentencePiece, by parameter-golf's recipe."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenshard import console, files
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.training import sentencepiece_library as library
from tokenshard.training.base import Job, Trained, Trainer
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

_LONGEST_DOCUMENT = 4192
"""The library's default for max_sentence_length."""
_RESERVED_CHARACTER = "\u2585"
"""The library skips a document that holds it."""
_NOT_OVERRIDDEN = {
    *("input", "input_format", "sentence_iterator", "sentence_reader", "model_prefix"),
    *("model_writer", "logstream", "arg", "normalizer", "pretokenizer", "vocab_size"),
}


class SentencePieceTrainer(Trainer):
    def __init__(self, settings: TokenizerSettings) -> None:
        super().__init__(settings)
        self._overrides = settings.trainer_overrides
        if refused := sorted(_NOT_OVERRIDDEN & self._overrides.keys()):
            raise InputError(
                f"trainer_overrides: {refused[0]} follows from the other settings.\n"
                "Remove it from there."
            )
        self._options = {**RECIPE, "vocab_size": self.vocab_size, **self._overrides}
        if self._overrides:
            library.check(self._options)
        self._longest = int(self._options.get("max_sentence_length", _LONGEST_DOCUMENT))

    def counting_settings(self) -> dict[str, Any]:
        return {"words": None, "version": VERSION}

    def training_settings(self) -> dict[str, Any]:
        named_files = {
            f"{name}_sha256": files.sha256_file(Path(str(value)))
            for name, value in self._overrides.items()
            if name.endswith(("_file", "_tsv")) and value
        }
        return {"kind": "sentencepiece", "version": VERSION, **self._options, **named_files}

    def memory_request(self, sample_bytes: int) -> int:
        return self.settings.memory or 2**29 + 6 * sample_bytes

    def count(self, job: Job, out: Path) -> None:
        files.write_json(out / "counts.json", self.counting_settings())

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        tally: Counter[str] = Counter()

        def sentences() -> Iterator[str]:
            for texts, part in job.documents.map(self._select, job.threads):
                tally.update(part)
                yield from texts
            self._report(tally)

        # Only BPE's sums are whole numbers, and so the same however the work is shared out.
        threads = {"num_threads": job.threads} if self._options["model_type"] == "bpe" else {}
        model = library.train({**threads, **self._options}, sentences())
        model.trainer_spec.ClearField("num_threads")
        if len(model.pieces) < self.vocab_size:
            console.warn(
                f"The documents yield only {len(model.pieces)} of the {self.vocab_size} pieces."
            )
        facts = {"vocab_size": len(model.pieces), **dict(sorted(tally.items()))}
        share = round(tally["skipped_long_bytes"] / tally["text_bytes"], 4)
        written = library.write(model, out / "tokenizer.model")
        return Trained(written, {**facts, "skipped_long_share": share})

    def _select(self, batch: Batch) -> tuple[list[str], Counter[str]]:
        """The texts that the library would keep, and a tally of the rest."""
        tally = Counter(docs=len(batch), text_bytes=batch.text_bytes)
        tally.update(skipped_long_docs=0, skipped_long_bytes=0, skipped_reserved_docs=0)
        kept = []
        for text in batch.texts():
            text = text.replace("\0", " ").strip()
            if (size := len(text.encode())) > self._longest:
                tally.update(skipped_long_docs=1, skipped_long_bytes=size)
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
