"""Shards of any format, written straight from lists of ids."""

from contextlib import ExitStack

import numpy as np

from tokenshard.formats import FORMATS, Piece, VocabularyFacts
from tokenshard.formats import origins as origins_file
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype

BOS, EOS = 1, 2


def origins_of(starts, names=(("web", "a.jsonl"),), first_line=1):
    """The documents come from each of `names` in turn."""
    numbers = np.arange(len(starts))
    return Origins(np.array(starts), names, numbers % len(names), numbers + first_line)


def write_pieces(name, paths, pieces, vocabulary, origins=None):
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        FORMATS[name].write(files, pieces, sum(len(p.ids) for p in pieces), vocabulary, origins)


def write_shard(stem, name, documents, vocab_size=260, **described):
    """Write a shard and its origins. Returns the shard's files."""
    format_ = FORMATS[name]
    ids = np.array([id for each in documents for id in (BOS, *each)], id_dtype(vocab_size))
    starts = np.cumsum([0, *(len(each) + 1 for each in documents[:-1])])
    origins, paths = origins_of(starts, **described), format_.files(stem)
    for path in (paths[0], format_.origins_path(stem)):
        path.parent.mkdir(parents=True, exist_ok=True)
    vocabulary = VocabularyFacts(vocab_size, BOS, EOS, "org/m")
    write_pieces(name, paths, [Piece(ids, starts)], vocabulary, origins)
    origins_file.write(format_.origins_path(stem), [origins], len(ids))
    return paths
