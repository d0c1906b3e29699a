import shutil
from pathlib import Path

import pytest
import yaml
from support.exports import tokenshard
from support.hub import go_offline

from tokenshard.engine.conda import environment_file

ROOT = Path(__file__).parents[2]
CONFIGS = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "config").rglob("*.yaml"))


def targets_of(config):
    settings = yaml.safe_load((ROOT / config).read_text()) or {}
    blends = Path(settings.get("data_dir", "data"), "blends")
    return ["all", *(str(blends / name) for name in settings.get("blends") or ())]


@pytest.mark.parametrize(
    "arguments",
    [
        *([*targets_of(config), "--configfile", config] for config in CONFIGS),
        ["--profile", "profiles/slurm", "--config", "shards_from=published"],
    ],
    ids=" ".join,
)
def test_a_dry_run_works_offline_and_writes_no_data(hub, tmp_path, monkeypatch, arguments):
    go_offline(monkeypatch)
    shutil.copytree(ROOT / "config", tmp_path / "config")
    (tmp_path / "demo").mkdir()
    for name in ("docstrings", "code"):  # As `make demo` writes.
        (tmp_path / "demo" / f"{name}.jsonl").write_text('{"text": "a"}\n')
    (tmp_path / "demo/chats.jsonl").write_text('{"messages": [{"role": "user", "content": "a"}]}\n')
    outcome = tokenshard(tmp_path, "run", "--dry-run", *arguments)
    assert outcome.code == 0, outcome.output
    assert outcome.jobs
    assert not list(tmp_path.rglob(".build"))


def test_the_conda_environment_builds_this_tokenshard(tmp_path):
    path = environment_file(ROOT, tmp_path)
    environment = yaml.safe_load(path.read_text())
    assert environment["channels"] == ["conda-forge"]
    assert f"@ {ROOT.as_uri()} " in environment["dependencies"][-1]["pip"][-1]
    assert environment_file(ROOT, tmp_path) == path
