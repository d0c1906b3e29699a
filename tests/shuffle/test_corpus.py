"""A shuffled corpus, from its documents to its shards."""

import re
import shutil
from contextlib import chdir

import pyarrow.parquet as pq
import pytest
from support.blends import texts
from support.documents import jsonl
from support.shuffle import (
    DATASET,
    EVERYTHING,
    FILES,
    VAL_DOCS,
    VALIDATION,
    ShuffleProject,
    expected_order,
    spelled,
)
from support.workflow import Project

from tokenshard import open_dataset
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS
from tokenshard.layout import lengths, shuffled, sorted_runs, sorting
from tokenshard.verification.checks import verify

either = pytest.mark.parametrize("shuffle", ["window", "file", "full"])


def traced(project, split="train"):
    return [text for _, text in spelled(project, DATASET, split)]


def statuses(project):
    found = verify(project.data, str(project.folder / "web"))
    return {finding.check: finding.status for finding in found}


@either
def test_training_is_in_the_twins_order_and_validation_is_untouched(tmp_path, shuffle):
    project = ShuffleProject(tmp_path, val_bytes=True)
    project.make(DATASET)
    plain = {name: stamp for name, stamp in project.stamps().items() if "_train_" not in name}
    orders = []
    for seed in (0, -5):
        project.make(DATASET, shuffle=shuffle, seed=seed)
        orders.append(project.split("train"))
        assert orders[-1] == expected_order(FILES, VALIDATION, shuffle, seed)
        assert project.make(DATASET, shuffle=shuffle, seed=seed) == []
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(EVERYTHING[VAL_DOCS:])
    changed = {name for name, stamp in plain.items() if project.stamps()[name] != stamp}
    assert changed == {"manifest.json"}
    entry = project.manifest()["datasets"][0]
    assert (entry["settings"]["shuffle"], entry["settings"]["seed"]) == (shuffle, -5)
    assert entry["stats"]["docs_train"] == len(orders[0])
    assert not list(project.data.rglob("*.tokens"))


def test_a_seed_that_only_a_blend_uses_changes_nothing(tmp_path):
    project = ShuffleProject(tmp_path)
    project.make(DATASET)
    assert project.make(DATASET, shuffle=None, seed=3) == []


@pytest.mark.parametrize(
    ("name", "shuffle"), [(name, "full") for name in FORMATS] + [("olmo", "file")]
)
def test_every_format_has_the_order_the_origins_and_an_exact_cap(tmp_path, name, shuffle):
    files = FILES | {"0005.jsonl": ["", "long " * 900, ""]}
    project = ShuffleProject(tmp_path, files, shuffle=shuffle, format=name, max_train_tokens=9500)
    project.make(DATASET)
    *whole, cut = traced(project)
    expected = expected_order(files, VALIDATION, shuffle)
    assert whole == expected[: len(whole)]
    assert expected[len(whole)].startswith(cut)
    assert "long " * 900 in whole
    assert len(open_dataset(project.data / DATASET)) == 9500
    found = statuses(project)
    assert (found["sample"], set(found.values())) == ("ok", {"ok"})


