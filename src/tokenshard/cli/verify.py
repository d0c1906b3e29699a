"""`tokenshard verify`."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenshard.cli.options import AsJson
from tokenshard.console import printable

if TYPE_CHECKING:
    from tokenshard.verification.findings import Finding

_JSON_FORMAT = 1
_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "damaged": "red"}
_INDENT = " " * 23


def verify(
    data_dir: Annotated[Path, typer.Argument(help="The folder of manifest.json.")] = Path("data"),
    docs: Annotated[
        str | None,
        typer.Option(help="The documents: a file, folder or glob.", show_default="the folder's"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a built or downloaded folder. Exits with 1 if anything is damaged."""
    from tokenshard.verification import checks

    findings = checks.verify(data_dir, docs)
    damaged = any(finding.status == "damaged" for finding in findings)
    if as_json:
        result = {"format_version": _JSON_FORMAT, "ok": not damaged}
        print(json.dumps(result | {"findings": [asdict(each) for each in findings]}, indent=2))
    else:
        for line in _table(findings):
            encoding = sys.stdout.encoding
            typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))
    raise typer.Exit(1 if damaged else 0)


def _table(findings: list["Finding"]) -> Iterator[str]:
    # When the output is piped, each finding stays on one line so that grep can match it.
    width = max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else sys.maxsize
    for subject, group in groupby(findings, lambda finding: finding.subject):
        yield typer.style(printable(" ".join(subject.split())), bold=True)
        for finding in group:
            status = typer.style(f"{finding.status:<8}", fg=_COLOURS[finding.status])
            message = printable(finding.message)
            lines = textwrap.wrap(message, width - len(_INDENT), break_on_hyphens=False)
            yield f"  {finding.check:<11} {status} " + f"\n{_INDENT}".join(lines)
        yield ""
    statuses = [finding.status for finding in findings]
    faults, warnings = statuses.count("damaged"), statuses.count("warning")
    verdict = f"Damaged: {faults:,} of the checks failed." if faults else "Nothing is damaged."
    yield verdict + (f" Warnings: {warnings:,}." if warnings else "")
