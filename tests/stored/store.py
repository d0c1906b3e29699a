"""Store a tiny build of today's formats: python tests/stored/store.py tests/stored/NAME.tar.xz

Run it when a format's version is raised. The archives that are already here never change.
"""

import base64
import json
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.documents import jsonl, write
from support.training import prose
from support.workflow import Project

PHASE = {"name": "one", "blend": "mix.json", "tokens": 3000}
BLEND = {"tokenizer": "byte260", "val_docs": 2, "phases": [PHASE]}
CONFIG = {
    "docs": "a.jsonl",
    "num_val_docs": 3,
    "shard_size": 4000,
    "tokenizers": {
        "sp330": {"trainer_overrides": {"normalization_rule_name": "identity"}},
        "sp340_caseops": {"trainer_overrides": {"normalization_rule_name": "identity"}},
        "ranks": {"model": "ranks.tiktoken", "pattern": "gpt2"},
        "fair": {"kind": "bpe", "vocab_size": 300, "train_on": "mix.json", "parity": {}},
    },
    "blends": {
        "mix": BLEND,
        "curated": BLEND | {"dedup": "near", "decontaminate": ["items.jsonl"], "format": "olmo"},
        "shuffled": BLEND | {"where": "length(text) > 200", "shuffle": "full"},
        "long": BLEND | {"parse_special": True, "phases": [PHASE | {"blend": "long.json"}]},
        "weighted": BLEND | {"format": "megatron"},
    },
}
RUNS = [  # Targets, and the settings that differ.
    (["datasets/fineweb10B_sp330"], {"val_bytes": True}),
    (["datasets/fineweb10B_bpe300"], {"format": "megatron"}),
    ([f"datasets/fineweb10B_{name}" for name in ("superbpe300", "boundless300", "ranks")], {}),
    (["datasets/fineweb10B_sp340_caseops"], {}),
    (["datasets/fineweb10B_fair"], {"format": "datatrove", "shuffle": "file"}),
    ([f"blends/{name}" for name in CONFIG["blends"]], {}),
]


def stored(member):
    """Megatron's blend files hold this machine's paths, and are written again after any move."""
    path = Path(member.name)
    if {"logs", "locks", ".snakemake", "test.yaml"} & {*path.parts} or path.match("blend.*json"):
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder, **CONFIG)
        sources = [{"name": name, "path": f"{name}.jsonl"} for name in "ab"]
        tokens = [*(bytes([byte]) for byte in range(256)), b"ll", b"aa"]
        ranks = b"".join(b"%s %d\n" % (base64.b64encode(t), n) for n, t in enumerate(tokens))
        for name, content in {
            "a.jsonl": jsonl(prose(1, docs=30)),
            "b.jsonl": jsonl(prose(2, docs=30) + prose(2, docs=30)[10:15]),
            "items.jsonl": jsonl(prose(2, docs=30)[5:8]),
            "mix.json": json.dumps({"datasets": sources}).encode(),
            "long.json": json.dumps({"datasets": [sources[1] | {"min_tokens": 200}]}).encode(),
            "ranks.tiktoken": ranks,
            "runs.json": json.dumps([(targets, CONFIG | own) for targets, own in RUNS]).encode(),
        }.items():
            write(project.folder / name, content)
        for targets, own in RUNS:
            project.run(*(f"data/{target}" for target in targets), **own)
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(folder, ".", filter=stored)


if __name__ == "__main__":
    main(sys.argv[1])
