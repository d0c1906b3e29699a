"""Small exports in parameter-golf's layout, and the commands that take them."""

import json
import struct
import sys

import numpy as np

from support.workflow import execute

REPO = "willdepueoai/parameter-golf"
FOLDER = "datasets/fineweb10B_sp1024"
MODEL, VOCAB = "tokenizers/fineweb_1024_bpe.model", "tokenizers/fineweb_1024_bpe.vocab"
SHARD_TOKENS, DOC_TOKENS = 3000, 100


def shard_name(split, number):
    return f"{FOLDER}/fineweb_{split}_{number:06d}.bin"


def shard(seed):
    tokens = np.random.default_rng(seed).integers(4, 1024, SHARD_TOKENS).astype("<u2")
    tokens[::DOC_TOKENS] = 1
    return struct.pack("<3i", 20240520, 1, len(tokens)).ljust(1024, b"\0") + tokens.tobytes()


def manifest(train=3):
    """As the published one is: with no hashes."""
    shards = {"total": train + 1, "val": 1, "train": train}
    each = {"docs": SHARD_TOKENS // DOC_TOKENS, "files": 1, "tokens": SHARD_TOKENS}
    tokenizer = {"name": "sp_bpe_1024", "vocab_size": 1024, "bos_id": 1}
    dataset = tokenizer | {
        "name": "fineweb10B_sp1024",
        "tokenizer_name": "sp_bpe_1024",
        "path": FOLDER,
        "train_glob": f"{FOLDER}/fineweb_train_*.bin",
        "val_glob": f"{FOLDER}/fineweb_val_*.bin",
        "stats": {
            f"{unit}_{split}": each[unit] * n for unit in each for split, n in shards.items()
        },
    }
    return {
        "version": "10B",
        "shard_size": SHARD_TOKENS,
        "docs_meta": {"docs_sha256": None},
        "tokenizers": [tokenizer | {"model_path": MODEL, "vocab_path": VOCAB}],
        "datasets": [dataset],
    }


def export(train=3, seed=0):
    """Each file's content, by its name in a data folder."""
    return {
        "manifest.json": json.dumps(manifest(train)).encode(),
        MODEL: b"a model",
        VOCAB: b"a vocabulary",
        shard_name("val", 0): shard([seed, 999]),
        **{shard_name("train", number): shard([seed, number]) for number in range(train)},
    }


def put(hub, files, repo=REPO, root="datasets", **options):
    return hub.commit(repo, {f"{root}/{name}": files[name] for name in files}, **options)


def tokenshard(folder, *arguments):
    return execute([sys.executable, "-m", "tokenshard", *map(str, arguments)], folder)
