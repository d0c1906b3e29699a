"""What trainers are told about shards changes with the shards, and only with them."""

import json
import shutil
from pathlib import Path

import pytest
from support.blends import BlendProject, texts


@pytest.fixture
def project(tmp_path):
    project = BlendProject(tmp_path / "first", format="megatron", shard_size=10**5)
    project.source("web", texts("web", 150))
    project.source("code", texts("code", 100))
    project.phases(({"web": 1}, 1000), ({"code": 1}, 1000))
    project.make()
    return project


def prefixes(project, phase):
    found = json.loads((project.data / "blends/mix" / phase / "blend.json").read_text())
    assert all(Path(f"{prefix}.idx").is_file() for prefix in found["train"][1::2] + found["valid"])
    return found["train"][1::2]


def fingerprints(project):
    return [each["fingerprint"] for each in (project.entry(), *project.entry()["phases"])]


def test_paths_and_fingerprints_follow_the_content(project):
    before, first, second = fingerprints(project), prefixes(project, "p1"), prefixes(project, "p2")
    project.blend["phases"][1]["tokens"] = 1500
    project.make()
    changed = [old != new for old, new in zip(before, fingerprints(project), strict=True)]
    assert changed == [True, False, True]
    assert prefixes(project, "p1") == first
    assert Path(prefixes(project, "p2")[0]).name == Path(second[0]).name
    assert not Path(f"{second[0]}.idx").exists()

    del project.blend["phases"][1]
    project.make()
    assert not (project.data / "blends/mix/p2").exists()


def test_a_copy_has_the_same_fingerprints_and_paths_of_its_own(project, tmp_path):
    before = fingerprints(project)
    copy = BlendProject(shutil.copytree(project.folder, tmp_path / "copy"))
    copy.config = project.config
    shutil.rmtree(project.folder)
    copy.make()
    assert fingerprints(copy) == before
    assert prefixes(copy, "p1")[0].startswith(str(copy.data))


def test_a_source_with_too_little_validation_is_named(project, capsys):
    project.source("web", [text * 200 for text in texts("web", 150)])
    capsys.readouterr()
    project.make()
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "blend.json" in line]
    assert "val_code_000000" in warning
    assert "val_web" not in warning


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("hf://org/tok", "org/tok"),
        ("hf://org/tok/v2/tokenizer.json", "tokenizers/mine"),
        ("hf://org/tok@old", "tokenizers/mine"),
    ],
)
def test_nanotron_is_sent_to_the_tokenizer_that_was_used(hub, tmp_path, model, name):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({piece: number for number, piece in enumerate(alphabet)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<|endoftext|>"])
    files = dict.fromkeys(["tokenizer.json", "v2/tokenizer.json"], made.to_str())
    for branch in ("main", "old"):
        hub.commit("org/tok", files, "model", branch)
    project = BlendProject(tmp_path, format="datatrove", tokenizers={"mine": {"model": model}})
    project.blend["tokenizer"] = "mine"
    project.source("web", texts("web", 150))
    project.phases(({"web": 1}, 1000))
    project.make()
    assert min(project.data.rglob("*.metadata")).read_text().startswith(f"{name}|")
