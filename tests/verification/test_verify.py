import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import sentencepiece
from support.audit import without_lone_space
from support.documents import jsonl, write
from support.exports import put
from support.steps import complete
from support.training import prose
from support.workflow import Project

from tokenshard import open_dataset
from tokenshard.errors import InputError
from tokenshard.formats import open_shard
from tokenshard.verification.checks import verify
from tokenshard.verification.scanning import run_of, scan

TEXTS = prose(2, docs=50)
TEXTS[3] = TEXTS[20] = ""
TEXTS[15] = TEXTS[6]
FOLDER = "datasets/fineweb10B_own"


def build(folder, **config):
    write(folder / "data/docs_selected.jsonl", jsonl(TEXTS))
    # With a sidecar it is split as parameter-golf's export is, and so the copy is trained on.
    write(folder / "data/docs_selected.source_manifest.json", b'{"docs_val": 8}')
    tokenizers = {"own": {"model": sentencepiece.save(without_lone_space(), folder)}}
    config |= {"docs": "data/docs_selected.jsonl", "num_val_docs": 8, "shard_size": 2500}
    Project(folder, variants=["own"], tokenizers=tokenizers, max_train_tokens=5500, **config).run()
    shutil.rmtree(folder / "data/.build")
    return folder / "data"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("built"))


@pytest.fixture
def data(built, tmp_path):
    return shutil.copytree(built, tmp_path / "data")


@pytest.fixture
def unhashed(data):
    """As parameter-golf's scripts leave a folder."""
    manifest = json.loads((data / "manifest.json").read_text())
    for entry in [*manifest["datasets"], *manifest["tokenizers"]]:
        for key in ("files", "origins", "settings", "validation_bytes"):
            entry.pop(key, None)
    (data / "manifest.json").write_text(json.dumps(manifest))
    return data


def having(status, data, docs=None):
    return {each.check: each for each in verify(data, docs) if each.status == status}


def shard(data, number):
    return data / FOLDER / f"fineweb_train_{number:06d}.bin"


def overwrite(path, change):
    ids = np.memmap(path, "<u2", "r+", 1024)
    change(ids)
    ids.flush()


def test_a_sound_folder_passes_every_check(built):
    assert not having("damaged", built)
    assert {"hashes", "headers", "files", "ids", "counts", "sample"} <= having("ok", built).keys()


def test_validation_in_training_is_found_without_the_documents(unhashed):
    (unhashed / "docs_selected.jsonl").unlink()
    warnings = having("warning", unhashed)
    assert warnings["overlap"].details == {"documents": [7]}
    assert "7 is train document 8" in warnings["overlap"].message
    assert "no lone ▁" in warnings["bytes"].message


@pytest.mark.parametrize("format_", ["llmc", "megatron"])
@pytest.mark.parametrize(
    "cap", [{"max_train_tokens": 10, "shard_size": 100}, {"train_shards": 1, "shard_size": 10}]
)
def test_a_document_that_a_cap_cuts_is_no_copy(tmp_path, monkeypatch, format_, cap):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "docs.jsonl", jsonl(["same", "some", "same start"]))
    config = {"docs": "docs.jsonl", "num_val_docs": 1, "shuffle": "none", "format": format_}
    complete("datasets/fineweb10B_byte260", **config, **cap)
    held_out, cut = (open_dataset("data/datasets/fineweb10B_byte260", s) for s in ("val", "train"))
    assert list(cut[-5:]) == list(held_out[:])
    assert "overlap" in having("ok", Path("data"))


def test_a_whole_last_document_may_be_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "docs.jsonl", jsonl(["same", "some", "same"]))
    write(tmp_path / "docs.source_manifest.json", b'{"docs_val": 1}')
    complete("datasets/fineweb10B_byte260", docs="docs.jsonl")
    assert "1 is train document 2" in having("warning", Path("data"))["overlap"].message


def test_the_byte_counts_are_the_manifests(built):
    listed = json.loads((built / "manifest.json").read_text())["datasets"][0]["validation_bytes"]
    assert having("warning", built)["bytes"].details == listed


