"""Blends and every format go to the Hub and come back, whole or as a prefix."""

import json
from itertools import pairwise

import pytest
from support.blends import BlendProject, texts
from support.exports import tokenshard
from support.hub import sha256
from support.training import prose

from tokenshard import open_dataset
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS
from tokenshard.published import publishing
from tokenshard.verification.checks import verify

DATASET, BLEND = "datasets/fineweb10B_byte260", "blends/mix"


@pytest.fixture(autouse=True)
def token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)


def published(folder, name, **config):
    project = BlendProject(folder / "author", format=name, docs="web", num_val_docs=5, **config)
    project.source("web", texts("web", 150))
    project.source("code", texts("code", 100))
    project.phases(({"web": 2, "code": 1}, 3500), ({"code": 1}, 1500))
    return publish(project)


def publish(project, **config):
    project.make(DATASET, **config)
    project.make(**config)
    publishing.publish(project.data, "me/mine", "datasets", public=False, with_docs=False)
    return project


def reader(folder):
    project = BlendProject(folder / "reader", shards_from="published", repo_id="me/mine")
    project.config = {key: project.config[key] for key in ("shards_from", "repo_id")}
    return project


def is_sound(project):
    return {finding.status for finding in verify(project.data)} <= {"ok", "skipped"}


@pytest.mark.parametrize("name", FORMATS)
def test_a_prefix_comes_back_and_then_the_rest(tmp_path, hub, name):
    author, project = published(tmp_path, name), reader(tmp_path)
    files = hub.repo("me/mine").files()
    assert b"tokenshard download --blend mix" in files["README.md"]
    assert not any(str(tmp_path).encode() in content for content in files.values())

    for target in (DATASET, BLEND):
        project.make(target, train_shards=2)
        part, whole = (open_dataset(each.data / target) for each in (project, author))
        assert 0 < len(part) < len(whole) * 0.6
        assert part.origin(0) == whole.origin(0)
        if FORMATS[name].mixes_sources or target == DATASET:
            assert list(part) == whole[: len(part)].tolist()
        else:
            weighted = json.loads((project.data / BLEND / "p1/blend.json").read_text())["train"]
            assert list(map(float, weighted[::2])) == pytest.approx([2 / 3, 1 / 3])
        assert project.make(target, train_shards=2) == []
    assert is_sound(project)
    project.make("report.html")
    with pytest.raises(InputError, match="Download them all first"):
        publishing.publish(project.data, "me/mine", "datasets", public=False, with_docs=False)

    project.make(DATASET, train_shards="all")
    project.make(BLEND)
    built, fetched = author.contents(), project.contents()
    del built["manifest.json"], fetched["manifest.json"], fetched["report.html"]
    assert {n: c.replace(b"/reader/", b"/author/") for n, c in fetched.items()} == built
    assert list(open_dataset(project.data / BLEND)) == list(open_dataset(author.data / BLEND))
    assert is_sound(project)


def test_the_command_fetches_a_blend_that_the_config_also_describes(tmp_path, hub):
    author, project = published(tmp_path, "megatron"), reader(tmp_path)
    (project.folder / "config").mkdir()
    config = {"repo_id": "not/mine", "blends": author.config["blends"]}
    (project.folder / "config/config.yaml").write_text(json.dumps(config))
    outcome = tokenshard(project.folder, "download", "--blend=mix", "--repo-id=me/mine", "1")
    assert outcome.code == 0, outcome.output
    [phase] = project.entry()["phases"]
    assert phase["shards"] == 2  # One of each source, or the mixture would be another.
    assert sum(each["tokens"] for each in phase["sources"]) == phase["tokens"] < 3500
    assert not (project.data / BLEND / "p2").exists()
    assert is_sound(project)


def test_a_shard_that_a_stopped_download_began_is_completed(tmp_path, hub):
    author, project = published(tmp_path, "olmo"), reader(tmp_path)
    project.make(f"{BLEND}/p1/train/train_000001.npy")
    assert len(project.files()) == 3
    (project.data / BLEND / "p1/train/train_000001.csv.gz").unlink()
    project.make(BLEND, max_train_tokens=10)
    part = open_dataset(project.data / BLEND)
    assert project.entry()["phases"][0]["shards"] == 2
    assert list(part) == open_dataset(author.data / BLEND)[: len(part)].tolist()
    with pytest.raises(InputError, match="do not complete this phase"):
        project.make(f"{BLEND}/p1", train_shards=2)
    with pytest.raises(InputError, match="as they are, in OLMo's format"):
        project.make(BLEND, format="megatron")


