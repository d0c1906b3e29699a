"""What the shards of a blend hold."""

import gzip
import json
import shutil
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest
from support.blends import BlendProject, decoded, lowest, texts, without
from support.documents import jsonl, write, write_parquet
from support.shuffle import expected_order

from tokenshard import read_shard
from tokenshard.errors import InputError

WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.1}
LATER = {"c": 1, "b": 0, "a": 7}
A, B, C = texts("a", 300), texts("b", 100, 80), texts("c", 13)
EPOCH_OF_C = sum(len(text) + 1 for text in without(C, lowest(C)))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("tokenshard.sources.groups.BLOCK_BYTES", 100)
    monkeypatch.setattr("tokenshard.sources.groups.WINDOW_BYTES", 500)


def numbers(documents, label):
    return [int(text.split()[0][1:]) for text in documents if text[0] == label]


def entry(name, **keys):
    return {"name": name, "path": name, **keys}


def test_one_warning_names_the_sources_that_a_phase_never_reaches(project, capsys):
    project.phases((WEIGHTS, 2))  # The first document fills the budget.
    project.make()
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "too short" in line]
    assert "any document from b, c." in warning


def test_budgets_shares_and_the_order_of_sources(project):
    project.phases((WEIGHTS, 5003), (LATER, 1500))
    project.make()
    for described, weights, budget in zip(
        project.entry()["phases"], (WEIGHTS, LATER), (5003, 1500), strict=True
    ):
        tokens = project.tokens(described["glob"])
        assert len(tokens) == described["tokens"] == budget
        assert described["shards"] == {5003: 5, 1500: 2}[budget]  # A tail of 3 joins the fifth.
        exact = {name: Fraction(str(weight)) for name, weight in weights.items() if weight}
        taken = dict.fromkeys(exact, 0)
        for text in decoded(tokens):
            total = sum(taken.values()) / sum(exact.values())
            name = max(exact, key=lambda name: exact[name] * total - taken[name])
            assert text[:1] in name
            taken[name] += len(text) + 1
        assert {each["name"]: each["tokens"] for each in described["sources"]} == taken
        assert [each["share"] for each in described["sources"]] == [
            n / budget for n in taken.values()
        ]
        assert described["docs"] == tokens.count(1)


def test_phases_go_on_and_repeat_only_after_a_whole_epoch(project):
    project.phases(({"c": 1}, 310), ({"c": 1}, 500))
    project.make()
    first, second = project.documents("p1/train"), project.documents("p2/train")
    [cut] = [text for text in texts("c", 13) if text.startswith(first[-1])]
    assert project.entry()["phases"][0]["dropped_tokens"] == len(cut) - len(first[-1]) > 0
    order = numbers([*first, *second[:-1]], "c")
    assert sorted(order[:10]) == sorted(order[10:20]) == numbers(without(C, lowest(C)), "c")
    assert order[:10] != order[10:20]
    assert project.entry()["phases"][1]["sources"][0]["epochs"] == (len(order) + 1) / 10


