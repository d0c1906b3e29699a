"""A config gives the files that it gave in the first release, for every format and trainer.

released_bytes.json has the hashes of what that release wrote. They never change.
"""

import gzip
import hashlib
import json
from pathlib import Path

import pytest
from support import pinned_text
from support.documents import jsonl, write
from support.steps import complete

TRAINED = ("sp500", "bpe400", "superbpe400", "boundless400")
BLEND = {
    "tokenizer": "byte260",
    "val_docs": 4,
    "phases": [
        {"name": "one", "blend": "one.json", "tokens": 30_000},
        {"name": "two", "blend": "two.json", "tokens": 9_001},
    ],
}
BASE = {"docs": "in", "shard_size": 7000, "blends": {"mix": BLEND}}
CASES = {
    **{name: (f"datasets/fineweb10B_{name}", {"train_shards": 2}) for name in TRAINED},
    **{
        f"{name}-{format_}": (target, config | {"format": format_, "val_bytes": True})
        for format_ in ("llmc", "megatron")
        for name, target, config in [
            ("whole", "datasets/fineweb10B_byte260", {"num_val_docs": 40, "range_size": "8K"}),
            ("capped", "datasets/fineweb10B_byte260", {"max_train_tokens": 40_001}),
            ("blend", "blends/mix", {}),
        ]
    },
    "short-sample": (
        "datasets/fineweb10B_bpe400",
        {"train_shards": 1, "tokenizers": {"bpe400": {"train_bytes": 9000}}},
    ),
    "train-on": (
        "blends/mix",
        {
            "blends": {"mix": BLEND | {"tokenizer": "bpe400", "seed": 5}},
            "tokenizers": {"bpe400": {"train_on": "one.json", "train_bytes": 30_000}},
        },
    ),
}


def write_inputs(folder):
    texts = pinned_text.documents()
    write(folder / "in/a.jsonl", jsonl(texts[:30]))
    write(folder / "in/b.jsonl.gz", gzip.compress(jsonl(texts[30:150]), mtime=0))
    write(folder / "in/c.jsonl", jsonl(texts[150:]))
    for name, weights in {"one": (3, 1), "two": (1, 2)}.items():
        paths = zip(("in/[ab]*", "in/c.jsonl"), weights, strict=True)
        entries = [{"name": f"s{n}", "path": p, "weight": w} for n, (p, w) in enumerate(paths)]
        (folder / f"{name}.json").write_text(json.dumps({"datasets": entries}))


def hashes(data, names):
    return {name: hashlib.sha256((data / name).read_bytes()).hexdigest()[:16] for name in names}


@pytest.mark.parametrize("case", CASES)
def test_a_config_gives_the_released_bytes(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    target, config = CASES[case]
    complete(target, **BASE | config)
    released = json.loads(Path(__file__).with_name("released_bytes.json").read_text())[case]
    assert hashes(tmp_path / "data", released) == released
    shards = {path.relative_to("data").as_posix() for path in Path("data").glob("[db]*/**/*.bin")}
    assert shards == {name for name in released if name.endswith(".bin")}
