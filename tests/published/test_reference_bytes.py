"""Our shards against the hashes of what parameter-golf's two exporters wrote on the same text."""

import json
from pathlib import Path

import pytest
from support import pinned_text
from support.exports import put
from support.hub import sha256
from support.rebuilding import rebuild

REFERENCE = json.loads(Path(__file__).with_name("reference_hashes.json").read_text())
KEYS = {
    "--num-val-docs": "num_val_docs",
    "--chunk-tokens": "shard_size",
    "--max-train-shards": "max_train_shards",
}


@pytest.mark.parametrize("exporter", REFERENCE)
def test_every_shard_sidecar_and_vocabulary_is_the_exporters(hub, project, exporter):
    expected = REFERENCE[exporter]
    put(hub, {"docs_selected.jsonl": pinned_text.jsonl()})
    words = expected["flags"].split()
    flags = {KEYS[flag]: int(value) for flag, value in zip(words[::2], words[1::2], strict=True)}
    rebuild(expected["specs"], **flags)
    found = {name: sha256(content) for name, content in project.contents().items()}
    compared = {name for name in found if name.endswith(".bin")} | expected["sha256"].keys()
    assert {name: found.get(name) for name in compared} == expected["sha256"]
