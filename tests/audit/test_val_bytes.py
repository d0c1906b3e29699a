import numpy as np
from support import sentencepiece
from support.audit import without_lone_space
from support.documents import jsonl, write
from support.training import prose
from support.workflow import Project

from tokenshard import read_shard
from tokenshard.formats import open_shard

TEXTS = prose(1, docs=40)
SIZES = [len(text.encode()) for text in TEXTS[:12]]
FOLDER = "datasets/fineweb10B_own"


def project_in(folder, **config):
    write(folder / "docs.jsonl", jsonl(TEXTS))
    tokenizers = {"own": {"model": sentencepiece.save(without_lone_space(), folder)}}
    common = {"docs": "docs.jsonl", "num_val_docs": 12, "shard_size": 1500, "train_shards": 1}
    return Project(folder, variants=["own"], tokenizers=tokenizers, **common, **config)


def test_turning_it_on_and_off_leaves_token_shards_alone(tmp_path):
    project = project_in(tmp_path)
    assert "no lone ▁" in project.run().output
    plain, stamps = project.contents(), project.stamps()
    del stamps["manifest.json"]
    assert project.manifest()["datasets"][0]["validation_bytes"]["text"] == sum(SIZES)

    assert set(project.run(val_bytes=True).jobs) == {"plan", "layout", "val_bytes", "finish"}
    shards = sorted(project.data.glob(f"{FOLDER}/*_val_*.bin"))
    counts = sorted(project.data.glob(f"{FOLDER}/fineweb_bytes_*.bin"))
    assert len(shards) > 1
    assert [len(read_shard(p)) for p in counts] == [len(read_shard(p)) for p in shards]
    starts = np.flatnonzero(np.array(project.tokens(f"{FOLDER}/*_val_*.bin")) == 1)
    joined = np.array(project.tokens(f"{FOLDER}/fineweb_bytes_*.bin"))
    assert not joined[starts].any()
    assert np.add.reduceat(joined, starts).tolist() == SIZES

    whole = project.contents()
    counts[0].unlink()
    assert set(project.run(val_bytes=True).jobs) == {"val_bytes", "finish"}
    assert project.contents() == whole

    assert "shard" not in project.run().jobs
    assert project.contents() == plain
    assert stamps.items() <= project.stamps().items()


def test_megatron_counts_follow_its_order(tmp_path):
    project = project_in(tmp_path, format="megatron", val_bytes=True)
    project.run()
    indexes = sorted(project.data.glob(f"{FOLDER}/*_val_*.idx"))
    ends = np.cumsum(np.concatenate([np.diff(open_shard(path).bounds()) for path in indexes]))
    joined = np.array(project.tokens(f"{FOLDER}/fineweb_bytes_*.bin"))
    assert not joined[ends - 1].any()
    assert np.add.reduceat(joined, [0, *ends[:-1]]).tolist() == SIZES
