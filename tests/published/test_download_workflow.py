"""Downloads through real Snakemake. test_download_steps.py has the many ways to refuse."""

import json
import os
import signal
import subprocess
import time

from support.exports import FOLDER, MODEL, VOCAB, export, put, shard_name, tokenshard
from support.hub import go_offline, sha256
from support.workflow import Project


def shards(contents):
    return {name: content for name, content in contents.items() if name != "manifest.json"}


def test_more_and_fewer_shards_from_one_commit(hub, tmp_path, monkeypatch):
    files, project = export(), Project(tmp_path)
    files |= {
        "docs_selected.jsonl": b'{"text": "a"}\n',
        "docs_selected.source_manifest.json": b"{}",
    }
    commit = put(hub, files, "me/fork", "v2")
    monkeypatch.setenv("MATCHED_FINEWEB_REPO_ID", "me/fork")
    monkeypatch.setenv("MATCHED_FINEWEB_REMOTE_ROOT_PREFIX", "v2")
    assert "Drop --skip-manifest" in tokenshard(tmp_path, "download", "--skip-manifest").output

    first = tokenshard(tmp_path, "download", "--variant", "sp1024", "--train-shards", "1")
    assert first.code == 0, first.output
    assert (first.jobs.count("download"), first.jobs.count("tokenizer_file")) == (2, 2)
    wanted = [MODEL, VOCAB, shard_name("val", 0), shard_name("train", 0)]
    assert shards(project.contents()) == {name: files[name] for name in wanted}
    (entry,) = project.manifest()["datasets"]
    assert entry["published"]["commit"] == commit
    assert [entry["stats"][f"{unit}_train"] for unit in ("docs", "files", "tokens")] == [
        30,
        1,
        3000,
    ]

    put(hub, export(seed=1), "me/fork", "v2")
    hub.requests.clear()
    more = tokenshard(tmp_path, "download", "3", "--skip-manifest", "--with-docs")
    assert (more.code, more.jobs.count("download")) == (0, 2), more.output
    checked_first = "docs_selected.source_manifest.json"  # It is read before it is downloaded.
    fetched = [*(shards(files).keys() - wanted), checked_first]
    assert sorted(hub.downloads()) == sorted(f"v2/{name}" for name in fetched)
    assert shards(project.contents()) == shards(files)

    go_offline(monkeypatch)
    before = project.stamps()
    assert tokenshard(tmp_path, "download", "--train-shards", "0").code == 0
    assert tokenshard(tmp_path, "download", "--train-shards", "0").jobs == []
    assert project.stamps() == before
    (entry,) = project.manifest()["datasets"]
    assert entry["files"] == {name: sha256(files[name]) for name in files if FOLDER in name}
    assert entry["stats"] == json.loads(files["manifest.json"])["datasets"][0]["stats"]


def test_one_shard_is_a_target_and_resumes_after_kill_9(hub, tmp_path):
    name, files = shard_name("train", 1), export()
    files[name] = files[name][:8] + (500_000).to_bytes(4, "little") + bytes(1_001_012)
    put(hub, files)
    hub.fail("train_000001", stall_after=600_000)
    project = Project(tmp_path, shards_from="published")
    with subprocess.Popen(
        project.command(f"data/{name}"), cwd=tmp_path, start_new_session=True
    ) as run:
        while run.poll() is None and sum(map(len, project.contents().values())) < 400_000:
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGKILL)
    (held,) = map(len, project.contents().values())
    assert name not in project.files()
    project.run(f"data/{name}")
    assert project.contents() == {name: files[name]}
    assert [r.range for r in hub.requests if r.host == "storage"] == [None, f"bytes={held}-1001023"]


def test_an_unpublished_variant_is_explained(hub, tmp_path):
    put(hub, export())
    outcome = tokenshard(tmp_path, "download", "--variant", "sp4096")
    assert outcome.code
    assert "which has: sp1024." in outcome.output
    assert "tokenshard run data/datasets/fineweb10B_sp4096 --config" in outcome.output
    assert Project(tmp_path).files() == {}
