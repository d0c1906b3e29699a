"""Options that several commands take."""

from typing import Annotated

import typer

LOCATION = "A file, folder, glob, or hf://, s3:// or gs:// path."

Docs = Annotated[str, typer.Argument(help=LOCATION)]
VocabSize = Annotated[str, typer.Option(metavar="N", help="Special tokens included.")]
Threads = Annotated[int | None, typer.Option(metavar="N", min=1, show_default="every core")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
TextField = Annotated[
    str | None, typer.Option(help="The key or column with the text.", show_default="text")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A config key, with its value in YAML. May be repeated."
    ),
]
