"""A small model with markers for chats and for fill in the middle, and datasets made with it."""

import json
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

from typer.testing import CliRunner

from support.bytelevel import add_token, write_tokenizer
from support.documents import write
from support.steps import complete
from tokenshard import load_tokenizer, read_shard
from tokenshard.cli import app
from tokenshard.manifest.listing import Listing
from tokenshard.verification import texts
from tokenshard.verification.checks import verify

MARKERS = ["<|im_start|>", "<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def write_model(folder, **config):
    def edit(document):
        for name in MARKERS:
            add_token(document, name, special=True)

    folder.mkdir(parents=True, exist_ok=True)
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return write_tokenizer(folder / "tokenizer.json", edit=edit)


def write_rows(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def encode(docs, model, *assignments):
    """Return the ids that `tokenshard encode` writes."""
    out, sets = docs.with_name("out.bin"), (word for a in assignments for word in ("--set", a))
    arguments = ["encode", str(docs), str(out), "--tokenizer", str(model), *sets]
    result = CliRunner().invoke(app, arguments)
    if result.exception:
        raise result.exception
    return read_shard(out).tolist()


class Dataset:
    """The dataset of `docs.jsonl`, with the model in the folder `model`."""

    def __init__(self, folder, rows, **config):
        self.folder, self.root, self.docs = folder, folder / "data", folder / "docs.jsonl"
        self.model = write_model(folder / "model")
        self.tokenizer = load_tokenizer(self.model)
        write_rows(self.docs, rows)
        own = {"docs": "docs.jsonl", "corpus": "c", "num_val_docs": 5, "shard_size": 500}
        self.config = own | {"variants": ["m"], "tokenizers": {"m": {"model": "model"}}} | config

    def make(self, target="datasets/c_m", threads=2, **config):
        with chdir(self.folder):
            return complete(target, threads, **self.config | config)

    @property
    def entry(self):
        return Listing.read(self.root).entries[0]

    def documents(self):
        """Return each document's ids without delimiters, validation first."""
        listing, entry = Listing.read(self.root), self.entry
        return [
            encoded.ids[start + 1 : stop].tolist()
            for stream in entry.streams
            for encoded in texts.encoded_documents(entry, listing.shards(entry, stream))
            for start, stop in pairwise(encoded.offsets.tolist())
        ]

    def findings(self):
        """Return the status of each of `verify`'s checks, none of which may find a fault."""
        found = verify(self.root, str(self.docs))
        assert not [each for each in found if each.status in ("damaged", "warning")]
        return {each.check: each.status for each in found}

    def stamps(self, pattern):
        return {path: path.stat().st_mtime_ns for path in Path(self.root).glob(pattern)}
