"""The shuffled order in plain Python, with no NumPy: the twin of `shuffle: file` and `full`."""

import hashlib
import json

from support.blends import BlendProject, decoded, texts
from tokenshard import open_dataset

DATASET = "datasets/mine_byte260"
FILES = {f"{n:04d}.jsonl": texts(f"f{n}-", docs) for n, docs in enumerate([4, 90, 1, 150, 40])}
EVERYTHING = [text for documents in FILES.values() for text in documents]
VAL_DOCS = 7
"""All of the first file, and part of the second."""


def _hashed(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def splitmix64(state):
    state %= 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def expected_order(files, held, shuffle, seed=0, epoch=0):
    """`files` has each file's documents by its name. The first `held` of all are left out."""
    left = {}
    for name, documents in files.items():
        left[name], held = documents[held:], max(held - len(documents), 0)
    in_turn = sorted(left, key=lambda name: _hashed(seed, epoch, name))
    order = []
    for names in [list(left)] if shuffle == "full" else [[name] for name in in_turn]:
        salt = int(_hashed(seed, epoch, names), 16)
        pool = enumerate(text for name in names for text in left[name])
        keyed = sorted((splitmix64(salt + n * 0x9E3779B97F4A7C15), text) for n, text in pool)
        order += [text for _, text in keyed]
    return order


def spelled(project, folder, split="train"):
    """Return each document's source and text, once its origin is seen to name that very text."""
    tokens, at, found = open_dataset(project.data / folder, split), 0, []
    while at < len(tokens):
        origin = tokens.origin(at)
        text = bytes(id - 4 for id in tokens[at : origin.stop].tolist() if id >= 4).decode()
        path = project.folder / origin.source.replace("mine", "web") / origin.file
        assert json.loads(path.read_text().split("\n")[origin.line - 1])["text"].startswith(text)
        found.append((origin.source, text))
        at = origin.stop
    return found


class ShuffleProject(BlendProject):
    """The folder `web` is both its corpus and a source for its blend."""

    def __init__(self, folder, files=FILES, **config):
        corpus = {"docs": "web", "corpus": "mine", "prefix": "mine", "num_val_docs": VAL_DOCS}
        super().__init__(folder, **corpus | {"shard_size": 2000} | config)
        self.phases(({"web": 1}, 1000))
        self.source("web", *files.values())

    def split(self, name):
        return decoded(self.tokens(f"{DATASET}/mine_{name}_*.bin"))

    def decks(self):
        return sorted(self.data.glob(".build/spool/**/*.deck"))