@pytest.mark.parametrize("seed", [0, 1])
def test_windows_are_drawn_from_all_the_files(project, seed):
    files = {f"{n:04d}.jsonl": texts("d", 200)[40 * n : 40 * n + 40] for n in range(5)}
    project.source("d", *files.values())
    project.blend.update(val_docs=0, seed=seed)
    project.phases(({"d": 1}, sum(len(text) + 1 for text in texts("d", 200))))
    project.make()
    assert project.documents("p1/train") == expected_order(files, [], "window", seed)
    order = numbers(project.documents("p1/train"), "d")
    assert sorted(order) == list(range(200))
    assert {number // 40 for number in order[:40]} == set(range(5))


def test_budgets_ranges_and_memory_never_change_the_order(project, tmp_path, monkeypatch):
    project.phases((WEIGHTS, 6000))
    project.make()
    whole = project.tokens("blends/mix/p1/*.bin")
    monkeypatch.setattr("tokenshard.layout.shuffled.SEGMENT_BYTES", 100)
    other = BlendProject(tmp_path / "other", range_size=700, shard_size=97)
    for name in WEIGHTS:
        shutil.copytree(project.folder / name, other.folder / name)
    for path in (other.folder / "a").iterdir():
        path.write_bytes(gzip.compress(path.read_bytes()))
    write_parquet(other.folder / "b/0000.jsonl", texts("b", 100, 80), row_group_size=7)
    other.phases((WEIGHTS, 2500))
    other.make()
    assert other.tokens("blends/mix/p1/*.bin") == whole[:2500]


def test_validation_is_from_every_source_and_in_no_phase(project):
    overlapping = entry("again", path="a/0001.jsonl")
    project.phases(({"a": 1, "b": 1}, 16_000), ({"datasets": [entry("c"), overlapping]}, 1000))
    project.make()
    held = project.documents("val")
    assert held[:9] == [*lowest(A), *lowest(B), *lowest(C)]
    assert held[9:] == [text for text in lowest(A[2:150]) if text in lowest(A)]
    trained = project.documents("p1/train") + project.documents("p2/train")
    assert set(trained) >= set(without(A, held))
    assert not set(trained) & set(held)


def test_a_files_own_lists_replace_validation(project):
    lists = {
        "train": [entry("a")],
        "valid": [entry("c")],
        "test": [entry("a", path="a/0000.jsonl")],
    }
    project.phases((lists, 9000))
    del project.blend["val_docs"]
    project.make()
    assert project.documents("val") == texts("c", 13)
    assert project.documents("test") == texts("a", 2)
    assert set(project.documents("p1/train")[:-1]) == set(texts("a", 300)[2:])


def test_one_source_under_two_names_repeats_nothing(project):
    project.phases(({"datasets": [entry("a"), entry("b"), entry("twin", path="./a/")]}, 6000))
    project.make()
    assert max(Counter(project.documents("p1/train")).values()) == 1
    merged = project.entry()["phases"][0]["sources"][0]
    assert (merged["name"], merged["planned_share"]) == ("a + twin", 2 / 3)


def test_a_source_may_have_a_limit_of_epochs_of_its_own(project):
    project.blend["max_epochs"] = 2
    for limit, refusal in [(1.5, "max_epochs is 1.5"), (0, "`max_epochs` cannot be 0")]:
        project.phases(({"datasets": [entry("c", max_epochs=limit)]}, 2 * EPOCH_OF_C))
        with pytest.raises(InputError, match=refusal):
            project.make()
    for limit, epochs in [(3, 3), (None, 6)]:
        project.phases(({"datasets": [entry("c", max_epochs=limit)]}, epochs * EPOCH_OF_C))
        project.make()
        assert set(Counter(project.documents("p1/train")).values()) == {epochs}


def test_too_many_epochs_show_the_plan(project):
    project.blend["max_epochs"] = 2
    project.phases(({"c": 1}, EPOCH_OF_C), ({"c": 1}, EPOCH_OF_C + 1))
    with pytest.raises(
        InputError, match=r"(?s)p2.json: datasets\[0\] \(c\): .*phase p2\..*max_epochs is 2.*p2: "
    ):
        project.make()
    assert not list(project.data.glob("blends/**/*.bin"))
    project.phases(({"c": 1}, EPOCH_OF_C), ({"c": 1}, EPOCH_OF_C))
    project.make()
    assert set(Counter(project.documents("p[12]/train")).values()) == {2}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (entry("c", subset="x"), "no subset 'x'"),
        (entry("c", path="absent"), "no such file or folder"),
        (entry("c", path="a/0000.jsonl"), "there are only 2 documents"),
        (
            entry("c", where="text LIKE 'c2 %' OR text LIKE 'c1 %' OR text LIKE 'c3 %'"),
            "no document is left",
        ),
        (entry("c", text_field="body"), "0000.jsonl:1: no field 'body'"),
        (entry("c", path="t.parquet"), r"no column 'text' \(it has 'id', 'body'\)"),
    ],
)
def test_a_sources_fault_names_its_entry(project, source, message):
    write_parquet(project.folder / "t.parquet", ["x"], "body")
    project.phases(({"datasets": [entry("b"), source]}, 2000))
    with pytest.raises(InputError, match=r"^p1.json: datasets\[1\] \(c\): .*" + message):
        project.make()


