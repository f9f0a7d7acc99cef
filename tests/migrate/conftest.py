import pytest

from tallystream.migrate import recovery
from tests.migrate.interruptions import Clock


@pytest.fixture
def hasty(monkeypatch):
    """Nobody spends real time waiting for another's change."""
    monkeypatch.setattr(recovery, "time", Clock())
