"""Which files of a whole Hub repository are read: those that the `datasets` library reads."""

import os
import random

import pytest
import yaml
from support.documents import write

from tokenshard.documents.locations import list_files
from tokenshard.documents.locations.choice import Choice
from tokenshard.errors import InputError

TREES = int(os.environ.get("HUB_TREES", 100))
FOLDERS = [*[""] * 4, *["data/"] * 6, "raw/train/", "data/test/", "en/", "en/val_2/", "contest/"]
FOLDERS += ["my-training/", "data/more/", "__old__/", ".cache/"]
STEMS = ["train", "test", "dev.1", "a", "b", "latest", "x_train2", "part-eval", "metadata", ".x"]
STEMS += [f"{split}-00000-of-00001" for split in ("train", "train", "test", "train_sft", "en-GB")]
SUFFIXES = [".jsonl", ".json", ".jsonl.gz", ".parquet", ".txt", ".csv", ".tsv", ".arrow"]
EXTRAS = ["config.json", "en/dataset_info.json", "train.py", "data/train.sh", ".gitattributes"]
GLOBS = ["*", "data/*", "data/**", "**/*train*", "*/*", "data/train-*", "en/**/*", "**/[ab].*"]


def generated(rng):
    """Return a repository's files, of one format mostly, with a card half of the time."""
    usual, card = rng.choice(SUFFIXES), rng.random() < 0.5
    suffixes = [usual] if card else [usual] * 20 + SUFFIXES
    stems = {rng.choice(FOLDERS) + rng.choice(STEMS) for _ in range(rng.randint(2, 12))}
    # Files are empty, so that none is a copy, and those left out never outweigh the rest.
    files = {stem + rng.choice(suffixes): b"" for stem in sorted(stems)}
    files |= dict.fromkeys(rng.sample(EXTRAS, rng.randrange(3)), b"")
    if card:
        by_split = [{"split": split, "path": rng.sample(GLOBS, 2)} for split in ("train", "test")]
        config = {"config_name": "default"} | rng.choice(
            [
                {"data_files": rng.choice(GLOBS)},
                {"data_files": by_split},
                {"data_dir": "data"},
                {"data_dir": "data", "data_files": "*"},
            ]
        )
        name, form = rng.choice([("README.md", "---\n{}---\n"), (".huggingface.yaml", "{}")])
        files[name] = form.format(yaml.dump({"configs": [config]})).encode()
    return files


def by_the_library(folder):
    """Return each split's files. The library resolves a folder as it does a repository."""
    from datasets.load import LocalDatasetModuleFactory

    try:
        module = LocalDatasetModuleFactory(str(folder)).get_module()
        [config] = module.builder_configs_parameters.builder_configs
        config._resolve_data_files(str(folder), None)
    except (FileNotFoundError, ValueError):
        return {}
    return {
        str(split): sorted({os.path.relpath(file, folder) for file in files})
        for split, files in config.data_files.items()
        if files
    }


def names(location, **options):
    return [file.name for file in list_files(Choice(location, **options))]


def test_generated_trees_give_the_files_that_the_library_takes(hub, tmp_path):
    rng, compared = random.Random(0), 0
    for number in range(TREES):
        files = generated(rng)
        for name, content in files.items():
            write(tmp_path / str(number) / name, content)
        hub.commit(f"org/r{number}", files)
        for split, expected in by_the_library(tmp_path / str(number)).items():
            asked = None if split == "train" else split
            assert names(f"hf://org/r{number}", split=asked) == expected, (split, files)
            compared += 1
    assert compared > TREES // 2  # The library refuses some trees.


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            "raw/train/a.jsonl data/train-00000-of-00001.parquet",
            "data/train-00000-of-00001.parquet",
        ),
        ("corpus.txt requirements.txt config.json", "corpus.txt"),
        ("a.jsonl notes.txt train.py", "a.jsonl"),
        ("a.jsonl test.jsonl", "a.jsonl"),
    ],
)
def test_a_project_s_own_files_are_no_documents(hub, files, expected):
    hub.commit("org/corpus", dict.fromkeys(files.split(), b""))
    assert names("hf://org/corpus") == expected.split()


def test_files_of_another_format_are_named_and_can_be_included(hub, capsys):
    hub.commit("org/corpus", dict.fromkeys(["a.jsonl", "b.jsonl", "c.txt", "test.txt"], b""))
    assert names("hf://org/corpus") == ["a.jsonl", "b.jsonl"]
    assert "of another format: c.txt, test.txt." in capsys.readouterr().err
    assert names("hf://org/corpus", include=["*.txt", "a.*"]) == ["a.jsonl", "c.txt"]


def test_a_loading_script_s_lists_are_no_documents(hub):
    hub.commit("org/corpus", {"corpus.py": b"x", "urls/books.txt": b"x"})
    for subset in None, "books":
        with pytest.raises(InputError, match=r"loading script, corpus\.py"):
            names("hf://org/corpus", subset=subset)
    assert names("hf://org/corpus/urls") == ["urls/books.txt"]


def test_a_file_that_the_card_names_must_be_there(hub):
    card = "---\nconfigs:\n- config_name: default\n  data_files: [a.jsonl, b.jsonl]\n---\n"
    hub.commit("org/corpus", {"README.md": card, "a.jsonl": b"x"})
    with pytest.raises(InputError, match=r"card names b\.jsonl"):
        names("hf://org/corpus")