DAMAGE = {
    "id out of range": (lambda path: overwrite(path, lambda ids: ids.put(9, 60_000)), "ids"),
    "extra delimiter": (lambda path: overwrite(path, lambda ids: ids.put(0, 1)), "counts"),
    "other token": (lambda path: overwrite(path, lambda ids: ids.put(0, ids[0] + 1)), "sample"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-2]), "headers"),
    "emptied": (lambda path: path.write_bytes(b""), "headers"),
    "missing": (lambda path: path.unlink(), "files"),
    "stray": (lambda path: shutil.copy(path, path.with_name("fineweb_val_bytes_0.bin")), "files"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_found_without_hashes(unhashed, kind):
    damage, check = DAMAGE[kind]
    damage(shard(unhashed, 1))
    assert check in having("damaged", unhashed)


def test_any_changed_file_is_named(data):
    for path in [
        *data.glob("datasets/*/**/*.*"),
        *data.glob("tokenizers/*/*"),
        *data.glob("*.jsonl"),
    ]:
        original = path.read_bytes()
        path.write_bytes(original[:500] + bytes([original[500] ^ 1]) + original[501:])
        assert any(path.name in each.message for each in having("damaged", data).values())
        path.write_bytes(original)


def test_leading_shards_are_whole_under_parameter_golfs_manifest(unhashed):
    shard(unhashed, 2).unlink()
    assert not having("damaged", unhashed)
    assert "first 2 of 3" in having("ok", unhashed)["files"].message


def test_a_last_shard_that_was_built_may_not_be_missing(data):
    shard(data, 2).unlink()
    assert having("damaged", data)["files"].details == {
        "files": [f"{FOLDER}/{shard(data, 2).name}"]
    }


def test_a_download_of_leading_shards_is_whole_and_has_a_report(built, hub, tmp_path, monkeypatch):
    files = filter(Path.is_file, built.rglob("*"))
    put(hub, {path.relative_to(built).as_posix(): path.read_bytes() for path in files})
    monkeypatch.chdir(tmp_path)
    complete("datasets/fineweb10B_own", shards_from="published", train_shards=2)
    data, docs = tmp_path / "data", str(built / "docs_selected.jsonl")
    assert not shard(data, 2).exists()
    assert not having("damaged", data, docs)
    assert "sample" in having("ok", data, docs)
    complete("report.html")
    assert "no lone ▁" in (data / "report.html").read_text()


def test_megatron_files_are_checked_against_their_index(tmp_path):
    data = build(tmp_path, format="megatron")
    assert not having("damaged", data)
    assert {"sample", "prefixes"} <= having("ok", data).keys()
    assert having("warning", data)["overlap"].details == {"documents": [7]}
    np.roll(np.fromfile(shard(data, 0), "<u2"), 1).tofile(shard(data, 0))
    assert "end tokens" in having("damaged", data)["counts"].message
    (data / FOLDER / "blend.json").unlink()
    assert "Run the build" in having("damaged", data)["prefixes"].message


def test_missing_files_are_not_said_to_match(data):
    shutil.rmtree(data / FOLDER)
    about_shards = [each for each in verify(data) if each.subject == FOLDER]
    assert [each.message for each in about_shards if each.check == "hashes"] == ["0 files match."]


def test_keys_do_not_depend_on_blocks(tmp_path):
    rng = np.random.default_rng(0)
    documents = [rng.integers(2, 9, size).tolist() for size in (65_534, 0, 5, 140_000, 65_535)]
    ids = np.array([id for document in documents for id in (1, *document)], "<u2")
    header = np.array([20240520, 1, len(ids), *[0] * 253], "<i4")
    path = write(tmp_path / "shard.bin", header.tobytes() + ids.tobytes())
    runs = scan(open_shard(path), 1, lambda size: None).runs
    assert [runs[index] for index in range(1, len(runs))] == list(map(run_of, documents))


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def test_a_damaged_manifest_gives_a_finding_or_a_clear_error(data):
    text, rng = (data / "manifest.json").read_text(), random.Random(0)
    values = [None, -1, 0, 7, 10**30, 1.5, "", ".", "*", "../x", "\0", "\ud800", "x" * 300, [], {}]
    for *path, key in list(places(json.loads(text)))[1:]:
        for value in rng.sample(values, 3):
            parent = manifest = json.loads(text)
            for step in path:
                parent = parent[step]
            parent[key] = value
            (data / "manifest.json").write_text(json.dumps(manifest))
            try:
                assert verify(data)
            except InputError as error:
                assert "manifest.json" in str(error)


@pytest.mark.parametrize("key", ["path", "val_glob", "files"])
def test_paths_never_leave_the_folder(data, key):
    manifest = json.loads((data / "manifest.json").read_text())
    manifest["datasets"][0][key] = {"../x.bin": "0"} if key == "files" else "../x_*.bin"
    (data / "manifest.json").write_text(json.dumps(manifest))
    assert "does not stay inside" in having("damaged", data)["manifest"].message


def test_the_command_prints_a_table_or_json_and_sets_its_exit_code(data, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "tokenshard", "verify", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (data / "docs_selected.jsonl").rename(tmp_path / "mine.jsonl")
    sound = run("--docs", "mine.jsonl")
    assert sound.returncode == 0
    assert "match the reference library" in sound.stdout
    shard(data, 0).unlink()
    damaged = run("data", "--json")
    assert (damaged.returncode, json.loads(damaged.stdout)["ok"]) == (1, False)
