"""Each token's origin, in every format and order, checked against the documents themselves."""

import json
import shutil
from contextlib import chdir

import pyarrow.parquet as pq
import pytest
from support.blends import BlendProject, texts
from support.documents import jsonl, write
from support.steps import complete

from tokenshard import open_dataset, read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS
from tokenshard.verification.checks import verify

DATASET = "datasets/mine_byte260"


def spaced(documents):
    """JSON lines among which are blank and bad ones."""
    gaps = {3: b"\n", 5: b"{\n\n"}
    return b"".join(jsonl([text]) + gaps.get(n % 150, b"") for n, text in enumerate(documents))


def project_in(folder, **config):
    corpus = {"docs": "web", "corpus": "mine", "prefix": "mine", "num_val_docs": 7}
    project = BlendProject(folder, on_bad_doc="skip", range_size="2K", **corpus | config)
    write(folder / "web/a.jsonl", spaced(["", *texts("a", 120), "long " * 500, ""]))
    write(folder / "web/deep/b.jsonl", jsonl(texts("b", 60)))
    project.source("code", texts("c", 40), texts("d", 40))
    project.phases(({"web": 3, "code": 1}, 7000), ({"code": 1}, 2500))
    return project


def check(project, folder, split, sources):
    """Every document must spell the line that it names. Returns how many there are."""
    tokens, at, count = open_dataset(project.data / folder, split), 0, 0
    while at < len(tokens):
        origin = tokens.origin(at)
        assert (origin.start, tokens.origin(origin.stop - 1)) == (at, origin)
        lines = (project.folder / sources[origin.source] / origin.file).read_text().split("\n")
        text = json.loads(lines[origin.line - 1])["text"]
        spelled = bytes(id - 4 for id in tokens[at : origin.stop].tolist() if id >= 4).decode()
        at, count = origin.stop, count + 1
        assert spelled == text or (at == len(tokens) and text.startswith(spelled))
    return count


def origins_in(project):
    return sorted(name for name in project.files() if name.endswith(".origins.parquet"))


@pytest.mark.parametrize("name", FORMATS)
def test_every_document_names_its_line(tmp_path, name):
    project = project_in(tmp_path, format=name, max_train_tokens=6500)
    project.make(DATASET)
    project.make()
    stats, blend = project.manifest()["datasets"][0]["stats"], project.entry()
    for split in ("val", "train"):
        assert check(project, DATASET, split, {"mine": "web"}) == stats[f"docs_{split}"]
    sources = {"web": "web", "code": "code"}
    assert check(project, "blends/mix", "val", sources) == blend["val"]["docs"]
    for phase in blend["phases"]:
        assert check(project, f"blends/mix/{phase['name']}", "train", sources) == phase["docs"]
    assert {finding.status for finding in verify(project.data)} <= {"ok", "skipped"}
    assert project.make(DATASET) == project.make() == []


@pytest.mark.parametrize("name", ["datatrove", "olmo"])
def test_the_other_formats_keep_a_blends_order(tmp_path, name):
    project = project_in(tmp_path)
    project.make()
    project.make(format=name, data_dir="other")
    expected = open_dataset(project.data / "blends/mix/p1")[1:].tolist()
    found = open_dataset(tmp_path / "other/blends/mix/p1")[: len(expected)].tolist()
    assert found == [2 if id == 1 else id for id in expected]
    assert {path.name for path in (tmp_path / "other/blends/mix").iterdir()} == {
        *("val", "origins", "p1", "p2")
    }
    project.blend["phases"][0]["name"] = "val"
    with pytest.raises(InputError, match="no phase can have that name"):
        project.make(format=name, data_dir="other")