@either
def test_no_division_of_the_work_changes_a_byte(tmp_path, monkeypatch, shuffle):
    files = FILES | {"0005.jsonl": ["long " * 900, *texts("g", 300)]}
    project = ShuffleProject(tmp_path, files, shuffle=shuffle, shard_size=8000)
    assert "shuffle" not in project.make(DATASET)
    monkeypatch.setattr(lengths, "_RANGE_DOCS", 16)
    monkeypatch.setattr(lengths, "_SORTED_DOCS", 50)
    monkeypatch.setattr(lengths, "_UNSPILLED_BYTES", 100)
    monkeypatch.setattr(sorting, "_FEWEST_MERGED", 3)
    monkeypatch.setattr(sorted_runs, "_FENCE_DOCS", 4)
    monkeypatch.setattr(sorted_runs, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(sorted_runs, "_READ_BYTES", 1024)
    monkeypatch.setattr(shuffled, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr(shuffled, "PIECE_TOKENS", 100)
    project.make(DATASET, range_size="4K", data_dir="divided", threads=1)
    divided = Project(tmp_path, data_dir="divided")
    assert divided.contents() == project.contents()
    assert len(list(divided.data.rglob("*.plan"))) > 20
    assert not list(divided.data.rglob("*.run"))


@pytest.mark.parametrize(("shuffle", "name"), [("file", "llmc"), ("full", "megatron")])
def test_a_higher_cap_leaves_full_shards_alone(tmp_path, monkeypatch, shuffle, name):
    monkeypatch.setattr(lengths, "_RANGE_DOCS", 16)
    project = ShuffleProject(tmp_path, shuffle=shuffle, format=name, range_size="8K")
    project.make(DATASET, max_train_tokens=4700)
    before = project.stamps()
    project.make(DATASET)
    changed = {name for name in before if project.stamps()[name] != before[name]}
    assert {name for name in changed if "train_000002" not in name and ".json" not in name} == set()
    assert traced(project) == expected_order(FILES, VALIDATION, shuffle)
    with pytest.raises(InputError, match=r"give only [\d,]+ training tokens"):
        project.make(DATASET, train_shards=50)


def test_file_fetches_what_the_cap_needs_and_full_says_that_it_fetches_all(tmp_path, hub, capsys):
    files = {f"{n:04d}.jsonl": texts(f"f{n}-", 10) for n in range(30)}
    hub.commit("org/web", {name: jsonl(documents) for name, documents in files.items()})
    project = ShuffleProject(tmp_path, files, docs="hf://org/web", max_train_tokens=700)
    project.make(DATASET, shuffle="file")
    read = {file["name"] for file in project.manifest()["docs_meta"]["files"]}
    used = set(pq.read_table(project.data / DATASET / "origins")["file"].to_pylist())
    assert used == read <= set(hub.downloads())
    assert len(hub.downloads()) <= len(used) + 1 < 7
    whole = project.split("train")[:-1]
    assert whole == expected_order(files, files["0000.jsonl"][:VAL_DOCS], "file")[: len(whole)]
    assert statuses(project)["sample"] == "ok"

    capsys.readouterr()
    project.make(DATASET, shuffle="full")
    said = capsys.readouterr().err
    assert len(re.findall("encodes all of 30 files .* is still to download", said)) == 1
    assert sorted(hub.downloads()) == list(files)
    assert project.manifest()["num_docs"] == 300


@either
def test_a_copy_is_dropped_from_the_file_that_is_taken_later(tmp_path, shuffle):
    files = {name: [*documents, "copy", EVERYTHING[0]] for name, documents in FILES.items()}
    files["0000.jsonl"] = FILES["0000.jsonl"]
    curation = {"dedup": "exact", "where": "text NOT LIKE 'f3-1%'"}
    project = ShuffleProject(tmp_path, files, shuffle=shuffle, seed=8, **curation)
    project.make(DATASET)
    marked = {name: [name] for name in files}
    names = expected_order(marked, [], "file", 8) if shuffle == "file" else list(files)
    first = next(name for name in names if name != "0000.jsonl")
    assert (first == "0001.jsonl") == (shuffle != "file")
    kept = {
        name: [t for t in FILES[name] if not t.startswith("f3-1")] + ["copy"] * (name == first)
        for name in files
    }
    assert traced(project) == expected_order(kept, VALIDATION, shuffle, 8)
    assert traced(project, "val") == EVERYTHING[:VAL_DOCS]
    dropped = pq.read_table(project.data / DATASET / "dropped.parquet")
    assert len(dropped) == sum(map(len, files.values())) - sum(map(len, kept.values()))
    assert set(statuses(project).values()) == {"ok"}


def test_verify_notices_shards_that_are_not_the_documents_that_their_origins_name(tmp_path):
    project = ShuffleProject(tmp_path, shuffle="full")
    project.make(DATASET)
    project.make(DATASET, seed=1, data_dir="other")
    name = f"{DATASET}/origins/mine_train_000000.origins.parquet"
    shutil.copy(tmp_path / "other" / name, project.data / name)
    assert statuses(project)["sample"] == "damaged"


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("suffix", "harm", "by_tasks"),
    [
        ("run", "lose", True),
        ("index", "lose", True),
        ("run", "damage", False),
        ("index", "damage", False),
    ],
)
def test_a_stopped_build_makes_again_what_it_lost(tmp_path, suffix, harm, by_tasks):
    project = ShuffleProject(tmp_path, shuffle="full", range_size="8K")
    project.make(f"{DATASET}/mine_train_000000.bin")
    assert len(project.runs()) > 2
    assert len(list(project.data.rglob("*.tokens"))) == 2  # Those with validation documents.
    for run in project.runs():
        (damage if harm == "damage" else type(run).unlink)(run.with_suffix(f".{suffix}"))
    assert ("layout" in project.make(DATASET)) == by_tasks
    assert traced(project) == expected_order(FILES, VALIDATION, "full")
    assert not project.runs()


def test_a_damaged_run_with_a_damaged_plan_costs_one_more_run(tmp_path):
    project = ShuffleProject(tmp_path, shuffle="full", range_size="8K")
    project.make(f"{DATASET}/mine_val_000000.bin")
    for suffix in (".run", ".plan"):
        damage(project.runs()[0].with_suffix(suffix))
    with pytest.raises(InputError, match="Run the same command again"):
        project.make(DATASET)
    project.make(DATASET)
    assert project.split("train") == expected_order(FILES, VALIDATION, "full")


@pytest.mark.parametrize("lost", ["*/*/*train_000001.bin", "*/*/origins", ".build"])
def test_a_finished_folder_gets_back_what_is_deleted(tmp_path, lost):
    project = ShuffleProject(tmp_path, shuffle="full", range_size="8K")
    project.make(DATASET)
    before = project.contents()
    [path] = project.data.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert project.make(DATASET).count("shard") == lost.endswith(".bin")
    assert project.contents() == before


def test_snakemake_runs_each_round_as_jobs(tmp_path):
    files = {"0000.jsonl": texts("a", 40, most_words=160)}
    project = ShuffleProject(tmp_path, files, shuffle="full", shard_size=20000, range_size="8K")
    with chdir(tmp_path):
        assert "shuffle" in project.run(f"data/{DATASET}").jobs
    assert project.split("train") == expected_order(files, files["0000.jsonl"][:VAL_DOCS], "full")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"shuffle": True}, "'none', 'window', 'file' or 'full'"),
        (
            {"shuffle": "file", "shards_from": "published", "num_val_docs": None},
            "shuffle cannot change ready shards",
        ),
    ],
)
def test_refusals(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        ShuffleProject(tmp_path).make(DATASET, **config)
