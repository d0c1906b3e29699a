import json

import numpy as np
import pytest
from support.blends import BlendProject, texts
from support.documents import jsonl, write

from tokenshard.verification.checks import verify


@pytest.fixture(params=["llmc", "megatron"])
def project(request, tmp_path):
    project = BlendProject(tmp_path, format=request.param)
    project.source("z", texts("z", 100))
    project.source("a", [*texts("a", 20), texts("z", 100)[1]])
    project.phases(({"z": 1, "a": 1}, 1500), ({"z": 1}, 1200))
    project.make()
    return project


def having(status, project):
    return {each.check: each for each in verify(project.data) if each.status == status}


def test_a_blend_whose_sources_share_a_document_is_sound(project):
    assert not having("damaged", project)
    assert "overlap" in having("ok", project)
    assert project.entry()["held_out_apart"]


def test_a_phase_may_not_lose_a_shard(project):
    sorted(project.data.glob("blends/mix/p2/*.bin"))[-1].unlink()
    assert "Missing: p2/train_" in having("damaged", project)["files"].message


def test_val_bytes_follow_a_blends_validation_shards(project):
    before = project.contents()
    assert set(project.make(val_bytes=True)) == {"plan", "layout", "val_bytes", "finish"}
    for shard in project.data.glob("blends/mix/val_*.bin"):
        ids = np.fromfile(shard, "<u2", offset=0 if shard.with_suffix(".idx").exists() else 1024)
        counts = project.tokens(f"blends/mix/bytes{shard.name.removeprefix('val')}")
        assert counts == (ids > 3).astype(int).tolist()
    assert not having("damaged", project)
    project.make()
    assert project.contents() == before


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize(("promised", "status"), [(True, "damaged"), (False, "warning")])
def test_a_held_out_document_in_any_phase_is_found(tmp_path, split, promised, status):
    project = BlendProject(tmp_path, shard_size=10**5)
    for name in ("web", "valid", "test"):
        project.source(name, [f"{name:<5} {number:03d}" for number in range(50)])
    keys = {"train": "web", "valid": "valid", "test": "test"}
    lists = {key: [{"name": name, "path": name, "weight": 1}] for key, name in keys.items()}
    del project.blend["val_docs"]
    project.phases((lists, 100), (lists, 100))
    project.make()
    assert "overlap" in having("ok", project)

    [held_out] = project.data.glob(f"blends/mix/{split.removesuffix('id')}_*.bin")
    [shard] = project.data.glob("blends/mix/p2/*.bin")
    np.memmap(shard, "<u2", offset=1024)[10:20] = np.fromfile(held_out, "<u2", 10, offset=1024)
    manifest = project.manifest()
    manifest["blends"][0]["held_out_apart"] = promised
    (project.data / "manifest.json").write_text(json.dumps(manifest))
    assert "1 is p2 document 2" in having(status, project)["overlap"].message


@pytest.mark.parametrize("names", [["train"], ["train", "validation", "test"]], ids=len)
def test_a_dataset_is_compared_with_its_documents_wherever_validation_lies(tmp_path, names):
    project = BlendProject(tmp_path)
    project.config = {"docs": "web", "shard_size": 3000}
    for name in names:
        write(tmp_path / f"web/{name}.jsonl", jsonl(texts(name, 300)))
    project.make("datasets/fineweb10B_byte260")
    found = {each.check: each for each in verify(project.data, str(tmp_path / "web"))}
    assert {each.status for each in found.values()} == {"ok"}
    docs_val = project.manifest()["datasets"][0]["stats"]["docs_val"]
    assert found["round trip"].details["docs"] == docs_val > 0
    assert {"sample", "overlap"} <= found.keys()
