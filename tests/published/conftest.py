import pytest
from support.steps import complete
from support.workflow import Project


@pytest.fixture
def project(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def download(project):
    def download(variant="sp1024", **config):
        name = f"fineweb10B_{variant}"
        complete(f"datasets/{name}", shards_from="published", **config)

    return download


@pytest.fixture
def build(project):
    return lambda variant, **config: complete(f"datasets/fineweb10B_{variant}", **config)
