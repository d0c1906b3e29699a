import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("MATCHED_FINEWEB_")]:
    del os.environ[name]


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
