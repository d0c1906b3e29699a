"""A damaged shard is read as it stands, or refused with a message."""

import gzip
import os
import random
from collections import Counter

import numpy as np
import pytest
from support.shards import write_shard

from tokenshard import read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, open_shard

CASES = int(os.environ.get("FUZZ_CASES", "400"))
DOCUMENTS = [[5, 6, 7, 8, 9, 10], [], list(range(20, 31))]
BYTES = [0, 1, 4, 7, 8, 127, 128, 255, *b"\n,-|24"]


def damaged(whole, rng):
    data = bytearray(whole[: rng.choice([len(whole), len(whole), rng.randrange(1, len(whole))])])
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(rng.choice([len(data), min(len(data), 40)]))] = rng.choice(BYTES)
    return bytes(data)


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_shards(tmp_path, name):
    paths = write_shard(tmp_path / "train" / "shard", name, DOCUMENTS)
    header, rng, outcomes = open_shard(paths[0]).header_bytes, random.Random(0), Counter()
    for _ in range(CASES):
        path = rng.choice(paths)
        whole = path.read_bytes()
        if path.suffix == ".gz" and rng.random() < 0.7:  # Get past the checksum, to the rows.
            data = gzip.compress(damaged(gzip.decompress(whole), rng))
        else:
            data = damaged(whole, rng)
        path.write_bytes(data)
        only_ids_differ = path == paths[0] and len(data) == len(whole)
        only_ids_differ &= data[: min(header, 12)] == whole[: min(header, 12)]
        try:
            ids, bounds = read_shard(paths[0]), open_shard(paths[0]).bounds()
        except InputError as error:
            assert not only_ids_differ
            assert str(tmp_path) in str(error)
            outcomes["refused"] += 1
        else:
            assert ids.tobytes() == paths[0].read_bytes()[header:]
            assert len(ids) == 20 or path.suffix == ".gz"  # OLMo's only count is in those rows.
            assert bounds is None or (bounds[-1] == len(ids) and (np.diff(bounds) >= 0).all())
            outcomes["read"] += 1
        path.write_bytes(whole)
    assert min(outcomes["read"], outcomes["refused"]) > CASES // 10


def test_damaged_origins(tmp_path):
    shard = open_shard(write_shard(tmp_path / "shard", "llmc", DOCUMENTS)[0])
    whole, rng, outcomes = shard.origins_path.read_bytes(), random.Random(0), Counter()
    right = shard.origin(9)
    for _ in range(CASES):
        shard.origins_path.write_bytes(damaged(whole, rng))
        try:
            assert shard.origin(9) == right
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > CASES // 50
