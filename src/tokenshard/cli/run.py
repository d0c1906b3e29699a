"""`tokenshard run`, and the way that other commands start the workflow."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tokenshard import SNAKEFILE

WORKFLOW = Path(SNAKEFILE).parent
_SNAKEMAKE = (
    "import runpy, tokenshard.startup; tokenshard.startup.collect_seldom(); "
    "runpy.run_module('snakemake', run_name='__main__', alter_sys=True)"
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


def run(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(arguments or [])
