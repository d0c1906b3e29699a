import os
import random
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.hub import sha256

from tokenshard.errors import InputError
from tokenshard.hub import commit, create, download, resolve, sha256_if_same, transfer

BIG = random.Random(0).randbytes(1_000_000)
SMALL = BIG[:1000]


@pytest.fixture
def repo(hub):
    hub.commit("org/data", {"big.bin": BIG, "small.bin": SMALL})
    return resolve("org/data")


def ranges(hub):
    return [request.range for request in hub.requests if request.host == "storage"]


def test_one_copy_is_written_and_the_token_stays_with_the_hub(hub, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.requests.clear()
    assert download(repo.file("big.bin"), tmp_path / "out", sha256(BIG)) == sha256(BIG)
    assert (tmp_path / "out").read_bytes() == BIG
    assert {(r.host, r.token) for r in hub.requests} == {("hub", hub.token), ("storage", None)}
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]
    assert not any(Path(os.environ["HF_HOME"]).iterdir())


def test_any_number_of_drops_is_survived_while_bytes_arrive(hub, repo, tmp_path):
    hub.fail("big.bin", drop_after=100_000, times=9)
    assert download(repo.file("big.bin"), tmp_path / "out") == sha256(BIG)
    assert ranges(hub) == [None] + [f"bytes={n}00000-999999" for n in range(1, 10)]


def test_a_download_resumes_after_kill_9(hub, repo, tmp_path):
    out = tmp_path / "out"
    hub.fail("big.bin", stall_after=600_000)
    program = (
        "import sys, pathlib; from tokenshard import hub\n"
        "hub.download(hub.resolve('org/data').file('big.bin'), pathlib.Path(sys.argv[1]))"
    )
    with subprocess.Popen([sys.executable, "-c", program, out]) as child:
        while child.poll() is None and not (out.exists() and out.stat().st_size > 400_000):
            time.sleep(0.02)
        child.kill()
    held = out.stat().st_size
    assert download(repo.file("big.bin"), out) == sha256(BIG)
    assert out.read_bytes() == BIG
    assert ranges(hub) == [None, f"bytes={held}-999999"]


@pytest.mark.parametrize("held", [b"other", BIG[::-1], BIG + b"x", BIG], ids=len)
def test_whatever_was_there_the_result_is_right(repo, tmp_path, held):
    (tmp_path / "out").write_bytes(held)
    assert download(repo.file("big.bin"), tmp_path / "out") == sha256(BIG)
    assert (tmp_path / "out").read_bytes() == BIG


def test_a_server_that_ignores_ranges(hub, repo, tmp_path):
    (tmp_path / "out").write_bytes(BIG[:500])
    hub.fail("big.bin", ignore_range=True, drop_after=900, times=99)
    with pytest.raises(InputError, match="cannot reach the host localhost"):
        download(repo.file("big.bin"), tmp_path / "out")
    hub.faults[0].drop_after = None
    download(repo.file("big.bin"), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == BIG


def test_a_huge_file_comes_in_several_responses(hub, repo, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_LARGEST_REQUEST", 600_000)
    assert download(repo.file("big.bin"), tmp_path / "out") == sha256(BIG)
    assert ranges(hub) == ["bytes=0-599999", "bytes=600000-999999"]


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("big.bin", BIG[::-1], f"SHA-256 is {sha256(BIG[::-1])}, but the Hub lists {sha256(BIG)}"),
        ("small.bin", SMALL[::-1], "Git blob id"),
        ("small.bin", SMALL * 2, "size is 2000"),
    ],
    ids=["large", "small", "longer"],
)
def test_a_wrong_body_is_refused_and_removed(hub, repo, tmp_path, name, body, cause):
    hub.fail(name, body=body)
    with pytest.raises(InputError, match=cause):
        download(repo.file(name), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["big.bin", "small.bin"])
def test_the_callers_hash_is_insisted_on(hub, repo, tmp_path, name):
    with pytest.raises(InputError, match=f"but {'0' * 64} was expected"):
        download(repo.file(name), tmp_path / "out", "0" * 64)
    assert not (tmp_path / "out").exists()
    assert "big.bin" not in hub.downloads()


def test_too_little_space_is_reported_before_starting(hub, repo, tmp_path):
    with pytest.raises(InputError, match=r"needs 1024\.0 TiB more, and only .* is free"):
        download(replace(repo.file("big.bin"), size=2**50), tmp_path / "out")
    assert hub.downloads() == []


def test_progress_is_reported(repo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tokenshard.console.Progress.INTERVAL", 0)
    download(repo.file("big.bin"), tmp_path / "out")
    assert "Downloading big.bin: 976.6 KiB of 976.6 KiB" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "content"), [("big.bin", BIG), ("small.bin", SMALL)], ids=len)
