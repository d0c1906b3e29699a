"""`tokens: all`, shards that blends share, and validation for each source."""

import json
from collections import Counter

import pytest
from support.blends import texts

from tokenshard import open_dataset
from tokenshard.errors import InputError
from tokenshard.steps.preview import Preview
from tokenshard.verification.checks import verify


def documents(project, pattern):
    """Return the documents of shards whose format puts an end token after each."""
    data = b"".join(path.read_bytes()[::2] for path in sorted(project.data.glob(pattern)))
    return [bytes(byte - 4 for byte in each).decode() for each in data.split(b"\2")[:-1]]


def test_all_takes_each_source_once_and_leaves_the_weights_to_the_trainer(project, monkeypatch):
    project.blend |= {"format": "megatron", "val_docs": 0}
    project.phases(({"a": 3, "c": 1}, "all"))
    project.make()
    for name, docs in {"a": 300, "c": 13}.items():
        written = documents(project, f"blends/mix/p1/train_{name}_*.bin")
        assert sorted(written) == sorted(texts(name, docs))
    assert [each["epochs"] for each in project.entry()["phases"][0]["sources"]] == [1, 1]

    project.phases(({"a": 1, "c": 4}, "all"))
    assert not {"encode", "shard"} & set(project.make())
    listed = json.loads((project.data / "blends/mix/p1/blend.json").read_text())["train"]
    weights = zip(listed[::2], listed[1::2], strict=True)
    assert sum(float(w) for w, stem in weights if "train_c_" in stem) == pytest.approx(0.8)
    monkeypatch.chdir(project.folder)
    preview = Preview.of_blend(project.new_build(), "mix")
    rows = [line.split() for line in preview.lines() if line.startswith(("  a", "  c"))]
    assert [(row[2], row[4]) for row in rows] == [("all", "1")] * 2 and not preview.faults


def test_all_is_a_whole_epoch_between_other_phases(project):
    project.blend |= {"format": "olmo", "val_docs": 0, "max_epochs": 3}
    project.phases(({"a": 1}, 500), ({"a": 1}, "all"), ({"a": 1}, 500))
    project.make()
    assert sorted(documents(project, "blends/mix/p2/train/*.npy")) == sorted(texts("a", 300))
    assert max(Counter(documents(project, "blends/mix/p3/train/*.npy")).values()) == 1
    project.blend["max_epochs"] = 1
    with pytest.raises(InputError, match="runs out in the phase p2"):
        project.make()


def test_all_is_refused_where_the_format_would_have_to_mix(project):
    project.phases(({"a": 1, "c": 1}, "all"))
    with pytest.raises(InputError, match=r"`tokens: all`.*\n.*format: megatron"):
        project.make()


def test_blends_store_the_same_shards_once_and_stay_independent(project):
    project.phases(({"a": 1}, 2000), ({"b": 1}, 1000))
    first, second = project.blend["phases"]
    project.config["blends"]["other"] = project.blend | {
        "phases": [first, second | {"tokens": 900}]
    }
    project.make()
    project.make("blends/other")

    def is_shared(name):
        return (project.data / "blends/mix" / name).samefile(project.data / "blends/other" / name)

    assert is_shared("p1/train_000001.bin") and not is_shared("p2/train_000000.bin")
    assert project.make() == project.make("blends/other") == []
    before = project.tokens("blends/other/p1/*.bin")
    project.blend["seed"] = 1
    project.make()
    assert (
        project.tokens("blends/other/p1/*.bin") == before != project.tokens("blends/mix/p1/*.bin")
    )


def test_olmo_has_validation_for_each_source(project):
    project.blend["format"] = "olmo"
    project.phases(({"b": 1, "a": 1}, 1000))
    project.make()
    for name in "ab":
        assert [text[0] for text in documents(project, f"blends/mix/val/val_{name}_*.npy")] == [
            name
        ] * 3
    assert len(open_dataset(project.data / "blends/mix", "val")) == project.entry()["val"]["tokens"]
    assert not [each for each in verify(project.data) if each.status == "damaged"]
