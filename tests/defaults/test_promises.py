"""Held-out text is never trained on, samples are fair, and a finished phase stays finished.

Each seed gives other documents and settings. Set SEEDS=100:400 to try more of them.
"""

import math
import os
import random
from dataclasses import replace
from itertools import pairwise

import pyarrow.parquet as pq
import pytest
from support.blends import texts
from support.documents import jsonl, write
from support.recipes import (
    QUESTIONS,
    AlreadyTrainedOnError,
    Model,
    Phase,
    Place,
    View,
    random_rows,
)
from support.workflow import Project

from tokenshard.errors import InputError
from tokenshard.formats import FORMATS
from tokenshard.layout import lengths
from tokenshard.sources import groups
from tokenshard.verification.checks import verify

SHUFFLES = [None, "none", "window", "file", "full"]
pytestmark = pytest.mark.parametrize("seed", range(*map(int, os.getenv("SEEDS", "0:3").split(":"))))


@pytest.fixture
def rng(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(groups, "BLOCK_BYTES", rng.choice([30, 200, 10**6]))
    monkeypatch.setattr(groups, "WINDOW_BYTES", rng.choice([600, 1500, 10**6]))
    monkeypatch.setattr(lengths, "_RANGE_DOCS", rng.choice([16, 10**4]))
    return rng


@pytest.fixture
def project(project, rng):
    del project.config["docs"]
    project.config |= {"shard_size": rng.choice([700, 5000]), "range_size": random_range_size(rng)}
    for name, question in QUESTIONS.items():
        write(project.folder / f"{name}.jsonl", jsonl([question]))
    return project


def random_range_size(rng):
    return rng.choice([None, None, 1000, 4000])


def random_view(rng, place, others=()):
    score, dedup = rng.choice([0, 0, 1, 2]), rng.choice(["none", "none", "exact"])
    lengths = rng.choice([(0, None), (0, None), (0, None), (12, None), (0, 24), (8, 40)])
    against = rng.choice([None, None, None, *(each for each in others if each is not place)])
    return View(place, score, dedup, *lengths, against)


def random_questions(rng):
    return tuple(name for name in QUESTIONS if rng.random() < 0.3)


def random_blend(rng, project, hub):
    """Save some sources, which share texts, and return them with some phases."""
    known = []
    places = [Place.random(rng, name, known, rng.random() < 0.25) for name in "abc"]
    views, phases = [random_view(rng, rng.choice(places), places) for _ in range(4)], []
    for number in range(rng.randint(2, 3)):
        weights = {view: rng.randint(1, 4) for view in rng.sample(views, rng.randint(1, 3))}
        phases.append(Phase(weights, rng.randint(200, 4000), random_questions(rng)))
        if rng.random() < 0.25:
            places.append(Place(f"v{number}", False, {"0.jsonl": random_rows(rng, 4, known)}, {}))
            phases[-1].valid = [View(places[-1])]
    for place in places:
        place.save(project.folder, hub)
    project.blend.update(max_epochs=100, shuffle=rng.choice(SHUFFLES), seed=0, val_docs=None)
    if project.blend["shuffle"] != "none":
        project.blend["seed"] = rng.randrange(3)
    if not phases[0].valid:
        project.blend["val_docs"] = rng.choice([None, None, 4])
    return places, phases


def set_phases(project, phases):
    def content(phase):
        train = [view.entry(weight) for view, weight in phase.weights.items()]
        return {"train": train, "valid": [view.entry() for view in phase.valid]}

    project.phases(*((content(phase), phase.tokens) for phase in phases))
    for settings, phase in zip(project.blend["phases"], phases, strict=True):
        settings["decontaminate"] = [f"{name}.jsonl" for name in phase.questions]


def assert_sound_and_repeatable(rng, project, target):
    assert "damaged" not in {finding.status for finding in verify(project.data)}
    project.make(target, data_dir="elsewhere", range_size=random_range_size(rng), threads=1)
    other = Project(project.folder, data_dir="elsewhere").contents()
    moved = {name: data.replace(b"/elsewhere/", b"/data/") for name, data in other.items()}
    assert moved == project.contents()  # Megatron's blend.json has absolute paths.


def test_a_blend_grows_phase_by_phase_as_the_model_says(rng, project, hub):
    _, phases = random_blend(rng, project, hub)
    blend, finished, expected = project.blend, {}, []
    model = Model(blend["shuffle"] or "window", blend["seed"], blend["val_docs"])
    for number, phase in enumerate(phases, start=1):
        set_phases(project, phases[:number])
        try:
            expected.append(model.run(phase))
        except AlreadyTrainedOnError:
            before = project.stamps()
            with pytest.raises(InputError, match="in the files of an earlier phase"):
                project.make()
            assert project.stamps() == before
            return
        project.make()
        assert project.documents("val") == model.validation
        assert [project.documents(f"p{n + 1}/train") for n in range(number)] == expected
        assert not model.held & {text for each in expected for text in each[:-1]}
        listed = project.entry()["phases"][-1]["sources"]
        for view, source in zip(phase.weights, listed, strict=True):
            is_curated_alike = all(each.questions == phase.questions for each in phases[:number])
            if is_curated_alike and (epochs := model.epochs(view)) is not None:
                assert source["epochs"] == pytest.approx(epochs, abs=1e-6)
        assert project.stamps().items() >= finished.items()
        finished = {n: s for n, s in project.stamps().items() if n.startswith("blends/mix/p")}
    assert_sound_and_repeatable(rng, project, "blends/mix")


def test_a_finished_phase_stays_in_any_format_and_with_near_matching(rng, project, hub):
    _, phases = random_blend(rng, project, hub)
    project.blend["format"], finished = rng.choice(list(FORMATS)), {}
    for phase in phases:
        phase.weights = {replace(view, dedup="near"): n for view, n in phase.weights.items()}
        phase.valid = phase.valid if phase is phases[0] else []
    for number in 1, len(phases):
        set_phases(project, phases[:number])
        project.blend["phases"][0]["decontaminate"] = ["validation", "quiz.jsonl"]
        project.make()
        assert project.contents().items() >= finished.items()
        finished = {name: data for name, data in project.contents().items() if "/p1/" in name}
    assert_sound_and_repeatable(rng, project, "blends/mix")


def test_a_dataset_follows_the_model_as_its_cap_and_files_grow(rng, project, hub):
    known, shuffle, questions = [], rng.choice(SHUFFLES), random_questions(rng)
    place = Place.random(rng, "web", known, rng.random() < 0.3)
    view = random_view(rng, place)
    project.config |= view.keys | {"docs": place.path, "shuffle": shuffle}
    project.config["decontaminate"] = [f"{name}.jsonl" for name in questions]

    def build(cap):
        project.config["max_train_tokens"] = cap
        train, val = project.build()
        model = Model(shuffle or ("window" if cap else "none"))
        expected = model.run(Phase({view: 1}, cap or math.inf, questions), once=True)
        assert (train, val) == (expected, model.validation)
        assert not model.held & set(train[:-1])
        return train, val

    place.save(project.folder, hub)
    whole, _ = build(None)
    tokens = sum(len(text) + 1 for text in whole)
    few, many = (build(cap)[0] for cap in sorted(rng.sample(range(1, tokens), 2)))
    assert "\0".join(many).startswith("\0".join(few))
    if not place.remote:
        place.train[rng.choice(["train-0.jsonl", "train-99.jsonl"])] = random_rows(rng, 150, known)
        place.train = dict(sorted(place.train.items()))
        place.save(project.folder, hub)
        assert not set(build(rng.choice([None, tokens // 2]))[1]) & set(whole)
    assert_sound_and_repeatable(rng, project, project.DATASET)


def test_a_tokenizers_sample_has_no_held_out_text_of_any_phase(rng, project, hub):
    places, phases = random_blend(rng, project, hub)
    for phase in phases[1:]:
        phase.valid = []
    if any(view.is_bucket for phase in phases for view in phase.weights):
        project.blend["val_docs"] = None  # The sample may leave a bucket too few for a count.
    entries = [view.entry() for view in {random_view(rng, place): 1 for place in places[:3]}]
    own = {"kind": "bpe", "vocab_size": 270, "train_bytes": rng.choice([1500, 10**6])}
    own["train_on"] = project.blend_file("sample.json", {"datasets": entries})
    project.config["tokenizers"], project.blend["tokenizer"] = {"own": own}, "own"
    set_phases(project, phases[:1])
    sample = project.sample("own")
    assert sample == project.sample("own", data_dir="elsewhere", range_size=rng.choice([500, 2000]))
    set_phases(project, phases)
    assert project.sample("own") == sample
    project.make()
    files = {
        place.name: place.train | {f"{s}.jsonl": r for s, r in place.splits.items()}
        for place in places
    }

    def read(pattern):
        paths = project.data.glob(f"blends/mix/{pattern}_*.parquet")
        origins = (row for path in paths for row in pq.read_table(path).to_pylist())
        return {files[o["source"].split("-")[0]][o["file"]][o["line"] - 1]["text"] for o in origins}

    held = read("origins/val")
    assert held and not held & (set(sample) | read("p*/origins/train"))
    named = (rows for place in places[:3] for rows in place.splits.values())
    assert not set(sample) & {row["text"] for rows in named for row in rows}


def test_validation_caps_budgets_and_samples_take_from_all_of_a_source(rng, project, monkeypatch):
    monkeypatch.setattr(groups, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(groups, "WINDOW_BYTES", 16 * 2000)
    code = rng.randint(3000, 7000)
    documents = texts(f"c{code}-", code) + texts(f"p{code}-", 10_000 - code)
    cuts = [0, *sorted(rng.sample(range(1, 10_000), rng.randrange(6))), 10_000]
    project.source("web", *(documents[low:high] for low, high in pairwise(cuts)))
    project.config |= {"docs": "web", "range_size": None, "shard_size": 10**6}
    project.config["tokenizers"] = {
        "own": {"kind": "bpe", "vocab_size": 270, "train_bytes": 20_000}
    }
    project.blend.update(val_docs=None, seed=code)
    project.phases(({"web": 1}, 20_000))
    project.make()
    parts = [*project.build(max_train_tokens=20_000)]
    parts += [project.documents("p1/train"), project.documents("val"), project.sample("own")]
    for part in parts:
        share = sum(text[:1] == "c" for text in part) / len(part)
        assert share == pytest.approx(code / 10_000, abs=0.16)
