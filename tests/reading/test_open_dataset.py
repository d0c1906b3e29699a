import json
import pickle
import shutil

import pytest
from support import exports
from support.blends import BlendProject, texts
from support.documents import write

from tokenshard import open_dataset, read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS


def spelled(tokens):
    """The documents among byte260 tokens, whichever side their delimiters are on."""
    return bytes(0 if id < 4 else id - 4 for id in tokens).decode().strip("\0").split("\0")


@pytest.fixture(scope="module", params=["llmc", "megatron"])
def blend(request, tmp_path_factory):
    project = BlendProject(tmp_path_factory.mktemp("blend"), format=request.param)
    project.source("a", texts("a", 200))
    project.source("b", texts("b", 200))
    project.phases(({"a": 3, "b": 1}, 2500), ({"b": 1}, 1200))
    project.make()
    return project


def test_a_blend_is_its_phases_in_turn(blend):
    folder, format_ = blend.data / "blends/mix", FORMATS[blend.config["format"]]
    phases = [open_dataset(folder / name)[:].tolist() for name in ("p1", "p2")]
    shards = sorted((folder / "p1").glob(format_.glob("train")))
    assert len(shards) > 1
    assert phases[0] == [id for path in shards for id in read_shard(path).tolist()]
    assert list(map(len, phases)) == [phase["tokens"] for phase in blend.entry()["phases"]]
    assert (
        pickle.loads(pickle.dumps(open_dataset(str(folder))))[:].tolist() == phases[0] + phases[1]
    )
    assert len(pickle.dumps(open_dataset(folder))) < 2000


def test_validation_narrows_to_one_source(blend):
    folder = blend.data / "blends/mix"
    own = {name: spelled(open_dataset(folder / "p2", "val", name)) for name in "ab"}
    assert all(len(own[name]) == 3 and set(own[name]) < set(texts(name, 200)) for name in "ab")
    assert spelled(open_dataset(folder, split="val")) == own["a"] + own["b"]


@pytest.mark.parametrize(
    ("within", "arguments", "message"),
    [
        ("blends/mix", {"split": "valid"}, "Did you mean 'val'"),
        ("blends/mix", {"split": "test"}, "no test shards"),
        ("blends/mix", {"source": "a"}, "cannot be narrowed"),
        ("blends/mix", {"split": "val", "source": "c"}, "Choose from: a, b"),
        ("blends/mix/p3", {}, "no such folder"),
        (".", {}, "It lists: blends/mix"),
    ],
)
def test_a_mistake_is_explained(blend, within, arguments, message):
    with pytest.raises(InputError, match=message):
        open_dataset(blend.data / within, **arguments)


def test_the_folder_of_one_split_points_to_the_one_above(tmp_path):
    project = BlendProject(tmp_path, format="datatrove")
    project.source("a", texts("a", 20))
    project.phases(({"a": 1}, 100))
    project.make()
    for within, split in ("p1/train", "train"), ("val", "val"):
        with pytest.raises(InputError, match=f'above it, with split="{split}"'):
            open_dataset(project.data / "blends/mix" / within)


def test_a_copy_needs_no_manifest_and_a_listed_shard_must_be_there(blend, tmp_path):
    whole = open_dataset(blend.data / "blends/mix/p1")[:].tolist()
    shutil.copytree(blend.data / "blends/mix/p1", tmp_path / "copy")
    assert open_dataset(tmp_path / "copy")[:].tolist() == whole

    shutil.copytree(blend.data, tmp_path / "data")
    glob = FORMATS[blend.config["format"]].glob("train")
    max((tmp_path / "data/blends/mix/p1").glob(glob)).unlink()
    with pytest.raises(InputError, match="is missing"):
        open_dataset(tmp_path / "data/blends/mix")


def test_parameter_golfs_export_opens_in_part_and_has_no_origins(tmp_path):
    for name, content in exports.export(train=3).items():
        write(tmp_path / name, content)
    folder = tmp_path / exports.FOLDER
    manifest = exports.manifest()
    manifest["datasets"][0]["stats"]["tokens_val"] += 1
    write(tmp_path / "manifest.json", json.dumps(manifest).encode())
    with pytest.raises(InputError, match="the manifest says 3,001"):
        open_dataset(folder, "val")

    (tmp_path / exports.shard_name("train", 2)).unlink()
    assert len(open_dataset(folder)) == 2 * exports.SHARD_TOKENS
    with pytest.raises(InputError, match=r"no origins were recorded.*parameter-golf's export"):
        open_dataset(folder).origin(0)
    (tmp_path / exports.shard_name("train", 0)).unlink()
    with pytest.raises(InputError, match=r"train_000000\.bin: this shard is missing"):
        open_dataset(folder)
