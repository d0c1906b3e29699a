"""`tokenshard train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tokenshard import console, startup
from tokenshard.cli.options import Assignments, TextField
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores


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
        vocab_size=vocab_size,
        transition=transition,
        memory=memory,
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