def test_a_blend_may_have_a_format_of_its_own(tmp_path):
    project = project_in(tmp_path, format="megatron", shard_size=10**6)
    blends = project.config["blends"]
    blends["mix"]["phases"].pop()
    blends |= {"own": blends["mix"] | {"format": "olmo"}, "off": blends["mix"] | {"format": None}}
    for name in ("mix", "off"):
        project.make(f"blends/{name}")
    outcome = project.run("data/blends/own", "--set-resources", "shard_olmo:runtime=77")
    shards = 3  # One for training, and one for each source's validation.
    assert outcome.jobs.count("shard_olmo") == outcome.log.count(", runtime=77") == shards
    formats = {each["name"]: each["settings"]["format"] for each in project.manifest()["blends"]}
    assert formats == {"mix": "megatron", "own": "olmo", "off": "llmc"}
    assert check(project, "blends/own", "train", {"web": "web", "code": "code"})


@pytest.mark.parametrize("lost", ["data/**/origins", "data/.build", "data/.build/spool/**/*.lines"])
def test_lost_origins_return_with_the_shards_untouched(tmp_path, lost):
    project = project_in(tmp_path)
    project.make(DATASET)
    project.make()
    before, stamps = project.contents(), project.stamps()
    for path in list(tmp_path.glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (project.data / origins_in(project)[0]).unlink() if origins_in(project) else None
    assert "shard" not in project.make(DATASET) + project.make()
    assert project.contents() == before
    assert all(stamps[name] == now for name, now in project.stamps().items() if ".bin" in name)


@pytest.mark.parametrize(("name", "rewritten"), [("llmc", False), ("olmo", True)])
def test_origins_follow_a_renamed_file_and_a_lower_cap(tmp_path, name, rewritten):
    project = project_in(tmp_path, format=name)
    project.make(DATASET)
    (tmp_path / "web/a.jsonl").rename(tmp_path / "web/c.jsonl")
    (tmp_path / "web/deep").rename(tmp_path / "web/e")
    assert ("shard" in project.make(DATASET)) == rewritten
    check(project, DATASET, "train", {"mine": "web"})
    project.make(DATASET, train_shards=1, shuffle="none")
    assert len(origins_in(project)) == 2
    assert set(pq.read_table(project.data / DATASET / "origins")["file"].to_pylist()) == {"c.jsonl"}


def test_verify_checks_them_and_a_folder_of_shards_is_still_documents(tmp_path):
    project = project_in(tmp_path)
    project.make(DATASET)
    again = {"docs": f"data/{DATASET}", "docs_tokenizer": "byte260", "data_dir": "again"}
    with chdir(tmp_path):
        complete(DATASET, **project.config | again)
    assert list(open_dataset(tmp_path / "again" / DATASET)) == list(
        open_dataset(project.data / DATASET)
    )

    first, second, *_ = (project.data / name for name in origins_in(project))
    first.unlink()
    write(second, second.read_bytes()[:-1])
    found = {(f.status, *f.details["files"]) for f in verify(project.data) if "files" in f.details}
    assert found == {
        (status, str(path.relative_to(project.data)))
        for status, path in (("warning", first), ("damaged", second))
    }
    with pytest.raises(InputError, match="has changed since it was built"):
        project.make(DATASET)


def test_a_last_shard_that_llmc_cannot_read_joins_the_one_before_it(tmp_path, capsys):
    project = project_in(tmp_path, shard_size=5000, max_train_tokens=5100)
    project.make(DATASET)
    [shard] = project.data.glob(f"{DATASET}/*_train_*")
    assert len(read_shard(shard)) == 5100
    assert check(project, DATASET, "train", {"mine": "web"})
    assert "last shard" not in capsys.readouterr().err


def test_an_export_keeps_such_a_shard_and_says_so(tmp_path, capsys):
    project = project_in(tmp_path, docs="web/a.jsonl", shard_size=5000, max_train_tokens=5100)
    write(tmp_path / "web/a.source_manifest.json", b"{}")
    project.make(DATASET)
    assert "train_000001.bin: this last shard has only 100 tokens" in capsys.readouterr().err


def test_curation_leaves_the_lines_of_the_kept_documents(tmp_path):
    project = project_in(tmp_path, where="length(text) > 20", dedup="exact")
    project.make(DATASET)
    project.make()
    assert 20 < check(project, DATASET, "train", {"mine": "web"}) < 150
    for phase in ("p1", "p2"):
        assert check(project, f"blends/mix/{phase}", "train", {"web": "web", "code": "code"})
