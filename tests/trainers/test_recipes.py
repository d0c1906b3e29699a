"""The recipes of docs/trainers.md, run on real builds with the trainers' own readers."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import yaml
from support.blends import BlendProject, texts
from support.steps import complete
from support.training import prose

from tokenshard import load_tokenizer, open_dataset
from tokenshard.formats import FORMATS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/trainers.md"
READERS = [sys.executable, "-W", "ignore", Path(__file__).with_name("recipes.py")]
TRAINERS = os.environ.get("TRAINERS_PATH")
DATASET, PHASE, LENGTH = "data/datasets/mine_gpt2", "data/blends/mix/p1", 16
WEB, EOS = texts("web", 150), 2


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """byte260 stands in for gpt2, which would have to be fetched."""
    folder, projects = tmp_path_factory.mktemp("trainers"), {}
    corpus = {"docs": "web", "corpus": "mine", "prefix": "mine", "num_val_docs": 60}
    for name in FORMATS:
        tokenizers = {"gpt2": {"model": "byte260"}}
        project = BlendProject(folder / name, format=name, tokenizers=tokenizers, **corpus)
        project.source("web", WEB)
        project.source("code", texts("code", 100))
        project.blend["val_docs"] = 10
        project.phases(({"web": 3, "code": 1}, 3000))
        project.make(DATASET.removeprefix("data/"))
        project.make()
        projects[name] = project
    return projects


def split_at_ends(tokens, end=EOS):
    return [part.tolist() for part in np.split(tokens, np.flatnonzero(tokens == end) + 1)[:-1]]


def windows(shards, length):
    """Readers cut each file on its own, and drop its remainder."""
    arrays = (np.fromfile(shard, "<u2") for shard in sorted(shards))
    return [w for a in arrays for w in a[: len(a) // length * length].reshape(-1, length).tolist()]


@pytest.mark.skipif(not TRAINERS, reason="`make trainers` runs it")
def test_each_trainers_own_reader_gets_the_documents(projects):
    folder, command = projects["llmc"].folder.parent, [*READERS, PAGE, "260", str(EOS)]
    env = readers_env()
    with subprocess.Popen(command, cwd=folder, env=env, stdin=PIPE, stdout=PIPE) as readers:
        assert b"ready for a rebuild\n" in readers.stdout
        check_reading(projects, json.loads((folder / "read.json").read_text()))
        for name in ("megatron", "olmo"):  # Other documents, in files of much the same sizes.
            projects[name].source("web", [*WEB[:60], *swapped_in_pairs(WEB[60:])])
            projects[name].make(DATASET.removeprefix("data/"))
            projects[name].make()
        readers.communicate(timeout=600)
    again = json.loads((folder / "again.json").read_text())
    for path in (DATASET, PHASE):
        check_megatron(projects["megatron"].folder / path, again["megatron"][path])
        check_olmo(projects["olmo"].folder / path, again["olmo"][path])


@pytest.mark.skipif(not TRAINERS, reason="`make trainers` runs it")
def test_each_trainers_own_reader_gets_the_late_phases_of_the_example(projects, tmp_path):
    (tmp_path / "llmc").symlink_to(projects["llmc"].folder)  # The page's recipes open it.
    config = yaml.safe_load((ROOT / "config/late_phases.yaml").read_text())
    for name in ("megatron", "olmo"):
        shutil.copytree(ROOT / "config", tmp_path / name / "config")
        demo = [sys.executable, ROOT / "scripts/demo_documents.py", tmp_path / name / "demo"]
        subprocess.run(demo, check=True)
        with chdir(tmp_path / name):
            complete("blends/run", **config | {"format": name, "data_dir": "data"})
    tokenizer = load_tokenizer(tmp_path / "olmo/data/tokenizers/chatty")
    phases = [f"data/blends/run/{name}" for name in ("main", "anneal", "long")]
    arguments = [PAGE, str(tokenizer.vocab_size), str(tokenizer.eos_id), *phases]
    subprocess.run([*READERS, *arguments], cwd=tmp_path, env=readers_env(), check=True)

    ids = tokenizer.special_tokens
    chat, gap = ids["<|im_start|>"], ids["<|fim_middle|>"]
    for name, read in json.loads((tmp_path / "late.json").read_text()).items():
        main, anneal, long = (read[phase]["documents"] for phase in phases)
        for phase in phases:
            written = split_at_ends(open_dataset(tmp_path / name / phase)[:], tokenizer.eos_id)
            assert sorted(read[phase]["documents"]) == sorted(written)
            assert len(read[phase]["samples"]) >= 100
        assert max(map(len, main)) <= 500 < min(map(len, long))
        assert not any(chat in each or gap in each for each in main + long)
        assert {each.count(chat) for each in anneal} == {0, 2}
        assert {each.count(gap) for each in anneal} == {0, 1}
        assert len({*map(tuple, main + anneal + long)}) == len(main + anneal + long)


def readers_env():
    return os.environ | {"PYTHONPATH": TRAINERS, "OMP_NUM_THREADS": "1"}


def swapped_in_pairs(items):
    return (items[number ^ 1] for number in range(len(items)))


def check_megatron(folder, read):
    documents = split_at_ends(open_dataset(folder)[:])
    assert sorted(read["documents"]) == sorted(documents)
    assert len(read["samples"]) >= 100
    for sample in read["samples"]:  # Each is made of consecutive parts of documents.
        assert len(sample) == LENGTH
        for part in split_at_ends(np.array(sample)):
            assert any(document[-len(part) :] == part for document in documents)
    held_out = len(open_dataset(folder, "val"))
    assert 0 <= held_out // LENGTH - read["full validation"] <= 3  # Each file's remainder.
    assert read["weighted validation"] >= 1000


def check_olmo(folder, read):
    documents = split_at_ends(open_dataset(folder)[:])
    assert read["samples"] == windows(folder.glob("train/*.npy"), LENGTH)
    assert read["documents"] == documents
    packed = [each for ids in read["packed"] for each in split_at_ends(np.array(ids))]
    assert sorted(packed) == sorted(documents)


def check_reading(projects, read):
    expected = [[*load_tokenizer("byte260").encode(text).tolist(), EOS] for text in WEB[60:]]
    assert read["megatron"][DATASET]["documents"] == read["olmo"][DATASET]["documents"] == expected

    for path in (DATASET, PHASE):
        folders = {name: project.folder / path for name, project in projects.items()}
        check_megatron(folders["megatron"], read["megatron"][path])
        check_olmo(folders["olmo"], read["olmo"][path])

        datatrove = read["datatrove"][path]
        assert datatrove["samples"] == windows(folders["datatrove"].glob("train/*.ds"), LENGTH + 1)
        assert datatrove["differing"] == []
        for ids, positions in zip(datatrove["samples"], datatrove["positions"], strict=True):
            assert [at == 0 for at in positions[1:]] == [id == EOS for id in ids[:-1]]

        steps, tokens = read["llmc"][path]["two ranks"], open_dataset(folders["llmc"])
        assert len(steps) == (len(tokens) - 1) // (4 * LENGTH)
        for side in (0, 1):
            seen = [id for step in steps for id in step[side]]
            assert seen == tokens[side : len(seen) + side].tolist()
        assert read["llmc"][path]["resumed on one"] == steps[5:]


def test_the_paths_in_the_other_recipes_name_the_right_files(projects, tmp_path):
    _, golf, llmc, megatron = map(shlex.split, blocks("sh"))
    folder, stats = projects["llmc"].folder, projects["llmc"].manifest()["datasets"][0]["stats"]
    for flag, split in (("-i", "train"), ("-j", "val")):
        assert len(list(folder.glob(llmc[llmc.index(flag) + 1]))) == stats[f"files_{split}"]
    assert (projects["megatron"].folder / megatron[3]).is_file()

    [stage] = yaml.safe_load(blocks("yaml")[0])["data_stages"]
    data = projects["datatrove"].data
    metadata = min((data / stage["data"]["dataset"]["dataset_folder"]).glob("*.metadata"))
    assert metadata.read_text().startswith("tokenizers/gpt2|2\n")
    assert (data / "tokenizers/gpt2").is_dir()

    project = BlendProject(tmp_path, docs="web", num_val_docs=5, shard_size=10**6)
    del project.config["blends"]
    project.source("web", prose(0, docs=200))
    project.make("datasets/fineweb10B_sp1024")
    stated = dict(word.strip().split("=") for word in golf if word.partition("=")[0].isupper())
    assert load_tokenizer(tmp_path / stated["TOKENIZER_PATH"]).kind == "sentencepiece_bpe"
    names = sorted(path.name for path in (tmp_path / stated["DATA_PATH"]).glob("fineweb_*"))
    assert names == ["fineweb_train_000000.bin", "fineweb_val_000000.bin"]
