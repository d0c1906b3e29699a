"""`tokenshard plan`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenshard import console
from tokenshard.errors import InputError
from tokenshard.units import parse_count


def plan(
    blend: Annotated[
        str,
        typer.Argument(help="A name under `blends`, a blend file, or a dataset's folder."),
    ],
    configfile: Annotated[
        list[Path] | None, typer.Option(help="Read after config/config.yaml, as by the workflow.")
    ] = None,
    tokens: Annotated[str, typer.Option(help="The budget for a blend file, such as 10B.")] = "0",
) -> None:
    """Show the tokens, epochs and downloads of each source and phase."""
    from tokenshard.config.loading import load_settings
    from tokenshard.engine.steps import Build
    from tokenshard.steps.preview import Preview
    from tokenshard.targets import names_in

    try:
        budget = parse_count(tokens)
    except ValueError as error:
        raise InputError(f"--tokens: {error}.") from error
    build = Build(load_settings(configfile or ()))
    names = names_in(build, blend)
    if names[:-1] == ("datasets",):
        if budget:
            raise InputError("--tokens is for a blend file.\nSet max_train_tokens in the config.")
        if build.settings.docs is None:
            print("The published documents are one file, which is downloaded whole.")
            return
        planned = Preview.of_dataset(build, names[1])
    else:
        planned = Preview.of_blend(build, names[1] if names[:-1] == ("blends",) else blend, budget)
    for line in planned.lines():
        print(console.printable(line), flush=True)
    if planned.faults:
        raise InputError("\n".join(planned.faults))
