"""The `tokenshard` command. Each subcommand's module imports its library only when it runs."""

import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tokenshard import advice
from tokenshard.cli import (
    compare,
    download,
    encode,
    inspect,
    plan,
    prune,
    publish,
    rebuild,
    run,
    train,
    verify,
)
from tokenshard.errors import plain_errors

app = typer.Typer(
    help="Turn pre-training documents into tokenizers and token shards.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(command: Callable[..., None], **options: Any) -> None:
    """Add a subcommand. The list of commands would otherwise cut its summary short."""
    app.command(short_help=(command.__doc__ or "").partition("\n")[0], **options)(command)


_add(run.run)
_add(download.download)
_add(rebuild.rebuild)
_add(publish.publish)
_add(encode.encode)
_add(train.train)
_add(compare.compare, cls=compare.ManyValues)
_add(prune.prune)
_add(verify.verify)
_add(inspect.inspect)
_add(plan.plan)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tokenshard {version('tokenshard')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Typer takes the options that come before a subcommand from this signature."""


def main() -> None:
    # OpenBLAS's threads are never used, and they busy-wait when they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ[advice.VARIABLE] = "".join(sys.argv[1:2])
    with plain_errors():
        if sys.argv[1:2] == ["run"]:
            run.run()  # Its arguments are Snakemake's to parse.
        app(prog_name="tokenshard")
