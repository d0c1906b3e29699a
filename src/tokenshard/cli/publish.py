"""`tokenshard publish`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenshard import console


def publish(
    repo_id: Annotated[str, typer.Option(help="The dataset repository, as org/repo.")],
    data_dir: Annotated[Path | None, typer.Argument(show_default="the config's data_dir")] = None,
    remote_root: Annotated[
        str | None, typer.Option(help="The export's folder there.", show_default="datasets")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Let anyone read it. A public repository needs this.")
    ] = False,
    with_docs: Annotated[
        bool, typer.Option("--with-docs", help="Also upload docs_selected.jsonl and its sidecar.")
    ] = False,
) -> None:
    """Upload a data folder's datasets, blends and tokenizers to the Hub, with a dataset card."""
    from tokenshard.config.loading import load_settings
    from tokenshard.published import publishing

    settings = load_settings()
    root = settings.remote_root if remote_root is None else remote_root.strip("/")
    folder = data_dir or settings.data_dir
    repo = publishing.publish(folder, repo_id, root, public=public, with_docs=with_docs)
    console.say(f"Published {folder} to {repo.repo_id}, as commit {repo.commit}.")
