import shutil

import pytest
from support.documents import jsonl, write
from support.training import prose
from support.workflow import Project

CONFIG = {"docs": "docs.jsonl", "variants": ["sp400"], "shard_size": 6000, "num_val_docs": 10}


@pytest.fixture(scope="session")
def texts():
    return [*prose(1, docs=100), "", *prose(2, docs=100)]


@pytest.fixture
def project(tmp_path, texts):
    """Documents that give three training shards, and nothing built."""
    write(tmp_path / "new" / "docs.jsonl", jsonl(texts))
    return Project(tmp_path / "new", **CONFIG)


@pytest.fixture(scope="session")
def original(tmp_path_factory, texts):
    """A finished build, to compare with. Tests leave it as it is."""
    project = Project(tmp_path_factory.mktemp("original"), **CONFIG)
    project.config["docs"] = write(project.folder / "docs.jsonl", jsonl(texts))
    project.run()
    return project


@pytest.fixture
def built(tmp_path, original):
    """A copy of the finished build's data folder, as in a second clone: with no .snakemake/."""
    shutil.copytree(original.data, tmp_path / "built" / "data")
    return Project(tmp_path / "built", **original.config)
