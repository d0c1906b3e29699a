"""Calls to the sentencepiece library's trainer, with its failures put into plain words."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as proto

from tokenshard import files
from tokenshard.errors import InputError, suggest
from tokenshard.tokenizers.sentencepiece.vocabulary import vocab_file

_FATAL_ONLY = 3
_SEED = 1
_ROOMY = 2**14


def train(options: dict[str, Any], sentences: Iterable[str | bytes]) -> Any:
    """Return the ModelProto that the library learns from `sentences`."""
    try:
        return _train(options, sentences)
    except (RuntimeError, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # From reading the documents.
            raise
        raise _explain(str(error), options) from error


def specs(options: dict[str, Any]) -> Any:
    """Return a ModelProto that shows how the library reads `options`, or raise if they are bad.

    It comes from training on a tiny text, since the library offers its parser no other way.
    """
    roomy = {"vocab_size": max(options["vocab_size"], _ROOMY), "hard_vocab_limit": False}
    return train({**options, **roomy, "num_threads": 1}, ["a b"])


def write(model: Any, path: Path) -> list[Path]:
    """Write the model and, beside it, the library's listing of its pieces."""
    return [
        files.write_bytes(path, model.SerializeToString()),
        files.write_bytes(path.with_suffix(".vocab"), vocab_file(model)),
    ]


def _train(options: dict[str, Any], sentences: Iterable[str | bytes]) -> Any:
    failures: list[BaseException] = []

    def guarded() -> Iterator[str | bytes]:
        try:
            yield from sentences
        except (Exception, KeyboardInterrupt) as failure:
            failures.append(failure)  # The library would turn it into an error of its own.
            raise

    sentencepiece.set_min_log_level(_FATAL_ONLY)
    sentencepiece.set_random_generator_seed(_SEED)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=guarded(), model_writer=model, **options
        )
    finally:
        if failures:
            raise failures[0]
    return proto.ModelProto.FromString(model.getvalue())


def _explain(message: str, options: dict[str, Any]) -> InputError:
    size = options["vocab_size"]
    if match := re.search(r"smaller than required_chars\. \d+ vs (\d+)", message):
        coverage = options["character_coverage"]
        return InputError(
            f"A vocabulary of {size} is too small for these documents: the reserved pieces and "
            f"the characters that cover {coverage} of the text take {match[1]}.\n"
            f"Raise vocab_size above {match[1]}, or lower character_coverage under "
            "trainer_overrides (0.98 at the least)."
        )
    if match := re.search(r"too high \(\d+\)\. Please set it to a value <= (\d+)", message):
        return InputError(
            f"These documents yield only {match[1]} of the {size} pieces.\n"
            "Lower vocab_size, train on more text, or remove hard_vocab_limit from "
            "trainer_overrides."
        )
    if match := re.search(r'unknown field name "(.*)" in', message):
        specs = (proto.TrainerSpec, proto.NormalizerSpec)
        known = [field.name for spec in specs for field in spec.DESCRIPTOR.fields]
        return InputError(
            f"trainer_overrides: sentencepiece has no option {match[1]!r}.\n"
            + suggest(match[1], [*known, "normalization_rule_name"])
        )
    if "all_chars_count" in message or "!sentences_.empty()" in message:
        return InputError(
            "There is no text to train on once the documents are normalized.\n"
            "Check text_field, or train on other documents."
        )
    if "insert_id" in message:
        return InputError(
            f"pad_id, bos_id, eos_id and unk_id must differ, and lie below vocab_size ({size}).\n"
            "Raise vocab_size, or correct them under trainer_overrides."
        )
    cause = re.sub(r"^\w+: (\S+\(\d+\) )?", "", message).strip().rstrip(".")
    return InputError(f"sentencepiece refuses to train: {cause}.\nCorrect trainer_overrides.")
