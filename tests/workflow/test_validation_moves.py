"""A run that changes validation says how many documents crossed each way."""

import json
import re
import shutil
from hashlib import md5
from pathlib import Path

import pytest
from support.blends import BlendProject, texts
from support.documents import jsonl, write
from support.steps import complete

DATASET = "datasets/fineweb10B_byte260"
A, B, EARLY = texts("a", 500), texts("b", 60), texts("early", 40)


def moved(to_training, from_training, rest=""):
    return (
        f"{to_training} documents moved from validation to training, and {from_training} from "
        f"training to validation{rest}."
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("a/5.jsonl"), jsonl(A))
    write(Path("b/5.jsonl"), jsonl(B))
    return BlendProject(tmp_path, shard_size=10**6)


@pytest.fixture
def warning(capsys):
    def warning():
        found = re.findall(r"validation has changed, [^.]*\. (.*)", capsys.readouterr().err)
        assert len(found) < 2
        return "".join(found)

    return warning


@pytest.fixture(params=["recorded", "in the manifest alone"])
def build(request, project, warning):
    """The first release left only the manifest to go by."""

    def build(target=DATASET, **config):
        if request.param != "recorded":
            shutil.rmtree(project.data / ".build/validation", ignore_errors=True)
        project.make(target, **({"docs": "a", "blends": {}} if target == DATASET else {}) | config)
        return warning()

    return build


def test_a_corpus(build):
    assert not build()
    write(Path("a/5.jsonl"), jsonl([*A, *texts("more", 300)]))
    assert re.match(moved(0, 3) + r".*set num_val_docs, which was 5", build())
    assert build(num_val_docs=5).startswith(moved(3, 0))
    write(Path("a/5.jsonl"), jsonl(A[:-1]))
    write(Path("a/9.jsonl"), jsonl(B))
    assert not build(num_val_docs=5, format="megatron")
    write(Path("a/0.jsonl"), jsonl(EARLY[:2]))
    assert build(num_val_docs=5).startswith(moved(2, 0, "; 2 are new"))


def test_a_file_that_is_left_out(project, warning):
    write(Path("a/0.jsonl"), jsonl(EARLY[:2]))
    complete(DATASET, docs="a", num_val_docs=5)
    complete(DATASET, docs="a/[5-9]*", num_val_docs=5)
    assert warning().startswith(moved(0, 2, "; 2 are gone"))


def test_a_blend(project, build):
    project.phases(({"a": 1}, 500))
    assert not build("blends/mix")
    project.phases(({"a": 1}, 500), ({"a": 1, "b": 1}, 500))
    assert re.match(moved(0, 0, "; 3 are new") + ".*`valid` list", build("blends/mix"))
    write(Path("a/0.jsonl"), jsonl(EARLY))
    assert build("blends/mix").startswith(moved(3, 0, "; 3 are new"))
    project.blend["val_docs"] = 5
    assert build("blends/mix").startswith(moved(0, 4))


def test_a_valid_list_pins_a_blend(project, build):
    lists = {"train": [{"name": "x", "path": "a"}], "valid": [{"name": "x", "path": "b"}]}
    project.phases((lists, 500))
    assert not build("blends/mix")
    write(Path("a/0.jsonl"), jsonl(EARLY))
    assert not build("blends/mix")


def test_a_file_that_is_rewritten(project, warning):
    complete(DATASET, docs="a", num_val_docs=5)
    write(Path("a/5.jsonl"), jsonl([A[9], A[8], *A[:4]]))
    complete(DATASET, docs="a", num_val_docs=4)
    assert warning().startswith(moved(2, "up to 2", "; 1 is gone"))
    shutil.rmtree(project.data / ".build/validation")
    write(Path("a/5.jsonl"), jsonl(EARLY))
    complete(DATASET, docs="a", num_val_docs=4)
    assert warning().startswith("It had 4 documents, and has 4. How many crossed")


def test_a_folder_that_the_first_release_built(tmp_path, monkeypatch, warning):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    config = json.loads(Path("runs.json").read_text())[-1][1]
    complete("datasets/fineweb10B_ranks", **config | {"num_val_docs": 7})
    assert warning().startswith(moved(0, 4))
    config["blends"]["mix"]["val_docs"] = 1
    complete("blends/mix", **config)
    assert warning().startswith(moved(2, 0))


def test_a_stricter_condition_is_not_said_to_move_what_it_drops(project, warning):
    write(Path("a/9.jsonl"), jsonl(B))
    project.phases(({"a": 1}, 100))
    project.make("blends/mix", where="length(text) > 0", seed=2)
    project.make("blends/mix", where=f"md5(text) <> '{md5(A[0].encode()).hexdigest()}'", seed=2)
    assert re.match(r"Up to 1 document moved from validation.*Keep `where`", warning())
