"""`tokenshard inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokenshard.console import printable
from tokenshard.files import inside, read_json

_SAMPLE_TOKENS = 200


def inspect(
    shard: Annotated[Path, typer.Argument(help="Any file of a shard, in any format.")],
    tokenizer: Annotated[
        str | None, typer.Option(help="To decode with.", show_default="the manifest's")
    ] = None,
) -> None:
    """Show a shard's header, its counts and a decoded sample."""
    from tokenshard.formats import open_shard
    from tokenshard.formats.base import occurrences
    from tokenshard.tokenizers import load_tokenizer

    opened = open_shard(shard)
    ids: Any = opened.ids()
    rows = {"format": opened.format.describe(opened)}
    if (bounds := opened.bounds()) is not None:
        rows["documents"] = f"{len(bounds) - 1:,}"
    rows["tokens"] = f"{len(ids):,}"
    if len(ids):
        rows["ids"] = f"{ids.min()} to {ids.max()}"
        rows["first ids"] = " ".join(map(str, ids[:16]))
    listed, delimiter = (None, None) if tokenizer else _listed_tokenizer(shard)
    if source := tokenizer or listed:
        model = load_tokenizer(source)
        delimiter = model.bos_id if delimiter is None else delimiter
        rows.setdefault("documents", f"{occurrences(ids, delimiter):,}")
        rows["tokenizer"] = f"{source} ({model.vocab_size:,} ids)"
        rows["sample"] = repr(model.decode(ids[:_SAMPLE_TOKENS]))
    else:
        rows["sample"] = "no manifest lists this shard; give --tokenizer to decode it"
    for name, value in rows.items():
        print(printable(f"{name:<10} {value}"))


def _listed_tokenizer(shard: Path) -> tuple[Path | None, int | None]:
    """The model file and delimiter that the nearest manifest gives for the shard's folder."""
    for root in shard.absolute().parents[:4]:
        if not (path := root / "manifest.json").is_file():
            continue
        manifest = read_json(path)
        try:
            for entry in [*manifest["datasets"], *manifest.get("blends", [])]:
                if shard.absolute().is_relative_to(root / entry["path"]):
                    named = {tokenizer["name"]: tokenizer for tokenizer in manifest["tokenizers"]}
                    listed = named[entry["tokenizer_name"]]
                    model = inside(root, listed.get("model_path") or listed["path"], path)
                    return (model if model.is_file() else None), listed.get("bos_id")
        except (KeyError, TypeError):
            continue  # Some other program's manifest.
    return None, None
