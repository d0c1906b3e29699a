"""Awkward data folders. The steps run in this process, which spares Snakemake's start-up."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.documents import jsonl, write
from support.steps import complete
from support.training import prose

from tokenshard import training
from tokenshard.config.settings import Settings
from tokenshard.engine import storage
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.manifest.writing import warn_of_outdated
from tokenshard.steps.training import tokenizer_step
from tokenshard.verification.checks import verify

MODEL = "data/tokenizers/fineweb_400_bpe.model"


@pytest.fixture
def build(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def build(variant, **config):
        name = f"{config.get('corpus', 'fineweb10B')}_{variant}"
        complete(f"datasets/{name}", **project.config | config)

    return build


def listed(project):
    return [dataset["name"] for dataset in project.manifest()["datasets"]]


@pytest.mark.parametrize("corpus", ["fineweb10B", "again"])
def test_a_build_never_replaces_the_shards_or_the_tokenizer_that_it_reads(project, build, corpus):
    build("sp400")
    before = project.stamps()
    with pytest.raises(InputError, match="both read this file and replace it"):
        build("sp400", corpus=corpus, docs="data/datasets/fineweb10B_sp400", docs_tokenizer=MODEL)
    assert project.stamps() == before


@pytest.mark.parametrize(
    "model", ["data/tokenizers/bpe280", "data/tokenizers/bpe280/tokenizer.json"]
)
def test_nor_the_model_of_a_variant_that_decodes_them(project, build, model):
    build("bpe280")
    shutil.copytree(project.data / "datasets/fineweb10B_bpe280", "shards")
    before = project.stamps()
    with pytest.raises(InputError, match="both read this file and replace it"):
        build("bpe280", docs="shards", docs_tokenizer="old", tokenizers={"old": {"model": model}})
    assert project.stamps() == before


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("key", ["extend", "model"])
def test_no_run_changes_a_model_that_it_also_reads(project, build, key, order):
    def guard_both(**config):
        def guard(run):
            for name in ["bpe280", "superbpe300"][::order]:
                tokenizer_step(run, name).guard()
            return []

        complete(guard, **project.config, tokenizers={"superbpe300": later} | config)

    later = {key: "data/tokenizers/bpe280/tokenizer.json"}
    build("bpe280")
    guard_both()
    with pytest.raises(InputError, match="Build bpe280 first"):
        guard_both(bpe280={"train_docs": 50})


def test_a_dataset_whose_tokenizer_changes_is_named(project, build, capsys):
    build("bpe280")
    changed = project.config | {"tokenizers": {"bpe280": {"train_docs": 5}}}
    complete("tokenizers/bpe280", **changed)
    warn_of_outdated(Build(Settings(**changed)))
    assert "fineweb10B_bpe280 was made with an earlier bpe280" in capsys.readouterr().err
    assert listed(project) == []
    build("bpe280", **changed)
    warn_of_outdated(Build(Settings(**changed)))
    assert "earlier" not in capsys.readouterr().err


def test_shards_stay_listed_beside_those_made_from_them(project, build):
    build("sp400")
    build("byte260", docs="data/datasets/fineweb10B_sp400", docs_tokenizer=MODEL)
    assert listed(project) == ["fineweb10B_byte260", "fineweb10B_sp400"]


def test_shards_with_a_chosen_delimiter_are_read_back(project, build, capsys):
    build("byte260", data_dir="direct")
    build("bpe280", data_dir="first", val_bytes=True, tokenizers={"bpe280": {"delimiter": 5}})
    old = {"model": "first/tokenizers/bpe280/tokenizer.json", "delimiter": 5}
    shards = "first/datasets/fineweb10B_bpe280"
    build("byte260", docs=shards, docs_tokenizer="old", tokenizers={"old": old})
    for path in project.data.glob("datasets/*/*.bin"):
        direct = project.folder / "direct" / path.relative_to(project.data)
        assert path.read_bytes() == direct.read_bytes()
    assert listed(project) == ["fineweb10B_byte260"]
    assert "not read" not in capsys.readouterr().err


def test_the_audit_counts_a_chosen_delimiter_as_the_build_does(project, build):
    build("bpe280", tokenizers={"bpe280": {"delimiter": 5}})
    [audit] = [each for each in verify(project.data, "docs.jsonl") if each.check == "bytes"]
    assert audit.details == project.manifest()["datasets"][0]["validation_bytes"]
    assert "the delimiter is an ordinary token" in audit.message


def test_what_is_built_is_never_read_as_documents(project, build):
    with pytest.raises(InputError, match="include what is built"):
        build("byte260", docs=".")
    assert not project.files()
    write(project.data / "tokenizers/bpe300/merges.txt", b"a b\n")
    with pytest.raises(InputError, match="include what is built"):
        build("byte260", docs="**/*.txt")


def test_the_same_bytes_in_another_format_are_other_documents(project, build):
    build("byte260", num_val_docs=0)
    text = (project.folder / "docs.jsonl").rename(project.folder / "docs.txt").read_bytes()
    build("byte260", num_val_docs=0, docs="docs.txt")
    assert project.tokens("datasets/*/*.bin")[:9] == [1, *(byte + 4 for byte in text[:8])]


def test_training_needs_no_network_to_extend_a_model_on_the_hub(project, build, hub, monkeypatch):
    def offline(*arguments, real=training.train, **options):
        monkeypatch.delattr("tokenshard.hub.model_file")
        return real(*arguments, **options)

    build("bpe280")
    base = project.data / "tokenizers/bpe280/tokenizer.json"
    hub.commit("org/base", {"tokenizer.json": base.read_bytes()}, "model")
    build("superbpe300", tokenizers={"superbpe300": {"extend": str(base)}}, data_dir="local")
    monkeypatch.setattr(training, "train", offline)
    build("superbpe300", tokenizers={"superbpe300": {"extend": "hf://org/base"}})
    name = "tokenizers/superbpe300/tokenizer.json"
    assert (project.data / name).read_bytes() == (project.folder / "local" / name).read_bytes()


def test_a_touched_tokenizer_is_not_trained_again(project, build, monkeypatch):
    build("sp400")
    for path in project.files().values():
        os.utime(path, (0, 0))
    monkeypatch.delattr(training, "train")
    build("sp400")
    assert {mtime for _, mtime in project.stamps().values()} == {0}


def test_shards_that_cannot_be_adopted_get_no_new_ones_beside_them(project, build, texts):
    build("byte260", train_shards=2)
    shutil.rmtree(project.data / ".build")
    manifest = project.manifest()
    del manifest["datasets"][0]["build_version"]
    write(project.data / "manifest.json", json.dumps(manifest).encode())
    before = project.stamps()
    write(project.folder / "docs.jsonl", jsonl(texts[:10] + prose(7, docs=200)))
    with pytest.raises(InputError, match="an earlier release made this file"):
        build("byte260", train_shards=3)
    assert not (project.data / ".build/steps/layout").exists()  # So no shard's job could start.
    assert project.stamps() == before


def test_records_that_a_power_cut_left_empty_are_made_again(project, build):
    build("byte260", train_shards=2)
    before = project.contents()
    for path in filter(Path.is_file, project.data.glob(".build/steps/**/*.json")):
        path.write_bytes(b"")
    for path in project.data.glob(".build/files/datasets/*/*_val_*"):
        path.write_bytes(b"")
    build("byte260", train_shards=2)
    assert project.contents() == before


def test_the_manifest_never_gives_a_dataset_another_tokenizer(project, build):
    build("sp400")
    before = project.contents()
    with pytest.raises(InputError, match=r"would replace the model of .*fineweb10B_sp400"):
        build("sp400", corpus="other", prefix="other", tokenizers={"sp400": {"train_docs": 60}})
    assert project.contents() == before


def test_the_tokenizers_may_be_on_another_disk(project, build, monkeypatch):
    def replace(source, target, real=os.replace):
        assert os.path.dirname(source) == os.path.dirname(target)  # noqa: PTH120
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    build("byte260", train_shards=1)
    assert "tokenizers/fineweb_pure_byte_260.json" in project.files()


def test_a_folder_from_a_newer_version_is_left_alone(project):
    stated = dict.fromkeys(["format", "copy"], storage.VERSION + 1)
    write(project.data / ".build/run.json", json.dumps(stated).encode())
    assert "newer tokenshard" in project.fail()


def test_a_target_outside_the_data_folder_is_explained(project):
    assert "data_dir is other" in project.fail("data/datasets/fineweb10B_sp400", data_dir="other")
