"""`tokenshard run`, and the way that other commands start the workflow."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tokenshard import SNAKEFILE
from tokenshard.errors import InputError

WORKFLOW = Path(SNAKEFILE).parent
_TARGET_FIRST = "Name any target before this flag, which takes all that follows it."


def start_workflow(arguments: Sequence[str]) -> NoReturn:
    """Become Snakemake, running the bundled workflow in the current folder."""
    command = [sys.executable, "-P", "-m", "snakemake", f"--snakefile={SNAKEFILE}"]
    # Snakemake would prefer any `default` in the working folder. A later flag overrides this one.
    command.append(f"--workflow-profile={WORKFLOW / 'profiles' / 'default'}")
    flag = ""
    for argument in arguments:
        lead, value = "", argument
        if argument.startswith("-"):
            flag, equals, value = argument.partition("=")
            lead = flag + equals
        command.append(lead + (value and _checked(flag, value)))
        if lead and value:
            flag = ""
    os.execv(sys.executable, command)


def _checked(flag: str, value: str) -> str:
    """A flag's value: a bundled profile is found, and what would end in a traceback is refused."""
    if flag in ("--profile", "--workflow-profile") and not Path(value).exists():
        bundled = WORKFLOW / value
        return str(bundled) if bundled.is_dir() else value
    if flag in ("--config", "-C") and "=" not in value:
        raise InputError(f"{flag} {value}: this is not KEY=VALUE.\n{_TARGET_FIRST}")
    if flag in ("--config", "-C") and "." in (key := value.partition("=")[0]):
        first, *inner = key.split(".")
        nested = (
            "".join(f"{{{name}: " for name in inner) + value.partition("=")[2] + "}" * len(inner)
        )
        raise InputError(f"{flag} {value}: a key cannot hold a dot.\nWrite '{first}={nested}'.")
    if flag in ("--configfile", "--configfiles"):
        from tokenshard.config.loading import read_config

        if not Path(value).is_file():
            raise InputError(f"{flag} {value}: no such file.\nCheck the path. {_TARGET_FIRST}")
        read_config(Path(value))  # Snakemake would name neither the file nor the line.
    return value


def run(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(arguments or [])
