"""`tokenshard run`, and the way that other commands start the workflow."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tokenshard import SNAKEFILE

WORKFLOW = Path(SNAKEFILE).parent
_SNAKEMAKE = """
import sys
from tokenshard import startup
sys.argv[0] = "snakemake"
with startup.importing(), startup.deferring("pandas"):  # The SLURM plugin imports it for a report.
    from snakemake.cli import main
main()
"""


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


def run() -> None:
    """Run the workflow in the current folder. Every argument goes to Snakemake."""
    start_workflow(sys.argv[2:])
