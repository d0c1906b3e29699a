"""A fair sample stays cheap, and so does a corpus that grows."""

import shutil

import pytest
from support.blends import texts
from support.documents import jsonl
from support.shuffle import remote_batches

from tokenshard.documents import Documents
from tokenshard.sources import groups

FILES = {f"{n:04d}.jsonl": texts(f"f{n}-", 100) for n in range(40)}
WINDOW_BYTES = 4000


@pytest.fixture
def encoded(encoded, monkeypatch):
    """The chunks that are encoded, with windows of a few thousand bytes."""
    monkeypatch.setattr(groups, "WINDOW_BYTES", WINDOW_BYTES)
    monkeypatch.setattr(groups, "BLOCK_BYTES", WINDOW_BYTES // 16)
    return encoded


@pytest.mark.parametrize("cap", [100, 15_000])
@pytest.mark.parametrize("where", [None, "text LIKE '%1 %'"])
def test_a_cap_encodes_at_most_twice_what_it_needs_and_four_windows(project, encoded, cap, where):
    project.source("web", *FILES.values())
    cap //= 10 if where else 1
    train, val = project.build(max_train_tokens=cap, where=where)
    needed = sum(len(text) + 1 for text in train + val)
    dropped = project.manifest()["datasets"][0].get("curation", {"sources": []})["sources"]
    needed += sum(source["dropped"]["where"]["tokens"] for source in dropped)
    assert needed <= sum(chunk.size for chunk in encoded) <= 2 * needed + 4 * WINDOW_BYTES


@pytest.mark.parametrize("shuffle", [None, "none", "file"])
@pytest.mark.parametrize("cap", [100, 25_000])
def test_a_cap_fetches_at_most_eight_files_more_than_it_needs(project, hub, shuffle, cap):
    hub.commit("org/web", {name: jsonl(documents) for name, documents in FILES.items()})
    train, _ = project.build(docs="hf://org/web", max_train_tokens=cap, shuffle=shuffle)
    smallest = min(sum(len(text) + 1 for text in documents) for documents in FILES.values())
    assert len(set(hub.downloads())) == len(hub.downloads()) <= -(-cap // smallest) + 8
    assert set(hub.downloads()) >= set(remote_batches(FILES)[0])
    assert sum(len(text) + 1 for text in train) == cap


@pytest.mark.parametrize("fixed", [{"num_val_docs": 10}, {"val_from": "held"}])
def test_appending_a_file_reads_little(project, monkeypatch, fixed):
    files = list(FILES.values())[:8]
    project.source("web", *files[:7])
    project.source("held", texts("v", 10))
    project.config |= fixed | {"shard_size": 3000}
    project.config["parse_special"] = False  # Or else the first 1,000 documents are looked at.
    project.build()
    before, read, create = project.stamps(), set(), Documents.__init__

    def noting(documents, parts, *others, **options):
        read.update(part.path.name for part in parts)
        create(documents, parts, *others, **options)

    monkeypatch.setattr(Documents, "__init__", noting)
    (project.folder / "web/0007.jsonl").write_bytes(jsonl(files[7]))
    assert project.build()[0][-100:] == files[7]
    assert {"0007.jsonl"} <= read <= {"0005.jsonl", "0006.jsonl", "0007.jsonl"}
    shards = [name for name in before if name.endswith(".bin")]
    assert [name for name in shards if project.stamps()[name] != before[name]] == shards[-2:-1]


def test_the_same_documents_give_the_same_bytes_in_any_folder(project, tmp_path):
    project.source("web", *list(FILES.values())[:3])
    shutil.copytree(project.folder, tmp_path / "another place")
    projects = project, type(project)(tmp_path / "another place")
    for each in projects:
        each.config["tokenizers"] = {"own": {"kind": "bpe", "vocab_size": 280, "train_bytes": 2000}}
        each.make("datasets/c_own", docs=str(each.folder / "web"), max_train_tokens=2000)
        each.make()
    assert projects[0].contents() == projects[1].contents()
