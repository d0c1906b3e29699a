"""A bigram model of byte260 tokens: bigram.py SMOOTHING OUT SHARD..."""

import json
import sys
from pathlib import Path

import numpy as np

from tokenshard import read_shard

VOCABULARY = 260


def pair_counts(shards: list[str]) -> np.ndarray:
    counts = np.zeros((VOCABULARY, VOCABULARY))
    for ids in map(read_shard, shards):
        np.add.at(counts, (ids[:-1], ids[1:]), 1)
    return counts


def main(smoothing: str, out: str, *shards: str) -> None:
    train = pair_counts([path for path in shards if "_train_" in Path(path).name])
    val = pair_counts([path for path in shards if "_val_" in Path(path).name])
    model = train + float(smoothing)
    model /= model.sum(axis=1, keepdims=True)
    bits = -(val * np.log2(model)).sum() / val.sum()
    Path(out).write_text(json.dumps({"pairs": int(train.sum()), "bits_per_token": bits}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
