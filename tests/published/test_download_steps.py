import json
import shutil
from types import SimpleNamespace

import pytest
from support.exports import MODEL, REPO, VOCAB, export, manifest, put, shard, shard_name
from support.hub import sha256
from support.steps import complete

from tokenshard.errors import InputError
from tokenshard.targets import find

FIRST = shard_name("train", 0)


def lay_out(project, files):
    for name, content in files.items():
        (project.data / name).parent.mkdir(parents=True, exist_ok=True)
        (project.data / name).write_bytes(content)


def with_manifest(change):
    listed = manifest()
    change(listed)
    return export() | {"manifest.json": json.dumps(listed)}


def held(project):
    return project.manifest()["datasets"][0]["stats"]["files_train"]


def test_how_much_is_fetched(hub, project, download):
    put(hub, export(train=82))
    download(max_train_tokens=3001)
    assert held(project) == 2
    download()
    assert held(project) == 80
    download(train_shards="all")
    assert held(project) == 82
    with pytest.raises(InputError, match="only 82 training shards, not 83"):
        download(train_shards=83)
    with pytest.raises(InputError, match="only 246,000 training tokens"):
        download(max_train_tokens="1M")
    assert len(hub.downloads()) == len(set(hub.downloads()))


def test_a_deleted_shard_alone_is_fetched_again(hub, project, download):
    put(hub, export())
    download()
    before = project.contents()
    (project.data / FIRST).unlink()
    (project.data / shard_name("train", 1)).touch()
    hub.requests.clear()
    download()
    assert (hub.downloads(), project.contents()) == ([f"datasets/{FIRST}"], before)


def test_the_originals_downloads_are_adopted(hub, project, download):
    files = export()
    put(hub, files)
    lay_out(project, {name: files[name] for name in files if name != shard_name("train", 2)})
    before = project.stamps()
    download()
    assert hub.downloads() == ["datasets/manifest.json", f"datasets/{shard_name('train', 2)}"]
    assert project.contents() == files
    assert before.items() < project.stamps().items()


@pytest.mark.parametrize("name", [FIRST, shard_name("train", 7), MODEL, "manifest.json"])
def test_someone_elses_file_stops_everything(hub, project, download, name):
    put(hub, export())
    lay_out(project, {name: shard(5)})
    with pytest.raises(InputError, match=f"{name}: tokenshard has no record of building this file"):
        download()
    assert project.contents() == {name: shard(5)}


@pytest.mark.parametrize(
    "change", [{"repo_id": "me/fork"}, {"revision": "v2"}, {"remote_root": "b"}]
)
def test_two_exports_never_mix(hub, project, download, change):
    other = export(train=5, seed=1)
    put(hub, export())
    put(hub, other, "me/fork"), put(hub, other, branch="v2"), put(hub, other, root="b")
    download(train_shards=1)
    before = project.stamps()
    with pytest.raises(InputError, match=r"was downloaded.*\n.*data_dir.*not the export at"):
        download(train_shards=5, **change)
    assert project.stamps() == before
    shutil.rmtree(project.data / "datasets")
    download(train_shards=5, **change)
    assert held(project) == 5
    assert project.contents()[FIRST] == other[FIRST]