def test_skipped_lines_are_listed(project):
    write(project.folder / "c/0000.jsonl", b"oops\n" + jsonl(texts("c", 13)))
    project.phases(({"c": 1}, 100))
    project.make(on_bad_doc="skip")
    [source] = project.entry()["sources"]
    assert (source["docs_skipped"], source["files"][0]["skipped"][0][0]) == (1, 1)


def test_a_blend_never_reads_docs(project):
    project.blend["tokenizer"] = "sp1024"
    project.phases((WEIGHTS, 100))
    with pytest.raises(InputError, match="a `model`, or a `train_on`"):
        project.make()


def test_changed_documents_and_a_damaged_spool(project):
    project.phases(({"b": 1}, 500), ({"c": 1}, 200))
    project.make()
    before, contents = project.stamps(), project.contents()
    (project.folder / "b/0000.jsonl").touch()
    assert "shard" not in project.make()
    assert project.stamps() == before

    for path in project.data.glob(".build/spool/**/*.tokens"):
        path.write_bytes(bytes(path.stat().st_size))
    (project.data / "blends/mix/p1/train_000000.bin").unlink()
    project.make()
    assert project.contents() == contents

    project.source("b", texts("x", 100))
    project.blend["phases"].pop()
    project.make()
    assert {text[0] for text in project.documents("p1/train")} == {"x"}
    assert not (project.data / "blends/mix/p2").exists()


def test_one_shard_is_a_target(project):
    project.phases((WEIGHTS, 3000))
    project.make("blends/mix/p1/train_000001.bin")
    assert [name for name in project.files() if ".bin" in name] == [
        "blends/mix/p1/train_000001.bin"
    ]
    with pytest.raises(InputError, match="no such shard"):
        project.make("blends/mix/p1/train_000003.bin")


def test_megatron_gets_each_source_apart(project):
    entries = [entry("../a", path="a", weight=3), entry("..?a", path="b"), entry("c", weight=1e-9)]
    project.phases(({"datasets": entries}, 5000))
    project.make()
    *mixed, cut = project.documents("p1/train")
    project.make(format="megatron")
    blend = json.loads((project.data / "blends/mix/p1/blend.weighted.json").read_text())
    plain = json.loads((project.data / "blends/mix/p1/blend.json").read_text())
    assert plain == blend | {"valid": blend["valid"][1::2]}
    assert blend["test"] is None

    def read(split):
        documents, weights = [], Counter()
        for weight, prefix in zip(blend[split][::2], blend[split][1::2], strict=True):
            assert Path(prefix).is_relative_to(project.data / "blends/mix")
            ids = read_shard(Path(prefix + ".bin")).tolist()
            assert ids[-1] == 2
            own = decoded([1, *(1 if token == 2 else token for token in ids[:-1])])
            [source] = {text[0] for text in own}
            weights[source] += float(weight)
            documents += own
        return documents, weights

    documents, weights = read("train")
    [extra] = set(documents) - set(mixed)
    assert len(documents) == len(mixed) + 1 and extra.startswith(cut)
    assert (weights["a"], weights["b"]) == pytest.approx((0.75, 0.25))
    assert read("valid")[0] == [*lowest(A), *lowest(B), *lowest(C)]
    assert not (project.data / "blends/mix/val_000000.bin").exists()
    assert project.make(format="megatron") == []