def test_a_local_file_is_recognised(repo, tmp_path, name, content):
    (tmp_path / "same").write_bytes(content)
    (tmp_path / "other").write_bytes(content[::-1])
    assert sha256_if_same(repo.file(name), tmp_path / "same") == sha256(content)
    assert sha256_if_same(repo.file(name), tmp_path / "other") is None


def test_uploads(hub, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="HF_TOKEN"):
        create("org/new", private=True)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    (tmp_path / "big").write_bytes(BIG)
    empty = create("org/new", private=True)
    hub.fail("/lfs/", method="PUT", status=400)
    with pytest.raises(InputError, match="the upload failed"):
        commit(empty, "Add", {"a/big": tmp_path / "big"})
    hub.fail("/commit/", method="POST", status=502)
    repo = commit(empty, "Add", {"a/big": tmp_path / "big", "b": SMALL}, [".gitattributes"])
    assert hub.repo("org/new").files() == {"a/big": BIG, "b": SMALL}
    assert create("org/new", private=False) == repo
    assert hub.repo("org/new").private
    assert not any(request.token for request in hub.requests if request.host == "storage")
    with pytest.raises(InputError, match="changed during the upload"):
        commit(empty, "Late", {"c": b""})


def test_an_outage_of_minutes_is_survived_before_the_first_byte(hub, repo, tmp_path, monkeypatch):
    file, storage, waited = repo.file("big.bin"), hub.storage_url, []

    def sleep(seconds):
        waited.append(seconds)
        if sum(waited) >= 300:
            hub.storage_url = storage

    monkeypatch.setattr("tokenshard.hub.client.time.sleep", sleep)
    with socket.socket() as closed:  # Bound, but it accepts no connection.
        closed.bind(("127.0.0.1", 0))
        hub.storage_url = f"http://localhost:{closed.getsockname()[1]}"
        assert download(file, tmp_path / "out") == sha256(BIG)
    assert 300 <= sum(waited) < 340


def test_a_failing_storage_host_is_named_and_its_403_is_tried_again(hub, repo, tmp_path, pauses):
    hub.fail("/lfs/", status=403)
    assert download(repo.file("big.bin"), tmp_path / "out") == sha256(BIG)
    hub.fail("/lfs/", status=503, times=99)
    with pytest.raises(InputError, match=r"the host localhost:\d+ answered 503"):
        download(repo.file("big.bin"), tmp_path / "other")
    assert 600 < sum(pauses) < 660


def test_after_a_squash_the_same_bytes_are_fetched_and_no_others(hub, tmp_path):
    hub.commit("org/data", {"big.bin": BIG, "small.bin": SMALL}, branch="dev")
    big, small = resolve("org/data", "dev").files()
    hub.commit("org/data", {"small.bin": SMALL[::-1]}, branch="dev")
    now = hub.squash("org/data", "dev")
    assert download(big, tmp_path / "big") == sha256(BIG)
    with pytest.raises(InputError, match=f"squashed.* has changed since.\n.*{now}"):
        download(small, tmp_path / "small")
    with pytest.raises(InputError, match="may have squashed"):
        big.repo.files()


def test_a_file_that_was_pinned_without_a_hash_is_still_checked(hub, repo, tmp_path):
    hub.fail("big.bin", body=BIG[::-1])
    with pytest.raises(InputError, match="damaged"):
        download(replace(repo.file("big.bin"), sha256=None), tmp_path / "out")


@pytest.fixture
def empty(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    return create("org/new", private=True)


@pytest.mark.parametrize("status", [402, 403])
def test_a_refused_commit_gives_the_hubs_own_words(hub, empty, status, pauses):
    hub.fail("/commit/", method="POST", status=status, headers={"X-Error-Message": "No room left"})
    with pytest.raises(InputError, match=f"answered {status}: No room left.\nSettle that"):
        commit(empty, "Add", {"a": SMALL})
    assert pauses == []


def test_an_hourly_quota_of_commits_is_waited_out(hub, empty, pauses):
    hub.fail("/commit/", method="POST", status=429, times=35)
    commit(empty, "Add", {"a": SMALL})
    assert sum(pauses) > 3600
    assert hub.repo("org/new").files()["a"] == SMALL


def test_a_commit_that_landed_without_an_answer_counts(hub, empty):
    hub.lost_answers = 1
    repo = commit(empty, "Add", {"a": SMALL}, [".gitattributes"])
    assert list(hub.repo("org/new").commits) == [empty.commit, repo.commit]


@pytest.mark.parametrize(("error", "retried"), [(ConnectionError, True), (PermissionError, False)])
def test_a_failed_xet_upload_names_its_cause(empty, monkeypatch, pauses, error, retried):
    def fail(*_, **__):
        raise error("CAS service error")  # hf_xet raises built-in errors, with no errno.

    monkeypatch.setattr("huggingface_hub.HfApi.preupload_lfs_files", fail)
    with pytest.raises(InputError, match=r"the upload failed \(CAS service error\)"):
        commit(empty, "Add", {"a": BIG})
    assert bool(pauses) == retried
