"""`tokenshard train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tokenshard import console, startup
from tokenshard.cli.options import Assignments, TextField
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores
from tokenshard.units import parse_count, parse_size


def train(
    docs: Annotated[
        str, typer.Argument(help="A file, folder, glob, or hf://, s3:// or gs:// path.")
    ],
    out: Annotated[Path, typer.Argument(help="The model to write: NAME.model or tokenizer.json.")],
    kind: Annotated[Literal["sentencepiece", "bpe", "superbpe", "boundless"], typer.Option()],
    vocab_size: Annotated[str, typer.Option(metavar="N", help="Special tokens included.")],
    transition: Annotated[
        str | None,
        typer.Option(
            metavar="MERGES",
            help="SuperBPE's merges within words: a number or a share.",
            show_default="90%",
        ),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Peak memory of a byte-level kind.", show_default="2G"),
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, show_default="every core")] = None,
    text_field: TextField = None,
    assignments: Assignments = None,
) -> None:
    """Train a tokenizer on every document. If it is killed, the same command resumes."""
    with startup.importing():
        from tokenshard.config.overrides import TRAINING_KEYS, Overrides
        from tokenshard.training.standalone import train_to_file

    chosen = Overrides.parse(
        assignments or [],
        TRAINING_KEYS,
        text_field=text_field,
        kind=kind,
        vocab_size=_number("--vocab-size", vocab_size),
        transition=transition
        if "%" in (transition or "")
        else _number("--transition", transition, least=0),
        memory=_number("--memory", memory),
    )
    if chosen.tokenizer.memory and kind == "sentencepiece":
        console.warn("--memory bounds only the reading: sentencepiece holds the distinct words.")
    if out.suffix == ".json" and kind in ("sentencepiece", "boundless"):
        raise InputError(
            f"{out}: a {kind} model is not JSON.\nName it {out.with_suffix('.model')}."
        )
    trained = train_to_file(chosen, docs, out, threads or available_cores())
    names = ", ".join(map(str, trained.files))
    console.say(f"Wrote a vocabulary of {trained.facts['vocab_size']:,} to {names}.")


def _number(flag: str, written: str | None, least: int = 1) -> int | None:
    if written is None:
        return None
    try:
        number = parse_size(written) if flag == "--memory" else parse_count(written)
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from error
    if number < least:
        raise InputError(f"{flag}: {written} is too small.\nGive a larger number.")
    return number
