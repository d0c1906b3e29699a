"""`tokenshard compare`."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tokenshard import console
from tokenshard.cli.options import Assignments, TextField
from tokenshard.errors import InputError
from tokenshard.parallel import available_cores

if TYPE_CHECKING:
    from tokenshard.documents import Documents, Reading
    from tokenshard.report.comparison import Measured, Row

_SOURCE_COLUMNS = {
    "source": ("Source", ""),
    "tokenizer": ("Tokenizer", ""),
    "tokens": ("Tokens", ","),
    "bytes_per_token": ("Bytes/token", ".3f"),
    "tokens_per_word": ("Tokens/word", ".3f"),
    "partial_share": ("Split a character", ".2%"),
    "round_trip": ("Round trip", ".1%"),
}
_TOKENIZER_COLUMNS = {
    "tokenizer": ("Tokenizer", ""),
    "vocab_size": ("Vocabulary", ","),
    "bytes_per_token": ("Bytes/token", ".3f"),
    "vocab_used_share": ("Used", ".1%"),
    "unreachable_tokens": ("Unreachable", ","),
    "renyi_efficiency": ("Rényi efficiency", ".3f"),
    "gini": ("Gini", ".3f"),
}
"""Each column's heading and format, by its key."""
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
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not tables.")] = False,
    threads: Annotated[int | None, typer.Option(min=1, show_default="every core")] = None,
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
    tokenizers = {name: load_tokenizer(name) for name in dict.fromkeys(tokenizer)}
    progress = console.Progress("Comparing", sum(each.size for each in sources.values()))
    batches = {
        name: documents.map(lambda batch: batch, progress=progress.advance)
        for name, documents in sources.items()
    }
    measured = comparison.compare(tokenizers, batches, threads or available_cores())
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
        writer.writerow(row | {key: _as_text(row[key]) for key in ("tokenizer", "source")})


def _as_text(name: str) -> str:
    """Escape a name so that a spreadsheet does not read it as a formula."""
    name = console.one_line(name)
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name


def _print_tables(measured: list["Measured"]) -> None:
    by_source = zip(*(each.source_rows() for each in measured), strict=True)
    rows = [row | {"source": ""} if n else row for own in by_source for n, row in enumerate(own)]
    lines = [
        *_table(_SOURCE_COLUMNS, rows),
        "",
        *_table(_TOKENIZER_COLUMNS, [each.row() for each in measured]),
        *(["", _GINI_NOTE] if len(measured[0].sources) > 1 else []),
    ]
    print("\n".join(lines))


def _table(columns: dict[str, tuple[str, str]], rows: list["Row"]) -> list[str]:
    headings, specs = zip(*columns.values(), strict=True)
    cells = [
        ["-" if row[key] is None else format(row[key], spec) for key, (_, spec) in columns.items()]
        for row in rows
    ]
    return console.table([headings, *cells], left=specs.count(""))
