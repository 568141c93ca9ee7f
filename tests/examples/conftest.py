import pytest

from popmask.methods.alteration import probing
from popmask.methods.alteration.obfuscation import base


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    """No key shortens the attackers' training, and a Python block is run as it stands. tests/hiding trains in full."""
    monkeypatch.setattr(base, "_MOST_STEPS", 5)
    monkeypatch.setattr(probing, "_STEPS", (5, 5))
    monkeypatch.setattr(probing, "_BATCH", 32)
    monkeypatch.setattr(probing, "_TREES", 30)
    monkeypatch.setattr(probing, "_MOST_CLASSES_FOR_TREES", 4)
