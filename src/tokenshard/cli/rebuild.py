"""`tokenshard rebuild`: parameter-golf's download_hf_docs_and_tokenize.py."""

from pathlib import Path
from typing import Annotated

import typer

from tokenshard.cli.run import start_workflow
from tokenshard.config import environment


def rebuild(
    output_root: Annotated[Path, typer.Option(help="The data folder to write.")],
    repo_id: Annotated[
        str,
        typer.Option(
            default_factory=environment.repo_id,
            help="The repository that has docs_selected.jsonl.",
            show_default="parameter-golf's",
        ),
    ],
    remote_root: Annotated[
        str,
        typer.Option(
            default_factory=environment.remote_root,
            help="Its folder there.",
            show_default="datasets",
        ),
    ],
    tokenizer_config: Annotated[
        Path | None,
        typer.Option(help="A JSON list.", show_default="data/tokenizer_specs.json, else sp1024"),
    ] = None,
    max_train_tokens: Annotated[
        str | None, typer.Option(metavar="COUNT", help="Stop after this many training tokens.")
    ] = None,
    max_train_shards: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many training shards.")
    ] = None,
    num_val_docs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Documents to hold out.",
            show_default="the sidecar's, else 50000",
        ),
    ] = None,
    chunk_tokens: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**31 - 1, help="Tokens in a shard.")
    ] = 100_000_000,
    tokenizer_train_docs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Train on this many documents.", show_default="all"),
    ] = None,
    skip_byte: Annotated[
        bool, typer.Option("--skip-byte", help="Leave out the byte tokenizer.")
    ] = False,
    reuse_sp_model: Annotated[
        list[str] | None,
        typer.Option(metavar="VOCAB=MODEL", help="Use this model for that size; do not train."),
    ] = None,
) -> None:
    """Download the published documents, train tokenizers on them, and write shards."""
    from tokenshard.published.rebuilding import TokenizerConfig, prepare

    tokenizers = TokenizerConfig(tokenizer_config)
    tokenizers.amend(
        skip_byte=skip_byte, train_docs=tokenizer_train_docs, reuse=reuse_sp_model or ()
    )
    config = {
        "data_dir": str(output_root.expanduser().resolve()),
        "repo_id": repo_id,
        "remote_root": remote_root,
        "max_train_tokens": max_train_tokens,
        "max_train_shards": max_train_shards,
        "num_val_docs": num_val_docs,
        "shard_size": chunk_tokens,
    }
    path = prepare(config, tokenizers)
    # Run in a separate folder, so that no config/config.yaml can change what the flags ask for.
    start_workflow([f"--directory={path.parent}", f"--configfile={path}"])
