"""The text behind the shards: the documents themselves, or else the tokens decoded."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenshard import console
from tokenshard.documents import Batch, Documents, Part, Reading, locations, scan_file
from tokenshard.documents.locations.choice import Choice
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256
from tokenshard.formats import Tokens
from tokenshard.manifest.corpus import ReadFile
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import ShardSetEntry, damaged
from tokenshard.ops import OPS, Op
from tokenshard.parallel import available_cores
from tokenshard.shards.encoding import Encoding
from tokenshard.tokenizers import Encoded, Tokenizer
from tokenshard.tokenizers.base import META_SPACE
from tokenshard.verification.scanning import BLOCK_TOKENS

_SPAN_BYTES = 4 * 2**20
_GROUP_DOCS = 256


def reading_for(listing: Listing) -> Reading:
    """Return the reading options with which the datasets' documents were read."""
    datasets, meta = listing.manifest.datasets, listing.manifest.docs_meta
    reading = Reading(skip_bad=bool(meta and meta.docs_skipped))
    if not datasets:
        return reading
    settings = datasets[0].settings
    named = settings.text_field
    return replace(
        reading,
        text_field=tuple(named) if isinstance(named, list) else named,
        text_separator=settings.text_separator or None,
        include=tuple(settings.include),
        read_as=settings.read_as,
    )


def encoding_of(entry: ShardSetEntry, tokenizer: Tokenizer) -> Encoding:
    """Return the encoding of a dataset's documents, with the operations that the manifest lists."""
    settings = entry.settings.as_json()
    if unknown := entry.operations.keys() - OPS.keys():
        raise InputError(f"{entry.path}: `{min(unknown)}` is unknown.\nUpgrade tokenshard.")
    ops = [
        Op(key, json.dumps(settings.get(key)), json.dumps(entry.operations[key]))
        for key in OPS
        if key in entry.operations
    ]
    try:
        return Encoding(tokenizer, ops)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(entry.path, f"operations: {error!r}") from error


class Originals(NamedTuple):
    """The documents from which the datasets were made."""

    training: Documents
    validation: Documents | None
    """The same documents, unless validation has files of its own. None if those are absent."""


def files_at(listing: Listing, location: str) -> list[Path]:
    """Return the files of every split at `location`."""
    reading, settings = reading_for(listing), listing.manifest.datasets[0].settings
    choice = Choice(location, settings.subset, settings.split, reading.include, reading.read_as)
    return locations.at_hand(locations.list_splits(choice))


def checked_documents(listing: Listing, paths: list[Path]) -> Originals:
    """Open the files that the manifest lists, and raise unless their hash and count match it."""
    manifest, reading, threads = listing.manifest, reading_for(listing), available_cores()
    progress = console.Progress("Checking documents", sum(path.stat().st_size for path in paths))
    scans = {p: scan_file(p, reading, _SPAN_BYTES, threads, progress.advance) for p in paths}
    by_hash, meta = {scans[p].sha256: p for p in paths}, manifest.meta

    def documents(files: list[Path]) -> Documents:
        return Documents(
            [Part(path, span, reading) for path in files for span in scans[path].spans]
        )

    def listed(files: list[ReadFile]) -> list[Path]:
        """Return the paths of these files, or none unless all are here."""
        present = all(file.sha256 in by_hash for file in files)
        return [by_hash[file.sha256] for file in files] if present else []

    wanted = meta.docs_sha256  # A capped build of remote files has none, and may have read any.
    read = (listed(meta.files) if wanted else []) or paths
    found = combined_sha256([scans[path].sha256 for path in read])
    where = f"{read[0]}{' and the others' if read[1:] else ''}"
    remedy = "Give the documents from which the shards were made, or fetch them again."
    if wanted and wanted.lower() != found:
        raise InputError(f"{where}: the SHA-256 is {found}, not {wanted}.\n{remedy}")
    if manifest.num_docs not in (None, docs := sum(scans[path].docs for path in read)):
        raise InputError(f"{where}: {docs:,} documents, not {manifest.num_docs:,}.\n{remedy}")
    held_out = listed(meta.val_files) if meta.val_files else read
    return Originals(documents(read), documents(held_out) if held_out else None)


def token_blocks(entry: ShardSetEntry, paths: Iterable[Path]) -> Iterator[Tokens]:
    """Yield the tokens of these shards, a block at a time."""
    for path in paths:
        yield from entry.format.open(path, entry.vocab_size).blocks(BLOCK_TOKENS)


def encoded_documents(entry: ShardSetEntry, paths: Iterable[Path]) -> Iterator[Encoded]:
    """Yield the whole documents of consecutive shards, each with its delimiter first."""
    delimiter, leads = entry.delimiter, entry.delimiters.start is not None
    if entry.delimiters.count(None) != 1 or entry.operations:
        documents = _recorded_documents(entry, paths)
        while group := list(islice(documents, _GROUP_DOCS)):
            yield Encoded.join(group, max(delimiter, 0), entry.vocab_size)
        return
    held: list[Tokens] = [] if leads else [np.array([delimiter], np.uint32)]
    for block in token_blocks(entry, paths):
        if len(marks := np.flatnonzero(block == delimiter)):
            yield from _whole([*held, block[: marks[-1]]], delimiter)
            held, block = [], block[marks[-1] :]
        held.append(block)
    if held and leads:
        yield from _whole(held, delimiter)


def _recorded_documents(entry: ShardSetEntry, paths: Iterable[Path]) -> Iterator[Any]:
    """Yield each document without delimiters, by the shards' indexes or else their origins."""
    start, end = entry.delimiters
    parts: list[Tokens] = []

    def joined() -> Tokens:
        ids = np.concatenate(parts)[start is not None :]
        return ids[:-1] if len(ids) and ids[-1] == end else ids

    for path in paths:
        shard = entry.format.open(path, entry.vocab_size)
        ids = shard.ids()
        for low, high in pairwise(shard.recorded_bounds().tolist()):
            if low >= 0 and parts:
                yield joined()
                parts.clear()
            parts.append(ids[max(low, 0) : high])
    if parts:
        yield joined()


def _whole(blocks: list[Tokens], delimiter: int) -> Iterator[Encoded]:
    ids = np.concatenate(blocks).astype(np.uint32)
    if len(starts := np.flatnonzero(ids == delimiter)):
        yield Encoded(ids, np.append(starts, len(ids)))


def decoded(entry: ShardSetEntry, paths: Iterable[Path], tokenizer: Tokenizer) -> Iterator[Batch]:
    return (decode(tokenizer, encoded) for encoded in encoded_documents(entry, paths))


def decode(tokenizer: Tokenizer, encoded: Encoded) -> Batch:
    """Decode documents, and for a SentencePiece model turn any remaining ▁ into a space.

    The library leaves a ▁ that fell back to bytes as it is, although it stands for a space.
    """
    batch = tokenizer.decode_batch(encoded)
    if not tokenizer.plain.confuses_meta_space:
        return batch
    return Batch.from_texts(text.replace(META_SPACE, " ") for text in batch.texts())
