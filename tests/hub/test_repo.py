import json

import pytest
from support.hub import blob_id, go_offline, sha256

from tokenshard.engine import storage
from tokenshard.errors import InputError
from tokenshard.hub import HubPath, RemoteFile, UnreachableError, model_file, parse, read, resolve

BIG = bytes(range(256)) * 40


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("hf://org/repo", ("org/repo", "main", "", "dataset")),
        ("hf://gpt2", ("gpt2", "main", "", "dataset")),
        ("hf://org/repo/a/*.jsonl", ("org/repo", "main", "a/*.jsonl", "dataset")),
        ("hf://datasets/org/repo@v1.0/a@b/", ("org/repo", "v1.0", "a@b", "dataset")),
        ("hf://models/org/repo/datasets/x", ("org/repo", "main", "datasets/x", "model")),
        (
            "hf://org/repo@refs/convert/parquet/a",
            ("org/repo", "refs/convert/parquet", "a", "dataset"),
        ),
        ("hf://org/repo@my%2Fbranch/a", ("org/repo", "my/branch", "a", "dataset")),
    ],
)
def test_paths(location, expected):
    assert parse(location) == HubPath(*expected)


@pytest.mark.parametrize("location", ["hf://", "hf://org/repo@", "hf://a b/c", "hf://o/r/../x"])
def test_malformed_paths(location):
    with pytest.raises(InputError, match="not a path on the Hub"):
        parse(location)


def test_a_repo_stays_at_its_commit(hub):
    first = hub.commit("org/data", {"a b#.txt": b"one"})
    repo = resolve("org/data")
    hub.commit("org/data", {"a b#.txt": b"two", "b.txt": b""})
    assert repo == resolve("org/data", first)
    assert read(repo.file("a b#.txt")) == b"one"
    assert repo.file("b.txt") is None
    assert read(resolve("org/data").file("b.txt")) == b""


@pytest.mark.parametrize("elsewhere", [False, True])
def test_listings_follow_pages_and_agree_with_single_files(hub, monkeypatch, elsewhere):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.commit("org/data", {f"a/b/{n}": BIG * n for n in range(7)} | {"ab": b"x"})
    hub.page_size, hub.pages_elsewhere = 3, elsewhere
    repo = resolve("org/data")
    files = repo.files("a")
    assert files == [repo.file(f"a/b/{n}") for n in range(7)]
    assert (files[0].blob_id, files[1].sha256) == (blob_id(b""), sha256(BIG))
    assert storage.typed(json.loads(json.dumps(storage.plain(files[1]))), RemoteFile) == files[1]
    assert len(repo.files()) == 8
    assert repo.files("absent") == []
    assert all(bool(request.token) == (request.host == "hub") for request in hub.requests)


def test_refusals_name_their_remedy(hub, monkeypatch):
    for name in ("open", "private", "gated"):
        hub.commit(f"org/{name}", {"a": BIG})
    hub.repo("org/private").private = hub.repo("org/gated").gated = True
    with pytest.raises(InputError, match=r"org/open@mian: no such revision"):
        resolve("org/open", "mian")
    with pytest.raises(InputError, match="org/repo"):
        resolve("org/open/tree")
    for name in ("org/absent", "org/private"):
        with pytest.raises(InputError, match=r"or it is private.\n.*HF_TOKEN"):
            resolve(name)
    with pytest.raises(InputError, match=r"is gated.\nAccept its terms"):
        resolve("org/gated").files()  # Its listing has no hashes, so it must not be pinned.
    with pytest.raises(InputError, match="only dataset and model repositories"):
        parse("hf://buckets/org/name/a.jsonl")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert read(resolve("org/private").file("a")) == read(resolve("org/gated").file("a")) == BIG


def test_a_saved_token_is_used_unless_forbidden(hub, monkeypatch):
    from huggingface_hub import constants

    hub.commit("org/data", {"a": b"x"})
    with open(constants.HF_TOKEN_PATH, "w") as saved:  # noqa: PTH123
        saved.write(hub.token + "\n")
    resolve("org/data")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    resolve("org/data")
    assert [request.token for request in hub.requests] == [hub.token, None]


def test_a_busy_hub_is_given_the_time_it_asks_for(hub, pauses):
    hub.commit("org/data", {"a": BIG})
    hub.fail("/revision/", status=429, headers={"RateLimit": '"api";r=0;t=55'})
    hub.fail("/tree/", status=503, times=3)
    hub.fail("/resolve/", method="HEAD", status=429, headers={"Retry-After": 9})
    repo = resolve("org/data")
    assert repo.files() == [repo.file("a")]
    assert pauses == [56, 1, 2, 4, 10]


def test_a_hub_that_stays_broken_is_given_up(hub, pauses):
    hub.commit("org/data", {})
    hub.fail("/revision/", status=500, times=99)
    with pytest.raises(UnreachableError, match="answered 500"):
        resolve("org/data")
    assert pauses == [1, 2, 4, 8, 8]


def test_an_unreachable_hub_is_reported_within_seconds(hub, pauses):
    hub.close()
    with pytest.raises(UnreachableError, match=f"cannot reach the Hub at {hub.url}"):
        resolve("org/data")
    assert sum(pauses) == 1


def test_a_log_in_page_is_not_taken_for_the_hub(hub):
    hub.commit("org/data", {})
    hub.fail("/revision/", body=b"<html>Welcome</html>")
    with pytest.raises(InputError, match="did not answer as the Hub does"):
        resolve("org/data")


def test_offline_mode_sends_nothing(hub, monkeypatch):
    go_offline(monkeypatch)
    with pytest.raises(UnreachableError, match="HF_HUB_OFFLINE is set"):
        resolve("org/data")
    assert hub.requests == []


def test_models_are_found_and_then_load_offline(hub, monkeypatch):
    hub.commit("org/model", {"spiece.model": BIG, "v2/tokenizer.json": b"{}"}, "model")
    locations = ["hf://org/model", "hf://org/model/spiece.model", "hf://org/model/v2"]
    paths = [model_file(location) for location in locations]
    assert [path.name for path in paths] == ["spiece.model", "spiece.model", "tokenizer.json"]
    assert [path.read_bytes() for path in paths] == [BIG, BIG, b"{}"]
    with pytest.raises(InputError, match="no such file"):
        model_file("hf://org/model/absent.json")
    go_offline(monkeypatch)
    assert [model_file(location) for location in locations] == paths


def test_a_damaged_model_is_neither_used_nor_kept(hub, monkeypatch):
    hub.commit("org/model", {"tokenizer.json": BIG}, "model")
    hub.fail("tokenizer.json", body=BIG[::-1], times=2)
    with pytest.raises(InputError, match="damaged"):
        model_file("hf://org/model")
    with monkeypatch.context() as patch:
        go_offline(patch)
        with pytest.raises(UnreachableError):
            model_file("hf://org/model")
    assert model_file("hf://org/model").read_bytes() == BIG


def test_a_slow_page_of_a_listing_is_waited_for(hub, monkeypatch, pauses):
    hub.commit("org/data", {"a": BIG})
    repo = resolve("org/data")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.2)
    hub.fail("/tree/", delay=0.4)
    assert [file.path for file in repo.files()] == ["a"]
    assert pauses == []
