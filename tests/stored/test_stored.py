"""What any release stored must still open, whole, and count as built."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.exports import tokenshard
from support.steps import complete
from support.workflow import Project

SHARD = r"(train|val|test)_.*\.bin$"
COSTLY = ("count_words", "train_tokenizer", "encode", "encode_sources")


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda p: p.name
)
def test_a_stored_build_verifies_and_needs_no_rebuilding(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)

    def state():
        steps = project.data / ".build/steps"
        kept = {
            n: s
            for n, s in project.stamps().items()
            if not n.endswith(("manifest.json", "blend.json", "blend.weighted.json"))
        }
        return kept, {path for rule in COSTLY for path in (steps / rule).rglob("*.json")}

    before, listed = state(), project.manifest()
    for targets, config in json.loads(Path("runs.json").read_text()):
        for target in targets:
            complete(target, **config)
    after = state()
    gained = after[0].keys() - before[0].keys()
    if archive.name == "format1.tar.xz":
        described = {name for name in gained if name.endswith(".origins.parquet")}
        assert len(described) == len([name for name in before[0] if re.search(SHARD, name)])
        gained -= described
        assert gained, "the folders for transformers"
    else:
        assert not gained
    assert all(re.fullmatch(r"tokenizers/\w+/tokenizer(_config)?\.\w+", name) for name in gained)
    assert ({name: after[0][name] for name in before[0]}, after[1]) == before
    outcome = tokenshard(tmp_path, "verify", "data", "--docs", "a.jsonl")
    assert outcome.code == 0, outcome.output
    for section in ("datasets", "blends", "tokenizers"):
        files = [
            [entry["files"] for entry in each[section]] for each in (listed, project.manifest())
        ]
        assert files[0] == files[1]
