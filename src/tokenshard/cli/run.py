"""`tokenshard run`, and the way that other commands start the workflow."""

import os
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
    from tokenshard.config.command_line import check_arguments

    check_arguments(arguments)
    command = [sys.executable, "-P", "-c", _SNAKEMAKE, f"--snakefile={SNAKEFILE}"]
    # Without this flag, Snakemake would prefer a `default` profile in the working folder. The user
    # can still override it, since a later flag wins.
    command.append(f"--workflow-profile={WORKFLOW / 'profiles' / 'default'}")
    flag = ""
    for argument in arguments:
        lead, value = "", argument
        if argument.startswith("-"):
            flag, equals, value = argument.partition("=")
            lead = flag + equals
        command.append(lead + (value and _located(flag, value)))
        if lead and value:
            flag = ""
    os.execv(sys.executable, command)


def _located(flag: str, value: str) -> str:
    """Return a flag's value, replacing the name of a bundled profile with its path."""
    if flag in ("--profile", "--workflow-profile") and not Path(value).exists():
        bundled = WORKFLOW / value
        return str(bundled) if bundled.is_dir() else value
    return value


class PassingAll(TyperCommand):
    """Takes every argument as it is, even the `--` that ends a list of Snakemake's.

    A leading `--` ends no list, so it is dropped, as any other command would drop it.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if args[:1] == ["--"] else ["--", *args])


def run(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(arguments or [])