def test_a_later_commit_keeps_the_files_that_it_shares(hub, project, download):
    put(hub, export(train=2))
    download()
    later = put(hub, export(train=3))
    with pytest.raises(InputError, match=f"set revision to {later}"):
        download(train_shards=3)
    hub.requests.clear()
    download(train_shards=3, revision=later)
    assert hub.downloads() == ["datasets/manifest.json", f"datasets/{shard_name('train', 2)}"]
    assert project.manifest()["datasets"][0]["published"]["commit"] == later


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (export() | {FIRST: shard(0)[:-2]}, f"{FIRST}: its header promises 3,000 tokens"),
        (export() | {FIRST: bytes(5000)}, f"{FIRST}: not an llm.c shard"),
        ({k: v for k, v in export().items() if k != FIRST}, "which the repository lacks"),
        (with_manifest(lambda m: m["datasets"][0].update(files={FIRST: "0" * 64})), "expected"),
        (with_manifest(lambda m: m["datasets"][0].pop("stats")), "datasets.0.stats"),
        (with_manifest(lambda m: m.update(format_version=2)), "newer tokenshard"),
        (export() | {"manifest.json": "{"}, "invalid JSON"),
        (export() | {"manifest.json": "[]"}, "not the manifest of an export"),
        ({MODEL: b""}, "manifest.json: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_export_is_refused(hub, project, download, files, cause):
    put(hub, files)
    with pytest.raises(InputError, match=cause):
        download()
    assert not [name for name in project.files() if "train" in name or name == "manifest.json"]


def test_a_wrong_body_is_refused(hub, project, download):
    put(hub, export())
    hub.fail("train_000000", body=shard(7))
    with pytest.raises(InputError, match=f"SHA-256 is {sha256(shard(7))}"):
        download()
    assert not [name for name in project.files() if "train" in name]
    download()
    assert held(project) == 3


@pytest.mark.parametrize("path", ["../out.model", "tokenizers/../../x", "{}/out", ".build/lock"])
@pytest.mark.parametrize("key", ["model_path", "vocab_path", "files"])
def test_a_manifests_paths_stay_in_their_folder(hub, project, download, key, path):
    path = path.format(project.folder)
    value = {path: "0" * 64} if key == "files" else path
    put(hub, with_manifest(lambda m: m["tokenizers"][0].update({key: value})) | {path: b"x"})
    with pytest.raises(InputError, match=r"does not stay inside|not a plain one under"):
        download()
    assert (list(project.folder.iterdir()), project.files()) == ([project.data], {})


@pytest.mark.parametrize("key", ["path", "train_glob"])
def test_nor_may_a_dataset_leave(hub, download, key):
    put(hub, with_manifest(lambda m: m["datasets"][0].update({key: "../x_*.bin"})))
    with pytest.raises(InputError, match="does not stay inside the data folder"):
        download()


def test_space_for_all_the_files_is_needed_before_the_first(hub, project, download, monkeypatch):
    put(hub, export())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**6, free=20_000))
    with pytest.raises(InputError, match=r"needs 27\.5 KiB more, and only 19\.5 KiB is free"):
        download()
    assert project.files() == {}


def test_and_for_the_documents_that_come_with_them(hub, project, monkeypatch):
    put(hub, export() | {"docs_selected.jsonl": bytes(20_000)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**6, free=30_000))

    def both(build):
        return [*find(build, "datasets", "fineweb10B_sp1024"), *find(build, "docs_selected.jsonl")]

    with pytest.raises(InputError, match=r"needs 47\.0 KiB more"):
        complete(both, shards_from="published")


def test_someone_elses_documents_get_no_sidecar(hub, project):
    put(hub, {"docs_selected.jsonl": b"theirs", "docs_selected.source_manifest.json": b"{}"})
    lay_out(project, {"docs_selected.jsonl": b"mine"})
    with pytest.raises(InputError, match="has no record of building this file"):
        complete("docs_selected.jsonl")
    assert project.contents() == {"docs_selected.jsonl": b"mine"}


def test_a_tokenizer_file_is_a_target(hub, project):
    put(hub, export())
    complete(VOCAB, shards_from="published")
    assert list(project.files()) == [VOCAB]
    with pytest.raises(InputError, match=f"{REPO}.* lists: {MODEL}"):
        complete("tokenizers/fineweb_2048_bpe.model", shards_from="published")


@pytest.mark.parametrize("key", ["shard_size", "num_val_docs"])
def test_settings_that_a_download_cannot_follow_are_refused(hub, project, download, key):
    put(hub, export())
    with pytest.raises(InputError, match=f"{key} cannot change ready shards"):
        download(**{key: 7000})
    assert not project.files()