def test_published_shards_never_replace_a_blend_built_here(tmp_path, hub):
    author = published(tmp_path, "megatron", val_bytes=True)
    author.make(format="datatrove", val_bytes=False)
    before, author.config = author.stamps(), reader(tmp_path).config
    with pytest.raises(InputError, match="a download will not replace it"):
        author.make()
    assert author.stamps() == before


def test_no_local_path_and_no_note_is_published(tmp_path, hub):
    author = BlendProject(tmp_path / "author", docs=str(tmp_path / "author/web"), num_val_docs=5)
    author.source("web", texts("web", 150))
    author.source("items", texts("item", 5))
    entry = {"name": "web", "path": str(author.folder / "web"), "weight": 1, "_why": "secret"}
    author.phases(({"datasets": [entry], "_plan": {"cost": "secret"}}, 2000))
    author.blend["phases"][0]["blend"] = str(author.folder / "p1.json")
    author.blend["decontaminate"] = [str(author.folder / "items")]
    publish(author)
    assert "secret" in json.dumps(author.manifest())
    for content in hub.repo("me/mine").files().values():
        assert not any(word.encode() in content for word in (str(tmp_path), "secret", "_why"))


def test_the_tokenizer_that_nanotron_will_load_comes_with_the_shards(tmp_path, hub, monkeypatch):
    from transformers import AutoTokenizer

    author = BlendProject(tmp_path / "author", format="datatrove", docs="web", num_val_docs=5)
    author.source("web", prose(0))
    project, target = reader(tmp_path), "datasets/fineweb10B_sp400"
    author.make(target, blends={}, shard_size=10**6)
    publishing.publish(author.data, "me/mine", "datasets", public=False, with_docs=False)
    project.make(target)
    [metadata] = project.data.glob(f"{target}/val/*.metadata")
    monkeypatch.chdir(project.data)
    tokenizer = AutoTokenizer.from_pretrained(metadata.read_text().partition("|")[0])
    ids = [*tokenizer.encode(prose(0)[0], add_special_tokens=False), tokenizer.eos_token_id]
    assert open_dataset(target, "val")[: len(ids)].tolist() == ids


def test_a_changed_file_or_a_path_that_leads_out_is_refused(tmp_path, hub):
    published(tmp_path, "megatron")
    files, index = hub.repo("me/mine").files(), f"datasets/{BLEND}/val_web_000000.idx"
    hub.commit("me/mine", {index: files[index][:-1] + b"\1"})
    with pytest.raises(InputError, match=r"val_web_000000\.idx"):
        reader(tmp_path).make(BLEND)
    with pytest.raises(InputError, match="which has: mix"):
        reader(tmp_path).make("blends/other")

    manifest = json.loads(files["datasets/manifest.json"])
    manifest["blends"][0]["weights"]["../../../out"] = manifest["blends"][0]["weights"]["p1"]
    hub.commit("me/mine", {"datasets/manifest.json": json.dumps(manifest).encode()})
    with pytest.raises(InputError, match="does not stay inside"):
        reader(tmp_path / "second").make(BLEND)


def test_many_files_are_replaced_in_small_commits_each_of_them_whole(tmp_path, hub, monkeypatch):
    monkeypatch.setattr(publishing, "_FILES_IN_COMMIT", 8)
    project = published(tmp_path, "olmo")
    project.blend["seed"], project.blend["phases"] = 1, project.blend["phases"][:1]
    publish(project)
    commits = list(hub.repo("me/mine").commits.values())
    assert max(len({n for n, _ in a.items() ^ b.items()}) for a, b in pairwise(commits)) <= 10
    manifests = [(json.loads(c["datasets/manifest.json"]), c) for c in commits if "README.md" in c]
    assert {(len(m["datasets"]), len(m["blends"])) for m, _ in manifests} == {(1, 0), (1, 1)}
    for manifest, files in manifests:
        for entry in manifest["datasets"] + manifest["blends"]:
            hashes = entry["files"] | entry["origins"]
            assert {name: sha256(files[f"datasets/{name}"]) for name in hashes} == hashes
    there = {n.removeprefix("datasets/") for n in commits[-1] if n.startswith("datasets/")}
    assert there == project.files().keys()

    monkeypatch.setattr(publishing, "_FILES_IN_FOLDER", 6)
    with pytest.raises(InputError, match="larger shard_size"):
        publish(project)
