"""`tokenshard run`, and the way that other commands start the workflow."""

import os
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NoReturn

import typer


def workflow_folder() -> Path:
    """Where the Snakefile is: inside an installed package, or at the root of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "workflow" if (package / "workflow").is_dir() else package.parents[1]


def start_workflow(arguments: Sequence[str]) -> NoReturn:
    """Become Snakemake, running the bundled workflow in the current folder."""
    arguments = list(arguments)
    for index, (flag, profile) in enumerate(pairwise(arguments), start=1):
        bundled = workflow_folder() / profile
        if flag in ("--profile", "--workflow-profile") and not Path(profile).exists():
            arguments[index] = str(bundled) if bundled.is_dir() else profile
    snakefile = workflow_folder() / "Snakefile"
    command = [sys.executable, "-P", "-m", "snakemake", f"--snakefile={snakefile}", *arguments]
    os.execv(sys.executable, command)


def run(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(arguments or [])
