"""Where no default has changed, a config gives the files that it gave in earlier releases.

So it is for documents with a sidecar, and for text without copies under a stated validation and
order. released_bytes.json has the hashes of what those releases wrote. They never change.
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
    "parse_special": False,
    "phases": [
        {"name": "one", "blend": "one.json", "tokens": 30_000},
        {"name": "two", "blend": "two.json", "tokens": 9_001},
    ],
}
AUTHORS = {"superbpe400": {"superword_pattern": "authors"}}
BASE = {"docs": "export.jsonl", "tokenizers": AUTHORS, "shard_size": 7000, "blends": {"mix": BLEND}}
BYTES = "datasets/fineweb10B_byte260"
SHUFFLED = {"docs": "in", "num_val_docs": 4, "max_train_tokens": 60_001, "range_size": "8K"}
CASES = {
    **{name: (f"datasets/fineweb10B_{name}", {"train_shards": 2}) for name in TRAINED},
    **{
        f"{name}-{format_}": (target, config | {"format": format_, "val_bytes": True})
        for format_ in ("llmc", "megatron")
        for name, target, config in [
            ("whole", BYTES, {"num_val_docs": 40, "range_size": "8K"}),
            ("capped", BYTES, {"max_train_tokens": 40_001}),
            *((f"blend-{o}", "blends/mix", {"shuffle": o}) for o in ("none", "file", "full")),
            *((f"files-{o}", BYTES, SHUFFLED | {"shuffle": o}) for o in ("none", "file", "full")),
        ]
    },
    "short-sample": (
        "datasets/fineweb10B_bpe400",
        {"train_shards": 1, "tokenizers": {"bpe400": {"train_bytes": 9000}}},
    ),
}


def write_inputs(folder):
    texts = pinned_text.documents()
    write(folder / "export.jsonl", jsonl(texts))
    write(folder / "export.source_manifest.json", b"{}")
    texts = list(dict.fromkeys(texts))
    write(folder / "in/a.jsonl", jsonl(texts[:30]))
    write(folder / "in/b.jsonl.gz", gzip.compress(jsonl(texts[30:150]), mtime=0))
    write(folder / "in/c.jsonl", jsonl(texts[150:]))
    write(folder / "valid.jsonl", jsonl([f"{text} Held out." for text in texts[:30]]))
    for name, weights in {"one": (3, 1), "two": (1, 2)}.items():
        paths = zip(("in/[ab]*", "in/c.jsonl"), weights, strict=True)
        entries = [{"name": f"s{n}", "path": p, "weight": w} for n, (p, w) in enumerate(paths)]
        lists = {"train": entries, "valid": [{"name": "v", "path": "valid.jsonl"}]}
        (folder / f"{name}.json").write_text(json.dumps(lists))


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
