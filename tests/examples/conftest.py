import pytest

from popmask.methods.alteration import probing


@pytest.fixture(autouse=True)
def brief_probing(monkeypatch):
    """No config key shortens the attackers' training. What they can find is tested in tests/hiding."""
    monkeypatch.setattr(probing, "_STEPS", (5, 5))
    monkeypatch.setattr(probing, "_BATCH", 32)
    monkeypatch.setattr(probing, "_TREES", 30)
    monkeypatch.setattr(probing, "_MOST_CLASSES_FOR_TREES", 2)
