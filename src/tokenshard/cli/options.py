"""Options that several commands take."""

from typing import Annotated

import typer

TextField = Annotated[
    str | None, typer.Option(help="The key or column with the text.", show_default="text")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A config key, with its value in YAML. May be repeated."
    ),
]
