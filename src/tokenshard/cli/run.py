"""`tokenshard run`, and the way that other commands start the workflow."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from tokenshard import SNAKEFILE

WORKFLOW = Path(SNAKEFILE).parent
_SNAKEMAKE = (
    "import sys, tokenshard.startup; tokenshard.startup.collect_seldom(); "
    "sys.argv[0] = 'snakemake'; import snakemake.__main__"
)


def start_workflow(arguments: Sequence[str]) -> NoReturn:
    """Replace this process with Snakemake, running the bundled workflow in the current folder."""
    command = [sys.executable, "-P", "-c", _SNAKEMAKE, f"--snakefile={SNAKEFILE}"]
    # Without this flag, Snakemake would prefer a `default` profile in the working folder. The user
    # can still override it, since a later flag wins.
    command.append(f"--workflow-profile={WORKFLOW / 'profiles' / 'default'}")
    os.execv(sys.executable, [*command, *map(_located, arguments)])


def _located(argument: str) -> str:
    """Replace the name of a bundled profile with its path, unless this folder has its own."""
    named = re.fullmatch(r"(--[\w-]+=|)(profiles/\w+/?)", argument)
    if named and not Path(named[2]).exists() and (WORKFLOW / named[2]).is_dir():
        return f"{named[1]}{WORKFLOW / named[2]}"
    return argument


class PassingAll(TyperCommand):
    """Takes every argument as it is, even the `--` that ends a list of Snakemake's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--", *args])


def run(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(arguments or [])
