"""The shuffled order in plain Python, with no NumPy: the twin of sources/groups.py."""

import hashlib
import json
from itertools import accumulate

from support.blends import BlendProject, decoded, texts, without
from tokenshard import open_dataset
from tokenshard.sources import groups

DATASET = "datasets/mine_byte260"
FILES = {f"{n:04d}.jsonl": texts(f"f{n}-", docs) for n, docs in enumerate([4, 90, 1, 150, 40])}
EVERYTHING = [text for documents in FILES.values() for text in documents]
VAL_DOCS = 7
"""All of the first file, and part of the second."""
VALIDATION = EVERYTHING[:VAL_DOCS]
GOLDEN = 0x9E3779B97F4A7C15


def _hashed(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def splitmix64(state):
    state %= 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def remote_batches(names):
    drawn = sorted(names, key=lambda name: _hashed(0, 0, name))
    return [sorted(drawn[at : at + 8]) for at in range(0, len(drawn), 8)]


def batches(names, shuffle, seed=0, epoch=0, remote=False):
    """The names of the files that are opened together, in turn."""

    def seeded(batch):
        return _hashed(seed, epoch, batch[0])

    if shuffle == "window" and remote:
        first, *others = remote_batches(names)
        return [first, *sorted(others, key=seeded)]
    if shuffle in ("window", "full"):
        return [list(names)]
    singles = [[name] for name in names]
    return sorted(singles, key=seeded) if shuffle == "file" else singles


def _windows(files, salt):
    blocks = []
    for name, documents in files.items():
        starts = [0, *accumulate(len(text.encode()) + 1 for text in documents)]
        for low in range(0, starts[-1], groups.BLOCK_BYTES):
            high = min(low + groups.BLOCK_BYTES, starts[-1])
            blocks.append(
                (high - low, [(name, n) for n, at in enumerate(starts) if low <= at < high])
            )
    windows, filled = [], groups.WINDOW_BYTES
    for number in sorted(range(len(blocks)), key=lambda number: (salt + number * GOLDEN) % 2**64):
        if filled >= groups.WINDOW_BYTES:
            windows.append([])
            filled = 0
        windows[-1] += blocks[number][1]
        filled += blocks[number][0]
    return [(sorted(window), int(_hashed(salt, n), 16)) for n, window in enumerate(windows)]


def grouped(files, shuffle, seed=0, epoch=0, remote=False):
    """Yield each group as its documents' (file, number), and its salt."""
    for names in batches(files, shuffle, seed, epoch, remote):
        salt = None if shuffle == "none" else int(_hashed(seed, epoch, names), 16)
        size = sum(len(text.encode()) + 1 for name in names for text in files[name])
        if shuffle == "window" and size > groups.WINDOW_BYTES:
            yield from _windows({name: files[name] for name in names}, salt)
        else:
            yield [(name, n) for name in names for n in range(len(files[name]))], salt


def permuted(documents, salt):
    if salt is None:
        return documents
    numbers = sorted(range(len(documents)), key=lambda n: splitmix64(salt + n * GOLDEN))
    return [documents[number] for number in numbers]


def expected_order(files, held, shuffle, seed=0, epoch=0, remote=False):
    """`files` has each file's documents by its name. The texts in `held` are left out."""
    order = []
    for places, salt in grouped(files, shuffle, seed, epoch, remote):
        order += permuted(without([files[name][n] for name, n in places], held), salt)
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

    def runs(self):
        return sorted(self.data.glob(".build/spool/**/*.run"))
