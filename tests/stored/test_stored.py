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
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.trainers import weights_by_tokens
from tokenshard.verification.checks import verify

ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("*.tar.xz"))
EARLIER_DEFAULTS = ("format1.tar.xz", "format2.tar.xz")
"""The archives to which `HELD_OUT_BY_HASH` and `FORMER_DEFAULTS` apply."""
SHARD = r"(train|val|test)_.*\.bin$"
STOP = r"data/\S+( \(and \d+ more\))?: an earlier release made this file, .*\n.*CHANGELOG\.md"
UNLISTED = r"manifest\.json|.*/blend\.(weighted\.)?json|tokenizers/\w+/(tokenizer|tiktoken)[\w.]+"
"""The files that only describe the others to a trainer or a library."""
HELD_OUT_BY_HASH = {"fineweb10B_fair", "mix", "curated", "shuffled", "weighted"}
"""The folders whose sources' leading documents were held out, which no setting gives again."""
FORMER_DEFAULTS = {
    "fineweb10B_sp330": {"recipe": "parameter-golf"},
    "fineweb10B_sp340_caseops": {"recipe": "parameter-golf"},
    "fineweb10B_superbpe300": {"superword_pattern": "authors"},
}
"""The folders whose tokenizer needs a setting, which the changelog names."""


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


def assert_verifies_and_opens(project, unstored=()):
    """`unstored` are the folders whose blend.json, with its absolute paths, was left out."""
    damaged = (each for each in verify(project.data, "a.jsonl") if each.status == "damaged")
    assert [(each.subject, each.check) for each in damaged] == [(n, "prefixes") for n in unstored]
    manifest = project.manifest()
    for entry in manifest["datasets"]:
        assert len(open_dataset(project.data / entry["path"])) == entry["stats"]["tokens_train"]
    for entry in manifest["blends"]:
        [phase] = entry["phases"]
        assert len(open_dataset(project.data / entry["path"] / phase["name"])) == phase["tokens"]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_stored_build_verifies_opens_and_keeps_every_byte(project, archive):
    megatron = ["datasets/fineweb10B_bpe300", "blends/weighted"]
    assert_verifies_and_opens(project, [] if archive in EARLIER_DEFAULTS else megatron)
    stamps, listed = project.stamps(), listed_files(project)
    del stamps["manifest.json"]
    for target, config in reversed(runs().items()):
        name = Path(target).name if archive in EARLIER_DEFAULTS else None
        if name in HELD_OUT_BY_HASH or name in FORMER_DEFAULTS:
            before = project.stamps()
            with pytest.raises(InputError, match=STOP):
                complete(target, **config)
            assert project.stamps() == before
        if name in FORMER_DEFAULTS:
            own = config["tokenizers"].setdefault(name.removeprefix("fineweb10B_"), {})
            own |= FORMER_DEFAULTS[name]
        if name not in HELD_OUT_BY_HASH:
            complete(target, **config)
            assert complete(target, **config) == []
    after = project.stamps()
    assert {name: after.get(name) for name in stamps} == stamps
    gained = [name for name in after.keys() - stamps.keys() if not re.fullmatch(UNLISTED, name)]
    shards = [name for name in stamps if name.startswith("datasets") and re.search(SHARD, name)]
    assert all(name.endswith(".origins.parquet") for name in gained)
    assert len(gained) == (len(shards) if archive == "format1.tar.xz" else 0)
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


@pytest.mark.parametrize(
    ("archive", "target", "phase", "other_bytes"),
    [
        ("format1.tar.xz", "datasets/fineweb10B_bpe300", "", {"shard_size": 3000}),
        ("format2.tar.xz", "blends/weighted", "one", {}),
    ],
)
def test_a_moved_megatron_folder_gets_its_blend_file_though_the_run_stops(
    project, target, phase, other_bytes
):
    folder = project.data / target
    (folder / phase / "blend.json").write_text('{"train": ["1.0", "/gone/train_000000"]}')
    assert re.search(STOP, project.fail(f"data/{target}", **runs()[target] | other_bytes))
    splits = json.loads((folder / phase / "blend.json").read_text())
    named = {Path(f"{stem}.idx").resolve() for stem in splits["train"][1::2] + splits["valid"]}
    assert named == set(folder.rglob("*.idx"))
    assert sum(map(float, splits["train"][::2])) == pytest.approx(1)


@pytest.mark.parametrize("archive", ["format2.tar.xz"])
def test_the_weights_that_a_manifest_lacks_follow_from_the_shards(project):
    listing = Listing.read(project.data)
    weighted = [entry for entry in listing.entries if entry.weights]
    assert len(weighted) == 2
    for entry in weighted:
        for phase, splits in weights_by_tokens(listing, entry).items():
            for split, found in splits.items():
                recorded = entry.weights[phase].get(split, [])
                assert found == [(pytest.approx(weight), stem) for weight, stem in recorded]
