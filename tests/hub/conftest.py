from types import SimpleNamespace

import pytest

from tokenshard.hub import client


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that each retry would have waited."""
    waited = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waited.append))
    return waited
