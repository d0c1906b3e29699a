import pytest
from support.s3 import serving

from tokenshard.documents.locations import buckets


@pytest.fixture
def s3(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        server.objects["a/b.jsonl"] = b"content"
        yield server


def fetched(to):
    folder, files = buckets.listing("s3://bucket/a/b.jsonl")
    buckets.download(f"{folder}/b.jsonl", *files["b.jsonl"], to)
    return to.read_bytes()


def test_a_named_object_needs_no_right_to_list(s3, tmp_path):
    s3.may_list = False
    assert fetched(tmp_path / "out") == b"content"


@pytest.mark.parametrize(
    ("option", "header", "sent"),
    [("ANON", "Authorization", False), ("REQUESTER_PAYS", "x-amz-request-payer", True)],
)
def test_anonymous_and_requester_pays_access(s3, tmp_path, monkeypatch, option, header, sent):
    from fsspec import config

    monkeypatch.setitem(config.conf, "s3", {})
    config.set_conf_env(config.conf, {f"FSSPEC_S3_{option}": "true"})
    assert fetched(tmp_path / "out") == b"content"
    assert {header in headers for headers in s3.headers} == {sent}


def test_a_download_survives_an_outage(s3, tmp_path, monkeypatch, pauses):
    system = buckets._file_system("s3://bucket")
    read = system.cat_file

    def flaky(*arguments, **options):
        if sum(pauses) < 300:
            raise ConnectionError
        return read(*arguments, **options)

    monkeypatch.setattr(system, "cat_file", flaky)
    assert fetched(tmp_path / "out") == b"content"
    assert sum(pauses) >= 300
