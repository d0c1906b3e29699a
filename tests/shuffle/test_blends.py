"""Each order of a blend's sources."""

from contextlib import chdir

import pytest
from support.blends import lowest, texts, without
from support.documents import jsonl
from support.shuffle import EVERYTHING, FILES, ShuffleProject, expected_order, spelled
from support.workflow import Project

from tokenshard.formats import FORMATS
from tokenshard.layout import lengths, shuffled
from tokenshard.steps.preview import Preview
from tokenshard.units import format_size
from tokenshard.verification.checks import verify

CODE = {"0000.jsonl": [*texts("c", 12), "long " * 500], "0001.jsonl": texts("d", 9)}
HELD = lowest(EVERYTHING) + lowest([*CODE["0000.jsonl"], *CODE["0001.jsonl"]])


def project_in(folder, **config):
    project = ShuffleProject(folder, **config)
    project.source("code", *CODE.values())
    project.phases(({"web": 1, "code": 2}, 7000), ({"web": 1, "code": 1}, 5000))
    return project


def by_source(project):
    """Return each source's documents over both phases. One that ends a phase may be cut."""
    found = [each for phase in ("p1", "p2") for each in spelled(project, f"blends/mix/{phase}")]
    return [[text for name, text in found if name == source] for source in ("web", "code")]


def assert_leads(found, expected):
    assert len(expected) >= len(found) > 20
    assert all(whole.startswith(text) for text, whole in zip(found, expected, strict=False))
    assert sum(text != whole for text, whole in zip(found, expected, strict=False)) <= 2


@pytest.mark.parametrize(
    ("name", "shuffle"),
    [
        *((name, "full") for name in FORMATS),
        ("llmc", "file"),
        ("megatron", "file"),
        ("olmo", "window"),
    ],
)
def test_each_epoch_of_each_source_is_in_the_twins_order(tmp_path, name, shuffle):
    project = project_in(tmp_path, format=name, shuffle=shuffle, seed=4)
    project.make()
    web, code = by_source(project)
    epochs = [expected_order(CODE, HELD, shuffle, 4, epoch) for epoch in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert len(code) > 2 * len(epochs[0])
    assert_leads(code, [text for epoch in epochs for text in epoch])
    assert_leads(web, expected_order(FILES, HELD, shuffle, 4))
    held = {text for _, text in spelled(project, "blends/mix", "val")}
    assert held == set(HELD)
    assert {finding.status for finding in verify(project.data)} <= {"ok", "skipped"}
    assert (project.entry()["settings"]["shuffle"], project.runs()) == (shuffle, [])
    assert project.make() == []


def test_the_nearest_key_wins_and_none_keeps_the_order_of_the_files(tmp_path):
    project = project_in(tmp_path)
    project.make()
    usual = project.stamps()
    project.blend.update(shuffle=None, seed=0)
    assert project.make(shuffle="full", seed=9) == []
    project.blend["shuffle"] = "none"
    project.make(shuffle="full")
    web, code = by_source(project)
    assert_leads(web, without(EVERYTHING, HELD))
    assert_leads(code, expected_order(CODE, HELD, "none") * 3)
    assert project.stamps()["blends/mix/val_000000.bin"] == usual["blends/mix/val_000000.bin"]


@pytest.mark.parametrize("shuffle", ["file", "full"])
def test_neither_the_division_of_work_nor_a_later_budget_changes_a_shard(
    tmp_path, monkeypatch, shuffle
):
    project = project_in(tmp_path, shuffle=shuffle, shard_size=4000)
    project.make()
    before, stamps = project.contents(), project.stamps()
    with monkeypatch.context() as patch:
        patch.setattr(lengths, "_RANGE_DOCS", 8)
        patch.setattr(shuffled, "SEGMENT_BYTES", 1500)
        project.make(range_size="6K", data_dir="divided")
    assert Project(tmp_path, data_dir="divided").contents() == before
    project.blend["phases"][1]["tokens"] += 500
    assert "encode" not in project.make()
    changed = {name for name in stamps if project.stamps()[name] != stamps[name]}
    assert {name for name in changed if name.endswith(".bin")} == {"blends/mix/p2/train_000001.bin"}


def test_empty_documents_with_no_tokens_at_all(tmp_path):
    files = {"0000.jsonl": ["", *texts("a", 40), *[""] * 30], "0001.jsonl": [""] * 5}
    config = {"shuffle": "full", "add_bos": False, "shard_size": 100, "range_size": "4K"}
    project = ShuffleProject(tmp_path, files, **config)
    project.phases(({"web": 1}, 500))
    project.make()
    found = bytes(token - 4 for token in project.tokens("blends/mix/p1/*.bin")).decode()
    assert found == "".join(expected_order(files, lowest(texts("a", 40)), "full"))[:500]


@pytest.mark.parametrize("shuffle", ["file", "full"])
def test_curation_comes_first(tmp_path, shuffle):
    files = {name: [*documents, "copy"] for name, documents in FILES.items()}
    project = ShuffleProject(tmp_path, files, shuffle=shuffle, dedup="exact")
    docs = [*without(EVERYTHING, HELD), "copy"]
    project.phases(({"web": 1}, sum(len(text) + 1 for text in docs)))
    project.make()
    assert sorted(project.documents("p1/train")) == sorted(docs)
    dropped = project.entry()["curation"]["sources"][0]["dropped"]
    assert sum(counts["docs"] for counts in dropped.values()) == len(files) - 1


def test_file_fetches_what_is_needed_and_the_plan_says_that_full_fetches_all(tmp_path, hub):
    files = {f"{n:04d}.jsonl": jsonl(texts(f"f{n}-", 10)) for n in range(30)}
    hub.commit("org/web", files)
    project = ShuffleProject(tmp_path, docs="hf://org/web")
    project.phases(({"datasets": [{"name": "web", "path": "hf://org/web"}]}, 700))
    with chdir(tmp_path):
        build = project.new_build(shuffle="full")
        plans = [
            list(Preview.of_blend(build, *each).lines()) for each in (["mix"], ["p1.json", 700])
        ]
        lazy = list(Preview.of_blend(project.new_build(shuffle="file"), "mix").lines())
        plans.append(list(Preview.of_dataset(build, "mine_byte260").lines()))
        assert "must raise max_epochs" in "".join(Preview.of_blend(build, "p1.json", 10**9).lines())
        assert "max_epochs" not in "".join(plans[1])
    size = format_size(sum(map(len, files.values())))
    assert all(f"all of 30 files ({size})" in plan[0] for plan in plans)
    assert f"Still to download, with validation: {size}." in plans[0]
    assert size not in "".join(lazy)
    assert not hub.downloads()
    project.make(shuffle="file")
    assert len(hub.downloads()) <= 8 + 3
    project.make(shuffle="full")
    assert sorted(hub.downloads()) == list(files)
