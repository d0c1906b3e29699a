"""Small blends, whose documents can be told apart in the shards, and a quick way to build them."""

import json
import random
from contextlib import chdir
from functools import cache

from support.documents import jsonl, write
from support.steps import complete
from support.workflow import Project
from tokenshard.config.loading import load_settings
from tokenshard.curation import reference
from tokenshard.engine.steps import Build
from tokenshard.steps.samples import DrawSample

WORDS = "the of and a to in is you that it he was for on are as with his they at be this".split()  # noqa: SIM905


def texts(label, count, most_words=12):
    """Each starts with `label` and its number, so that no two are the same."""
    rng = random.Random(label)
    return [
        f"{label}{i} " + " ".join(rng.choices(WORDS, k=rng.randrange(most_words)))
        for i in range(count)
    ]


@cache
def text_hash(text):
    return reference.digest(text)[0]


def lowest(documents, count=3):
    """The texts that `val_docs: count` holds out, in the order of the documents."""
    distinct = list(dict.fromkeys(filter(None, documents)))
    chosen = set(sorted(distinct, key=text_hash)[:count])
    return [text for text in distinct if text in chosen]


def by_default(documents):
    """The texts that are held out if no setting says which."""
    distinct = set(filter(None, documents))
    count = sum(text_hash(text) <= 2**64 // 100 for text in distinct)
    return lowest(documents, count or int(len(distinct) > 1))


def without(documents, held):
    held = set(held)
    return [text for text in documents if text not in held]


def decoded(tokens):
    """The documents in a stream of byte260 tokens."""
    stream = bytes(0 if token == 1 else token - 4 for token in tokens)
    assert stream[:1] in b"\0"
    return stream.decode().split("\0")[1:]


class BlendProject(Project):
    """Has one blend, `mix`, with the phases p1, p2, ..."""

    TARGET = "data/blends/mix"

    def __init__(self, folder, **config):
        self.blend = {"tokenizer": "byte260", "val_docs": 3, "phases": []}
        super().__init__(folder, blends={"mix": self.blend}, **{"shard_size": 1000} | config)

    def source(self, name, *files):
        for number, documents in enumerate(files):
            write(self.folder / name / f"{number:04d}.jsonl", jsonl(documents))

    def blend_file(self, name, content):
        """`content` is the file's, or weights by the source's name."""
        if not content.keys() & {"datasets", "train", "valid"}:
            entries = [
                {"name": key, "path": key, "weight": value} for key, value in content.items()
            ]
            content = {"datasets": entries}
        (self.folder / name).write_text(json.dumps(content))
        return name

    def phases(self, *phases):
        """Each is a blend file's content, and a budget."""
        self.blend["phases"] = [
            {"name": f"p{n}", "blend": self.blend_file(f"p{n}.json", content), "tokens": tokens}
            for n, (content, tokens) in enumerate(phases, start=1)
        ]

    def new_build(self, **config):
        return Build(load_settings((), self.config | config))

    def make(self, target="blends/mix", **config):
        """Run the jobs in this process, which spares Snakemake's start-up. Returns their rules."""
        with chdir(self.folder):
            return complete(target, **self.config | config)

    def sample(self, variant, **config):
        """Draw a tokenizer's sample, and return its texts."""
        self.make(lambda build: [build.get(DrawSample, variant)], **config)
        with chdir(self.folder):
            return list(self.new_build(**config).get(DrawSample, variant).text.documents().texts())

    def documents(self, prefix):
        return decoded(self.tokens(f"blends/mix/{prefix}_*.bin"))

    def entry(self):
        return self.manifest()["blends"][0]

    def spooled(self):
        """It changes if anything is encoded."""
        paths = self.data.glob(".build/spool/**/*.tokens")
        return {path.name: path.stat().st_mtime_ns for path in paths}
