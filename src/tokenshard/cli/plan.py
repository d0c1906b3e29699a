"""`tokenshard plan`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenshard import console
from tokenshard.errors import InputError
from tokenshard.units import parse_count


def plan(
    blend: Annotated[str, typer.Argument(help="A name under `blends` in the config, or a file.")],
    configfile: Annotated[
        list[Path] | None, typer.Option(help="Read after config/config.yaml, as by the workflow.")
    ] = None,
    tokens: Annotated[str, typer.Option(help="The budget for a blend file, such as 10B.")] = "0",
) -> None:
    """Show the tokens, epochs and downloads of each source and phase."""
    from tokenshard.blends.plan import Plan
    from tokenshard.config.loading import load_settings
    from tokenshard.pipeline.steps import Build

    try:
        budget = parse_count(tokens)
    except ValueError as error:
        raise InputError(f"--tokens: {error}.") from error
    planned = Plan(Build(load_settings(configfile or ())), blend, budget)
    for line in planned.lines():
        print(console.printable(line), flush=True)
    if planned.faults:
        raise InputError("\n".join(planned.faults))
