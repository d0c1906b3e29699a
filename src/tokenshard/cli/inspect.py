"""`tokenshard inspect`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from tokenshard import console
from tokenshard.cli.options import AsJson
from tokenshard.errors import InputError

if TYPE_CHECKING:
    from tokenshard.formats import Shard
    from tokenshard.tokenizers import Tokenizer

_SAMPLE_TOKENS, _HERE_TOKENS = 200, 16
_REACH, _JSON_REACH = 1000, 100_000
"""How many tokens of a document are shown on each side of the offset."""
_NO_TOKENIZER = "no manifest lists this shard; give --tokenizer to decode it"


class _Listed(NamedTuple):
    """What the nearest manifest says of a shard's tokenizer."""

    model: Path | None = None
    bos_id: int | None = None
    vocab_size: int | None = None
    text_transform: str | None = None


def inspect(
    shard: Annotated[Path, typer.Argument(help="Any file of a shard, in any format.")],
    tokenizer: Annotated[
        str | None, typer.Option(help="To decode with.", show_default="the manifest's")
    ] = None,
    offset: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Show the document at this token of the shard, counted from 0."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a shard's counts and a decoded sample, or the source and text of one document."""
    from tokenshard.formats import format_of, holds_byte_counts
    from tokenshard.tokenizers import Options, load

    if shard.is_dir():
        raise InputError(
            f"{shard}: this is a folder.\nName one shard in it. For a position in the whole "
            "dataset, use open_dataset(FOLDER).origin(N)."
        )
    if holds_byte_counts(shard):
        _show_byte_counts(shard, offset, as_json)
        return
    listed = _listed(shard)
    opened = format_of(shard).open(shard, listed.vocab_size)
    source, delimiter = tokenizer or listed.model, None if tokenizer else listed.bos_id
    options = Options(text_transform=listed.text_transform)
    model = load(source, options) if source else None
    if model and delimiter is None:
        delimiter = model.bos_id
    if offset is None:
        facts = _summary(opened, model, delimiter) | {"tokenizer": source and str(source)}
        rows = _summary_rows(opened, facts, model)
    else:
        facts = _document(opened, offset, _JSON_REACH if as_json else _REACH, model, delimiter)
        rows = _document_rows(facts)
    _show(facts, rows, as_json)


def _show_byte_counts(path: Path, offset: int | None, as_json: bool) -> None:
    from tokenshard.formats import read_shard

    counts = read_shard(path)
    if offset is not None:
        raise InputError(
            f"{path}: it holds the bytes of text of each validation token, and no documents.\n"
            "Give --offset with the validation shard of the same number."
        )
    size, first = int(counts.sum(dtype="i8")), counts[:16].tolist()
    facts = {"format": "llmc", "tokens": len(counts), "text_bytes": size, "first_counts": first}
    rows = {
        "format": "llm.c, holding the bytes of text of each validation token",
        "tokens": f"{len(counts):,}",
        "text bytes": f"{size:,}",
        "first": " ".join(map(str, first)),
    }
    _show(facts, rows, as_json)


def _show(facts: dict[str, Any], rows: dict[str, str], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print("\n".join(console.table(list(rows.items()), left=2)))


def _summary(shard: "Shard", model: "Tokenizer | None", delimiter: int | None) -> dict[str, Any]:
    from tokenshard.formats import origins
    from tokenshard.formats.base import occurrences

    ids: Any = shard.ids()
    documents: int | None
    if (bounds := shard.bounds()) is not None:
        documents = len(bounds) - 1
    elif shard.origins_path.exists():
        documents = int((origins.read_starts(shard.origins_path, len(ids)) >= 0).sum())
    else:
        documents = None if delimiter is None else occurrences(ids, delimiter)
    return {
        "format": shard.format.name,
        "dtype": shard.dtype.name,
        "tokens": len(ids),
        "documents": documents,
        "lowest_id": int(ids.min()) if len(ids) else None,
        "highest_id": int(ids.max()) if len(ids) else None,
        "first_ids": ids[:16].tolist(),
        "sample": model and model.decode(ids[:_SAMPLE_TOKENS]),
    }


def _summary_rows(
    shard: "Shard", facts: dict[str, Any], model: "Tokenizer | None"
) -> dict[str, str]:
    rows = {"format": shard.format.describe(shard), "tokens": f"{shard.tokens:,}"}
    if shard.tokens:
        rows["ids"] = f"{facts['lowest_id']} to {facts['highest_id']}"
        rows["first ids"] = " ".join(map(str, facts["first_ids"]))
    if facts["documents"] is not None:
        rows["documents"] = f"{facts['documents']:,}"
    if model:
        rows["tokenizer"] = f"{facts['tokenizer']} ({model.vocab_size:,} ids)"
    return rows | {"sample": repr(facts["sample"]) if model else _NO_TOKENIZER}


def _document(
    shard: "Shard", offset: int, reach: int, model: "Tokenizer | None", delimiter: int | None
) -> dict[str, Any]:
    import numpy as np

    from tokenshard.formats.origins import Origin
    from tokenshard.shards.excerpt import excerpt

    if offset >= shard.tokens:
        raise InputError(
            f"{shard.path}: it has {shard.tokens:,} tokens, so none is at {offset:,}.\n"
            "An offset counts tokens from 0 within this shard. For a position in the whole "
            "dataset, use open_dataset(FOLDER).origin(N)."
        )
    found = excerpt(shard, offset, reach, delimiter)
    if found.origin is None:
        console.warn(str(shard.no_origins()).replace("\n", " "))
    ids: Any = np.concatenate([found.before, found.after])
    here: Any = found.after[:_HERE_TOKENS]
    return {
        **(found.origin._asdict() if found.origin else dict.fromkeys(Origin._fields)),
        "offset": offset,
        "id": int(here[0]),
        "here": model and model.decode(here),
        "text": model and model.decode(_without_delimiters(ids, model, delimiter)),
        "whole": found.whole,
    }


def _without_delimiters(ids: Any, model: "Tokenizer", delimiter: int | None) -> Any:
    ids = ids[1:] if ids[0] == delimiter else ids
    return ids[:-1] if len(ids) and ids[-1] in (model.eos_id, delimiter) else ids


def _document_rows(facts: dict[str, Any]) -> dict[str, str]:
    rows = {}
    if facts["line"] is not None:
        rows = {key: str(facts[key]) for key in ("source", "file", "line")}
        into, tokens = facts["offset"] - facts["start"], facts["stop"] - facts["start"]
        rows["token"] = f"{into + 1:,} of the document's {tokens:,}"
    rows["id"] = str(facts["id"])
    if facts["text"] is None:
        return rows | {"text": _NO_TOKENIZER}
    rows |= {"from here": repr(facts["here"]), "text": repr(facts["text"])}
    if not facts["whole"]:
        rows["note"] = f"this is the text within {_REACH:,} tokens of the offset; --json has more"
    return rows


def _listed(shard: Path) -> _Listed:
    from tokenshard.manifest.listing import Listing

    shard = Path(os.path.abspath(shard))  # noqa: PTH100  # resolve() would leave the data folder.
    with suppress(InputError):  # The manifest may be damaged, or some other program's.
        if (listing := Listing.around(shard.parent)) is None:
            return _Listed()
        for entry in listing.entries:
            if shard.is_relative_to(listing.path(entry.path)):
                listed = listing.tokenizer(entry)
                model = listing.path(listed.model)
                present = model if model.is_file() else None
                return _Listed(present, listed.bos_id, entry.vocab_size, listed.transform)
    return _Listed()
