"""Blends through Snakemake and the `plan` command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import s3
from support.blends import lowest, texts, without
from support.documents import jsonl
from support.hub import go_offline

from tokenshard.errors import InputError
from tokenshard.steps.preview import Preview

REPOSITORY = Path(__file__).resolve().parents[2]


def plan(project, *arguments):
    project.command()  # Writes the config.
    command = [sys.executable, "-m", "tokenshard", "plan", *arguments, "--configfile", "test.yaml"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def row(output, name):
    return next(line.split() for line in output.splitlines() if line.split()[:1] == [name])


def test_only_what_a_change_touches_is_redone(project):
    project.config["tokenizers"] = {"bpe300": {"train_on": "languages.json"}}
    project.blend_file("languages.json", {"a": 1, "b": 1, "c": 0.1})
    project.blend["tokenizer"] = "bpe300"
    project.config["shard_size"] = 2000
    first = ({"a": 2, "b": 1}, 3000)
    project.phases(first, ({"a": 1, "b": 1}, 1000))
    assert "draw_sample" in project.run(project.TARGET, "-n").jobs
    assert not project.data.exists()
    project.run(project.TARGET)
    assert len(project.tokens("blends/mix/p1/*.bin")) == 3000
    stamps, spooled = project.stamps(), project.spooled()
    assert project.run(project.TARGET + "/").jobs == []

    project.phases(first, ({"a": 1, "b": 5}, 1200))
    jobs = project.run(project.TARGET).jobs
    assert sorted(jobs) == ["finish", "layout", "plan", "shard"]
    changed = {name for name, stamp in project.stamps().items() if stamp != stamps[name]}
    assert changed == {
        "manifest.json",
        "blends/mix/p2/train_000000.bin",
        "blends/mix/p2/origins/train_000000.origins.parquet",
    }
    assert project.spooled() == spooled
    assert str(project.folder) not in json.dumps(project.manifest())


def test_a_small_budget_fetches_few_files_and_each_once(project, hub):
    files = {f"web/{n:04d}.jsonl": jsonl(texts(f"w{n}-", 10)) for n in range(1000)}
    commit = hub.commit("org/corpus", files | {"web-extra/0.jsonl": jsonl(["never"])})
    entries = [
        {"name": "web", "path": "hf://org/corpus", "subset": "web"},
        {"name": "unused", "path": "hf://org/absent", "weight": 0},
    ]
    project.config["shard_size"] = 10_000
    project.phases(({"datasets": entries}, 2000))
    assert row(plan(project, "mix").stdout, "web")[1:3] == ["100.00%", "2.0K"]
    assert hub.downloads() == [] and not project.data.exists()
    project.run(project.TARGET)
    assert len(hub.downloads()) == 16  # Nine would do, and they come eight at a time.
    tokens = project.tokens("blends/mix/p1/*.bin")

    hub.commit("org/corpus", dict.fromkeys(files, jsonl(["newer"])))
    project.phases(({"datasets": entries}, 5000))
    project.make()
    assert project.tokens("blends/mix/p1/*.bin")[:2000] == tokens
    assert len(set(hub.downloads())) == len(hub.downloads()) == 24
    assert project.entry()["sources"][0]["commit"] == commit
    assert not any("absent" in request.path for request in hub.requests)


def test_an_estimate_that_falls_short_is_topped_up(project, monkeypatch, tmp_path):
    project.blend["val_docs"] = 25
    with s3.serving(monkeypatch, tmp_path) as server:
        server.objects |= {f"in/{n}.jsonl": jsonl(texts(f"s{n}-", 10)) for n in range(6)}
        project.phases(({"datasets": [{"name": "s", "path": "s3://bucket/in"}]}, 900))
        project.make()
    assert len(project.tokens("blends/mix/p1/*.bin")) == 900
    assert len(set(server.downloads)) == len(server.downloads) == 6


def test_a_gated_dataset_names_its_entry(project, hub):
    hub.commit("org/gated", {"a.jsonl": jsonl(texts("g", 10))})
    hub.repo("org/gated").gated = True
    project.phases(({"datasets": [{"name": "g", "path": "hf://org/gated"}]}, 100))
    with pytest.raises(InputError, match=r"^p1.json: datasets\[0\] \(g\): .*is gated"):
        project.make()


def test_a_file_that_we_did_not_build_is_left_alone(project):
    project.phases(({"a": 1}, 100))
    foreign = project.data / "blends/mix/old/train_000000.bin"
    foreign.parent.mkdir(parents=True)
    foreign.write_bytes(b"mine")
    assert "no record of building this file" in project.fail(project.TARGET)
    assert foreign.read_bytes() == b"mine"


def test_the_plan_estimates_epochs(project):
    missing = {"_missing_categories": {"code": {"weight": 1, "description": "Not \x1bpublic."}}}
    entries = [{"name": name, "path": name, "weight": 1.5} for name in "ac"]
    project.phases(({"datasets": entries} | missing, 1000), ({"c": 1}, 5000))
    done = plan(project, "data/blends/mix")
    epoch = sum(len(text) + 1 for text in without(texts("c", 13), lowest(texts("c", 13))))
    assert float(row(done.stdout, "c")[4]) == pytest.approx(500 / epoch, rel=0.15)
    assert "code (25.0%): Not \\x1bpublic." in done.stdout
    assert done.returncode == 1 and "max_epochs" in done.stderr
    assert "(c): this source runs out in the phase p2" in done.stderr


def test_the_plan_names_a_missing_field(project, monkeypatch):
    project.phases(({"datasets": [{"name": "c", "path": "c", "text_field": "body"}]}, 100))
    monkeypatch.chdir(project.folder)
    made = Preview.of_blend(project.new_build(), "mix")
    list(made.lines())
    [fault] = made.faults
    assert "(c): c/0000.jsonl:1: no field 'body' (it has 'text')" in fault


def test_offline_the_plan_prints_what_it_can(project, hub, monkeypatch):
    go_offline(monkeypatch)
    project.phases(({"a": 1}, 100))
    done = plan(project, str(REPOSITORY / "config/blends/hub_phase1.json"), "--tokens", "1B")
    assert done.returncode == 0
    assert row(done.stdout, "fineweb-edu")[1:] == ["70.00%", "700.0M", "?", "?", "?"]
    assert "HF_HUB_OFFLINE" in done.stdout
