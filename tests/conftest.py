import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tokenshard.layout.spool import Spool
from tokenshard.parallel import available_cores

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("MATCHED_FINEWEB_")]:
    del os.environ[name]

EXPECTED_SKIPS = (
    "the reference fixtures (../shared/fixtures) are absent",
    "`make trainers` runs it",
    "the reference is Python 3.11",
    "a private SLURM needs root",
    "cannot be fetched from the Hub",
)
"""What no installation can mend. In CI, a test that skips for any other reason fails."""


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one worker more than the cores, since the SLURM test mostly waits."""
    return available_cores() + 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_unexpected((yield), collector.config)


def _failed_if_unexpected(report, config):
    if report.skipped and config.getoption("--strict-skips"):
        reason = str(report.longrepr)
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"An unexpected skip: {reason}"
    return report


@pytest.fixture(scope="session")
def fixtures():
    """Real inputs with the reference programs' answers, kept outside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "fixtures"
    if not folder.is_dir():
        pytest.skip("the reference fixtures (../shared/fixtures) are absent")
    return folder


@pytest.fixture
def hub(tmp_path_factory):
    """A Hub on loopback, at which this process and its children are pointed."""
    from support.hub import serving

    with serving(tmp_path_factory.mktemp("hf_home")) as server:
        yield server


@pytest.fixture
def encoded(monkeypatch):
    """The chunks that are encoded."""
    chunks, encode = [], Spool.encode

    def counting(self, own, *others):
        chunks.extend(own)
        return encode(self, own, *others)

    monkeypatch.setattr(Spool, "encode", counting)
    return chunks
