"""`tokenshard download`: parameter-golf's cached_challenge_fineweb.py."""

import re
from typing import Annotated

import typer

from tokenshard.cli.run import start_workflow
from tokenshard.errors import InputError

_AT_ONCE = 8  # Downloads wait on the network, so this need not be the number of cores.
_USUAL = "up to 80, or all of a blend's"


def download(
    shards: Annotated[int | None, typer.Argument(min=0, hidden=True, metavar="N")] = None,
    variant: Annotated[str, typer.Option(help="Such as sp1024, sp4096 or byte260.")] = "sp1024",
    blend: Annotated[
        str | None, typer.Option(help="A published blend, instead of a variant's dataset.")
    ] = None,
    train_shards: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="How many training shards.", show_default=_USUAL),
    ] = None,
    repo_id: Annotated[
        str | None, typer.Option(help="The repository, as org/repo.", show_default="the config's")
    ] = None,
    skip_manifest: Annotated[
        bool, typer.Option("--skip-manifest", help="Stop unless a manifest is already here.")
    ] = False,
    with_docs: Annotated[
        bool, typer.Option("--with-docs", help="Also get docs_selected.jsonl and its sidecar.")
    ] = False,
) -> None:
    """Download a dataset or blend: its tokenizer, validation, and the first training shards.

    MATCHED_FINEWEB_REPO_ID and MATCHED_FINEWEB_REMOTE_ROOT_PREFIX set the default repository
    and the folder in it.
    """
    from tokenshard.config.fields import NAME_PATTERN
    from tokenshard.config.loading import load_settings
    from tokenshard.recipes.corpus import PUBLISHED_DOCS

    config: dict[str, object] = {"shards_from": "published"}
    if (count := train_shards if shards is None else shards) is not None:
        config |= {"train_shards": count, "max_train_tokens": None, "max_train_shards": None}
    if repo_id is not None:
        config["repo_id"] = repo_id
    if blend is not None:
        if not re.fullmatch(NAME_PATTERN, blend):
            raise InputError(f"--blend {blend!r}: no blend has such a name.\nGive its name alone.")
        # Clear `blends`, since a blend in the config would be built instead of downloaded.
        config["blends"] = None
    settings = load_settings(values=config | {"variants": [variant]})
    root = settings.data_dir
    if skip_manifest and not (root / "manifest.json").is_file():
        raise InputError(f"{root / 'manifest.json'}: no such file.\nDrop --skip-manifest.")
    targets = [root / (f"blends/{blend}" if blend else f"datasets/{settings.corpus}_{variant}")]
    targets += [root / PUBLISHED_DOCS] if with_docs else []
    values = [f"{key}={value}" for key, value in config.items()]
    start_workflow([*map(str, targets), f"--cores={_AT_ONCE}", "--config", *values])
