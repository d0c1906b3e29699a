import pytest
from support.exports import complete
from support.workflow import Project

from tokenshard.pipeline import targets as local
from tokenshard.published import targets as published


@pytest.fixture
def project(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def download(project):
    def download(variant="sp1024", **config):
        name = f"fineweb10B_{variant}"
        complete(published.dataset_target, name, shards_from="published", **config)

    return download


@pytest.fixture
def build(project):
    return lambda variant, **config: complete(
        local.dataset_target, f"fineweb10B_{variant}", **config
    )
