"""A filter does what it says, and a setting with no effect is refused."""

import json

import pytest
from support.blends import texts
from support.curation import ITEMS
from support.documents import jsonl, write
from support.workflow import Project

from tokenshard import read_shard
from tokenshard.errors import InputError

CLEAN = texts("d", 100)
PLANTED = [f"Quoted: {item}" for item in ITEMS[:2]]


@pytest.fixture
def project(project):
    project.source("web", CLEAN + PLANTED)
    project.config["num_val_docs"] = 0
    return project


@pytest.mark.parametrize(
    ("files", "kept"),
    [
        ({"train": [0], "test": [1]}, [0]),
        ({"train": [2], "validation": [0], "test": [1]}, []),
        ({"train": [0]}, [1]),
        ({"test": [1]}, [0]),
    ],
)
def test_a_benchmark_is_its_test_and_validation_or_its_only_split(project, hub, files, kept):
    items = {f"{split}.jsonl": jsonl(ITEMS[n] for n in own) for split, own in files.items()}
    hub.commit("org/quiz", items)
    train, _ = project.build(decontaminate=["hf://org/quiz"])
    assert train == CLEAN + [PLANTED[number] for number in kept]


@pytest.mark.parametrize("shuffle", ["none", "window"])
def test_a_phase_has_its_own_benchmarks_even_after_one_that_skipped_a_source(project, shuffle):
    write(project.folder / "quiz.jsonl", jsonl(ITEMS[:2]))
    project.source("other", texts("o", 20))
    project.blend.update(shuffle=shuffle, val_docs=0)
    project.phases(({"web": 1}, 1), ({"other": 1, "web": 1}, 1), ({"web": 1}, 6000))
    project.blend["phases"][0]["decontaminate"] = ["quiz.jsonl"]
    project.blend["phases"][2]["decontaminate"] = ["quiz.jsonl"]
    project.make()
    assert set(project.documents("p3/train")[:-1]) == set(CLEAN)


@pytest.mark.parametrize("shuffle", ["none", "window"])
def test_what_phases_drop_is_listed_alike_for_any_range_size(project, shuffle):
    project.source("web", [*CLEAN[:9], PLANTED[1], *CLEAN[9:], *PLANTED])
    project.blend.update(shuffle=shuffle, val_docs=0)
    project.phases(({"web": 1}, 100), ({"web": 1}, 1000))
    for phase, item in zip(project.blend["phases"], ITEMS, strict=False):
        phase["decontaminate"] = [write(project.folder / f"{item[:2]}.jsonl", jsonl([item])).name]
    project.make()
    project.make(data_dir="other", range_size=500)
    assert Project(project.folder, data_dir="other").contents() == project.contents()


def test_a_text_file_of_questions_needs_a_separator(project):
    write(project.folder / "quiz.txt", "\n".join(ITEMS).encode())
    with pytest.raises(InputError, match=r"(?s)quiz.txt has several lines.*text_separator"):
        project.build(decontaminate=["quiz.txt"])
    assert project.build(decontaminate=[{"path": "quiz.txt", "text_separator": "\n"}])[0] == CLEAN


def test_a_file_that_lacks_the_field_stops_unless_the_condition_handles_that(project):
    rows = [{"text": "five", "score": 5}, {"text": "one", "score": 1}, {"text": "six", "grade": 6}]
    for number, own in enumerate([rows[:2], rows[2:]]):
        write(project.folder / f"web/{number:04d}.jsonl", "\n".join(map(json.dumps, own)).encode())
    with pytest.raises(InputError, match=r"0001.jsonl.* 'score'"):
        project.build(where="score >= 2")
    assert project.build(where="coalesce(score, grade) >= 2")[0] == ["five", "six"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_val_docs": 102}, "no document is left to train on"),
        ({"num_val_docs": 102, "shuffle": "file"}, "no document is left to train on"),
        ({"where": "length(text) > 9999"}, "Check `where`"),
        ({"seed": 1, "blends": {}}, "`seed` has no effect"),
        ({"text_separator": "\n", "blends": {}}, "`text_separator` has no effect"),
        ({"decontaminate": ["validation"]}, "no document is held out"),
        (
            {"docs": None, "num_val_docs": None, "shards_from": "published", "blends": {}},
            "shard_size",
        ),
    ],
)
def test_a_dataset_stops_for_what_comes_to_nothing(project, hub, config, message):
    with pytest.raises(InputError, match=message):
        project.build(**config)
    assert not list(project.data.glob("datasets/*/*.bin"))


@pytest.mark.parametrize(
    ("blend", "entry", "message"),
    [
        ({"shuffle": "none", "seed": 1}, {}, "`seed` has no effect"),
        ({"text_separator": "\n"}, {}, "`text_separator` has no effect with no plain"),
        ({}, {"text_separator": "\n"}, "`text_separator` has no effect"),
        ({}, {"filter": "score > 3"}, "the key 'filter' is unknown"),
    ],
)
def test_so_does_a_blend(project, blend, entry, message):
    project.blend.update(blend)
    project.phases(({"datasets": [{"name": "web", "path": "web"} | entry]}, 100))
    with pytest.raises(InputError, match=message):
        project.make()


def test_a_corpus_with_no_cap_keeps_its_order_and_the_run_says_so(project, capsys):
    assert project.build()[0] == CLEAN + PLANTED
    assert "The documents keep their order" in capsys.readouterr().err


def test_an_inherited_key_needs_an_effect_only_somewhere(project):
    write(project.folder / "lines.txt", "\n".join(texts("t", 50)).encode())
    project.phases(({"web": 1, "lines.txt": 1}, 1000))
    project.config |= {"text_separator": "\n", "seed": 1}
    project.make()
    assert {text[0] for text in project.documents("p1/train")[:-1]} >= {"d", "t"}
    assert project.build()[0] == CLEAN + PLANTED


@pytest.mark.parametrize(
    ("tail", "sidecar", "sizes"),
    [(100, False, [1600, 1700]), (101, False, [1600, 1600, 101]), (5, True, [1600, 1600, 5])],
)
def test_a_very_short_tail_joins_the_shard_before_it_but_in_an_export(
    project, tail, sidecar, sizes
):
    project.source("web", documents := ["a" * 1999, "b" * (1199 + tail)])
    if sidecar:
        write(project.folder / "web/0000.source_manifest.json", b"{}")
    assert project.build(shard_size=1600)[0] == documents
    assert [
        len(read_shard(path)) for path in sorted(project.data.glob("datasets/*/*.bin"))
    ] == sizes
