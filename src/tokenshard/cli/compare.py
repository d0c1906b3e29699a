"""`tokenshard compare`."""

import csv
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tokenshard import console
from tokenshard.cli.options import AsJson, Assignments, TextField, Threads
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores

if TYPE_CHECKING:
    from tokenshard.documents import Documents, Reading
    from tokenshard.report.comparison import Measured, Row

_OVERALL = {
    "vocab_size": ("Vocabulary", ","),
    "tokens": ("Tokens", ","),
    "tokens_per_word": ("Tokens/word", ".3f"),
    "partial_share": ("Split a character", ".2%"),
    "round_trip": ("Round trip", ".1%"),
    "vocab_used_share": ("Used", ".1%"),
    "unreachable_tokens": ("Unreachable", ","),
    "renyi_efficiency": ("Rényi efficiency", ".3f"),
    "gini": ("Gini", ".3f"),
    "worst_source": ("Worst source", ""),
}
"""The heading and format of each measure over all sources, by its key."""
_GINI_NOTE = "Gini compares the sources' token counts, so it needs parallel text: translations."


class ManyValues(TyperCommand):
    """Lets `--docs a b` stand for `--docs a --docs b`, so that a shell's glob can be given."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("-"):
                option = argument.partition("=")[0]
            elif option in ("--tokenizer", "--docs") and expanded[-1] != option:
                expanded.append(option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def compare(
    tokenizer: Annotated[
        list[str],
        typer.Option(metavar="T...", help="Model files, folders, hf:// paths, or names: gpt2."),
    ],
    docs: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]DOCS...", help="Held-out files, folders or globs. Each is one source."
        ),
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="T", help="The tokenizer to show the others' ratios to.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    threads: Threads = None,
    text_field: TextField = None,
    assignments: Assignments = None,
) -> None:
    """Measure tokenizers side by side on held-out text."""
    from tokenshard.config.overrides import READING_KEYS, Overrides
    from tokenshard.documents import Reading
    from tokenshard.report import comparison
    from tokenshard.tokenizers import load_tokenizer

    if as_json and as_csv:
        raise InputError("--json and --csv cannot both be printed.\nKeep one of them.")
    chosen = Overrides.parse(assignments or [], READING_KEYS, text_field=text_field)
    sources = _sources(docs, Reading(**chosen.reading))
    names = dict.fromkeys([baseline, *tokenizer] if baseline else tokenizer)
    tokenizers = {name: load_tokenizer(name) for name in names}
    progress = console.Progress("Comparing", sum(each.size for each in sources.values()))
    batches = {
        name: documents.map(lambda batch: batch, progress=progress.advance)
        for name, documents in sources.items()
    }
    measured = comparison.compare(tokenizers, batches, threads or available_cores(), baseline)
    (_print_json if as_json else _print_csv if as_csv else _print_tables)(measured)


def _sources(arguments: list[str], reading: "Reading") -> dict[str, "Documents"]:
    """Open each `[NAME=]DOCS` argument. Arguments with the same name form one source."""
    from tokenshard.documents import Documents
    from tokenshard.documents.locations import open_documents

    sources: dict[str, Documents] = {}
    for argument in dict.fromkeys(arguments):
        name, equals, location = argument.partition("=")
        if not (name and equals and location) or "/" in name or Path(argument).exists():
            name = location = argument  # Any `=` is part of a path, as in `lang=de/`.
        earlier = sources[name].parts if name in sources else []
        sources[name] = Documents([*earlier, *open_documents(location, reading).parts])
    return sources


def _print_json(measured: list["Measured"]) -> None:
    sources = [row for each in measured for row in each.source_rows()]
    tokenizers = [each.row() | {"unreachable_ids": each.unreachable} for each in measured]
    print(json.dumps({"sources": sources, "tokenizers": tokenizers}, indent=2))


def _print_csv(measured: list["Measured"]) -> None:
    """Print a row for each tokenizer and source. Per-tokenizer measures repeat in each row."""
    rows = []
    for each in measured:
        own = each.row()
        rows += [row | {k: own[k] for k in own if k not in row} for row in each.source_rows()]
    writer = csv.DictWriter(sys.stdout, rows[0], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: _as_text(v) if isinstance(v, str) else v for k, v in row.items()})


def _as_text(name: str) -> str:
    """Escape a name so that a spreadsheet does not read it as a formula."""
    name = console.one_line(name)
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name


def _print_tables(measured: list["Measured"]) -> None:
    """Print a column for each tokenizer. A baseline is the first."""
    labels = _labels([each.name for each in measured])
    totals = [each.row() for each in measured]
    by_source = list(zip(*(each.source_rows() for each in measured), strict=True))
    matrices = {"bytes_per_token": "Bytes/token", "baseline_ratio": f"Ratio to {labels[0]}"}
    rows: list[list[str]] = []
    for key in filter(totals[0].__contains__, matrices):
        rows.append([matrices[key], *labels])
        rows += [[own[0]["source"], *_cells(own, key, ".3f")] for own in by_source]
        rows += [["All sources", *_cells(totals, key, ".3f")], [""] * (len(labels) + 1)]
    rows.append(["Over all sources", *labels])
    rows += [[heading, *_cells(totals, key, spec)] for key, (heading, spec) in _OVERALL.items()]
    print("\n".join([*console.table(rows), *(["", _GINI_NOTE] if by_source[1:] else [])]))


def _cells(rows: Sequence["Row"], key: str, spec: str) -> list[str]:
    return ["-" if row[key] is None else format(row[key], spec) for row in rows]


def _labels(names: list[str]) -> list[str]:
    """Shorten each path to its last telling part, if those still tell the tokenizers apart."""
    paths = map(Path, names)
    short = [(path.parent if path.stem == "tokenizer" else path).name for path in paths]
    return short if all(short) and len(set(short)) == len(names) else names
