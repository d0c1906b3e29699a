"""What any release stored must still open, whole, and keep every byte."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.steps import complete
from support.workflow import Project

from tokenshard import open_dataset
from tokenshard.engine import storage
from tokenshard.errors import InputError
from tokenshard.verification.checks import verify

ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("*.tar.xz"))
SHARD = r"(train|val|test)_.*\.bin$"
STOP = r"data/\S+( \(and \d+ more\))?: an earlier release made this file, .*\n.*CHANGELOG\.md"
CHANGED = {"datasets/fineweb10B_fair", "blends/mix", "blends/curated", "blends/shuffled"}
CHANGED |= {"blends/weighted"}
"""The targets whose validation is chosen by hash, where the releases took leading documents."""


@pytest.fixture
def project(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(archive), tmp_path)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def runs():
    stored = json.loads(Path("runs.json").read_text())
    return {target: config for targets, config in stored for target in targets}


def listed_files(project):
    manifest = project.manifest()
    entries = [*manifest["datasets"], *manifest["blends"], *manifest["tokenizers"]]
    return {entry["name"]: entry["files"] for entry in entries}


def without_blend_files(stamps):
    """Megatron's blend files hold this machine's paths, so no archive has them."""
    return {name: each for name, each in stamps.items() if not Path(name).match("blend.*json")}


def assert_verifies_and_opens(project, failing=frozenset()):
    found = verify(project.data, "a.jsonl")
    assert {each.check for each in found if each.status == "damaged"} == failing
    manifest = project.manifest()
    for entry in manifest["datasets"]:
        assert len(open_dataset(project.data / entry["path"])) == entry["stats"]["tokens_train"]
    for entry in manifest["blends"]:
        [phase] = entry["phases"]
        assert len(open_dataset(project.data / entry["path"] / phase["name"])) == phase["tokens"]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_stored_build_verifies_opens_and_keeps_every_byte(project, archive):
    assert_verifies_and_opens(project, failing={"prefixes"})  # The first run writes blend.json.
    stamps, listed = project.stamps(), listed_files(project)
    del stamps["manifest.json"]
    for target, config in sorted(runs().items(), key=lambda run: run[0] not in CHANGED):
        if target in CHANGED:
            before = without_blend_files(project.stamps())
            with pytest.raises(InputError, match=STOP):
                complete(target, **config)
            assert without_blend_files(project.stamps()) == before
        else:
            complete(target, **config)
            assert complete(target, **config) == []
    after = project.stamps()
    assert {name: after.get(name) for name in stamps} == stamps
    gained = without_blend_files(after).keys() - stamps.keys() - {"manifest.json"}
    if archive == "format1.tar.xz":  # It has no origins, and no folders for transformers.
        shards = [name for name in stamps if name.startswith("datasets") and re.search(SHARD, name)]
        described = {name for name in gained if name.endswith(".origins.parquet")}
        assert len(described) == len(shards)
        pattern = r"tokenizers/\w+/tokenizer(_config)?\.\w+"
        gained = {name for name in gained - described if not re.fullmatch(pattern, name)}
    assert not gained
    assert listed_files(project) == listed
    assert_verifies_and_opens(project)


@pytest.mark.parametrize("archive", ["format1.tar.xz"])
def test_a_run_discards_the_cache_of_an_earlier_release(project):
    private, target = project.data / ".build", "datasets/fineweb10B_ranks"
    old = {path: path.read_bytes() for path in private.glob("*/**/*") if path.is_file()}
    stamps = project.stamps()
    del stamps["manifest.json"]
    project.run(f"data/{target}", **runs()[target])
    assert len(old) > 50
    assert not [path for path in old if path.is_file() and path.read_bytes() == old[path]]
    assert json.loads((private / "run.json").read_text())["format"] == storage.VERSION
    assert project.stamps().items() >= stamps.items()
