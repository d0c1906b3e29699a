"""`tokenshard train`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from tokenshard import console, startup
from tokenshard.cli.options import LOCATION, Assignments, TextField, Threads, VocabSize
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores


def train(
    *,
    docs: Annotated[
        str | None,
        typer.Argument(help=f"{LOCATION} Leave it out with --set train_on=BLEND.json."),
    ] = None,
    out: Annotated[
        str | None, typer.Argument(help="The model to write: NAME.model or tokenizer.json.")
    ] = None,
    kind: Annotated[Literal["sentencepiece", "bpe", "superbpe", "boundless"], typer.Option()],
    vocab_size: VocabSize,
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
    threads: Threads = None,
    text_field: TextField = None,
    assignments: Assignments = None,
) -> None:
    """Train a tokenizer on documents or a blend. If it is killed, the same command resumes."""
    with startup.importing():
        from tokenshard.config.overrides import TRAINING_KEYS, Overrides
        from tokenshard.training.standalone import Draw, train_to_file

    chosen = Overrides.parse(
        assignments or [],
        {*TRAINING_KEYS, "train_on"},
        text_field=text_field,
        kind=kind,
        vocab_size=vocab_size,
        transition=transition,
        memory=memory,
    )
    paths = [path for path in (docs, out) if path is not None]  # A lone path is the model's.
    if len(paths) != (1 if chosen.tokenizer.train_on else 2):
        raise InputError(
            "Training takes one source of text, and one model to write.\n"
            "Give DOCS and OUT, or --set train_on=BLEND.json and only OUT."
        )
    model, threads = Path(paths[-1]), threads or available_cores()
    if chosen.tokenizer.memory and kind == "sentencepiece":
        console.warn("--memory bounds only the reading: sentencepiece holds the distinct words.")
    if model.suffix == ".json" and kind in ("sentencepiece", "boundless"):
        raise InputError(
            f"{model}: a {kind} model is not JSON.\nName it {model.with_suffix('.model')}."
        )
    text: str | Draw = paths[0]
    if chosen.tokenizer.train_on:
        from tokenshard.steps.lone_sample import draw_sample

        text = partial(draw_sample, chosen, threads)
    train_to_file(chosen, text, model, threads)
