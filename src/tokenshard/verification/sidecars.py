"""The checks on a dataset's byte sidecars, which parameter-golf's manifests give no hash."""

from pathlib import Path

import numpy as np

from tokenshard.audit.source_bytes import SourceBytes
from tokenshard.audit.surface_bytes import SurfaceBytes
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.formats import read_shard
from tokenshard.formats.base import REBUILD
from tokenshard.parallel import available_cores
from tokenshard.tokenizers import Tokenizer


def check_sidecars(
    sidecars: list[Path],
    shards: list[Path],
    delimiter: int,
    tokenizer: Tokenizer | None,
    documents: Documents | None,
) -> str:
    """Raise if a sidecar does not fit its validation shard, and else say what was checked.

    `documents` are the validation documents, from which the counts are then made again.
    """
    for sidecar, shard in zip(sidecars, shards, strict=True):
        counts, ids = read_shard(sidecar), read_shard(shard)
        if len(counts) != len(ids):
            raise InputError(
                f"{sidecar}: it has {len(counts):,} counts for {len(ids):,} tokens.\n{REBUILD}"
            )
        if counts[ids == delimiter].any():
            raise InputError(f"{sidecar}: it gives bytes to a delimiter.\n{REBUILD}")
    if tokenizer and documents and _recount(sidecars, shards, tokenizer, documents):
        return "Every token's count of bytes matches the documents."
    return "There is a count of bytes for each validation token."


def _recount(
    sidecars: list[Path], shards: list[Path], tokenizer: Tokenizer, documents: Documents
) -> bool:
    """Compare the sidecars with counts made from the documents, and raise if they differ.

    Return False if no comparison is possible because the documents encode to other ids.
    """
    by_surface = tokenizer.kind.startswith("sentencepiece")
    measure = SurfaceBytes(tokenizer) if by_surface else SourceBytes(tokenizer)
    ids, counts = (np.concatenate(list(map(read_shard, paths))) for paths in (shards, sidecars))
    ends, at = np.cumsum([len(read_shard(path)) for path in sidecars]), 0
    for encoded, expected in documents.map(
        lambda batch: (each := tokenizer.encode_batch(batch), measure.of(batch, each)),
        available_cores(),
    ):
        stretch = slice(at, at + len(expected))
        if not np.array_equal(ids[stretch], encoded.ids):
            return False
        if len(wrong := np.flatnonzero(counts[stretch] != expected)):
            sidecar = sidecars[int(ends.searchsorted(at + wrong[0], "right"))]
            raise InputError(f"{sidecar}: its counts are not those of the documents.\n{REBUILD}")
        at = stretch.stop
    return True
