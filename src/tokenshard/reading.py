"""A dataset, a blend or a phase, opened as one sequence of tokens."""

import os
from pathlib import Path

from tokenshard.errors import InputError, suggest
from tokenshard.formats import FORMATS, Shard, format_of, holds_byte_counts
from tokenshard.formats.base import SPLITS
from tokenshard.formats.sequence import TokenSequence
from tokenshard.manifest import NAME
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import BlendEntry, ShardSetEntry, Stream

_REMEDY = "Build or download it again; `tokenshard verify` says what is wrong."


def open_dataset(
    path: str | os.PathLike[str], split: str = "train", source: str | None = None
) -> TokenSequence:
    """Open the folder of a dataset, a blend or one phase as one memory-mapped sequence of tokens.

    `split` is "train", "val" or, for a blend, "test". A blend's training tokens are those of its
    phases in turn. `source` narrows a blend's validation or test tokens to one source.
    """
    folder = Path(os.path.abspath(path))  # noqa: PTH100  # resolve() would leave the data folder.
    if split not in SPLITS:
        raise InputError(f"{path}: there is no split {split!r}.\n{suggest(str(split), SPLITS)}")
    if source is not None and split == "train":
        raise InputError(
            f"{path}: training tokens cannot be narrowed to a source.\n"
            'Give split="val", or ask origin() for the source of a token.'
        )
    if not folder.is_dir():
        raise InputError(f"{path}: no such folder.\nName that of a dataset, a blend or a phase.")
    for spelling in (folder, folder.resolve()):
        if listing := Listing.around(spelling):
            return _open_listed(listing, *_entry_at(listing, spelling), split, source)
    if source is not None:
        raise InputError(
            f"{path}: no {NAME} lists this folder, so its sources are not known.\n"
            "Open it within its data folder."
        )
    return TokenSequence(_unlisted_shards(folder, split))


def _entry_at(listing: Listing, folder: Path) -> tuple[ShardSetEntry, str | None]:
    """Return the entry that has this folder, and the phase if it is a phase's."""
    for entry in listing.entries:
        if folder == listing.path(entry.path):
            return entry, None
        is_of_shards = any(listing.path(each.glob).parent == folder for each in entry.streams)
        if is_of_shards and entry.format.folder_per_split:
            raise InputError(
                f"{folder}: this is the folder of one split.\n"
                f'Open the folder above it, with split="{folder.name}".'
            )
        if isinstance(entry, BlendEntry) and folder.parent == listing.path(entry.path):
            if folder.name in (phases := [phase.name for phase in entry.phases]):
                return entry, folder.name
            raise InputError(f"{folder}: this is no phase.\n{suggest(folder.name, phases)}")
    paths = [entry.path for entry in listing.entries]
    raise InputError(
        f"{folder}: {listing.root / NAME} does not list this folder. If it is a dataset, its build "
        f"is unfinished or out of date.\nIt lists: {', '.join(paths) or 'nothing'}."
    )


def _open_listed(
    listing: Listing, entry: ShardSetEntry, phase: str | None, split: str, source: str | None
) -> TokenSequence:
    if split == "train":
        streams = [stream for stream in entry.training if phase in (None, stream.name)]
    else:
        streams = [stream for stream in entry.held_out if stream.name == split]
    shards = [shard for stream in streams for shard in _shards(listing, entry, stream)]
    if not shards:
        raise InputError(
            f"{listing.path(entry.path)}: it has no {split} shards.\nOpen another split."
        )
    if source is None:
        return TokenSequence(shards)
    start = 0
    for each in streams[0].sources:  # A held-out split stores its sources one after another.
        if each.name == source:
            return TokenSequence(shards, range(start, start + each.tokens))
        start += each.tokens
    names = [each.name for each in streams[0].sources]
    remedy = suggest(source, names) if names else "Only a blend has several; leave `source` out."
    raise InputError(f"{listing.path(entry.path)}: {split} has no source {source!r}.\n{remedy}")


def _shards(listing: Listing, entry: ShardSetEntry, stream: Stream) -> list[Shard]:
    paths = listing.expected(entry, stream)
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{missing}: this shard is missing.\n{_REMEDY}")
    shards = [entry.format.open(path, entry.vocab_size) for path in paths]
    tokens = sum(shard.tokens for shard in shards)
    if len(shards) == stream.shards and stream.tokens not in (None, tokens):
        raise InputError(
            f"{listing.path(stream.glob)}: these shards have {tokens:,} tokens, and the manifest "
            f"says {stream.tokens:,}.\n{_REMEDY}"
        )
    return shards


def _unlisted_shards(folder: Path, split: str) -> list[Shard]:
    """Open what a trainer's glob would take, in a folder that was copied without its manifest."""
    globs = {each.glob(split, prefix) for each in FORMATS.values() for prefix in ("", "[!.]*")}
    paths = sorted({path for glob in globs for path in folder.glob(glob)})
    paths = [path for path in paths if not holds_byte_counts(path)]
    if not paths:
        raise InputError(
            f"{folder}: no {NAME} lists this folder, and it has no {split} shards.\n"
            "Name the folder of a dataset, a blend or a phase."
        )
    shards = [format_of(path).open(path) for path in paths]
    if len({(shard.format.name, shard.dtype) for shard in shards}) > 1:
        raise InputError(
            f"{folder}: its shards differ in format or in type of token.\n"
            "Keep each dataset in a folder of its own."
        )
    return shards
