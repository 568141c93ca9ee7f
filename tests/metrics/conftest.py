import pytest


@pytest.fixture
def dcor():
    """Its first import fills a cache that two processes corrupt, so its tests share the xdist group of this name."""
    import dcor

    return dcor
