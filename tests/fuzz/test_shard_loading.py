"""A damaged shard is read as it stands, or refused with a message."""

import os
import random
from contextlib import suppress

import numpy as np
import pytest

from tokenshard import read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, Piece, Vocabulary

CASES = int(os.environ.get("FUZZ_CASES", "1000"))


@pytest.mark.parametrize(
    ("name", "read", "header"),
    [("llmc", read_shard, 1024), ("megatron", read_shard, 0)],
)
def test_damaged_shards(tmp_path, name, read, header):
    paths = [tmp_path / f"shard{suffix}" for suffix in FORMATS[name].suffixes]
    piece = Piece(np.arange(20, dtype=np.uint16), np.array([0, 7, 8]))
    FORMATS[name].write(paths, [piece], Vocabulary(100, 1, 2))
    whole, rng = paths[-1].read_bytes(), random.Random(0)
    for _ in range(CASES):
        data = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(min(len(data), 100))] = rng.choice([0, 1, 4, 7, 8, 127, 128, 255])
        paths[-1].write_bytes(data)
        with suppress(InputError):
            assert read(paths[0]).nbytes == paths[0].stat().st_size - header
