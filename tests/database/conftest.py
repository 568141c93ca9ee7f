import pytest

from tests.database.servers import PASSWORD, execute, running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgresql(postgres, monkeypatch):
    """The address of an empty database, whose password is in the environment."""
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    execute(postgres.url(), "DROP SCHEMA IF EXISTS public, other CASCADE", "CREATE SCHEMA public")
    return postgres.url()


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/my #1.db"


@pytest.fixture
def duckdb(tmp_path):
    return f"duckdb:///{tmp_path}/my #1.duckdb"


@pytest.fixture(params=["postgresql", "sqlite", "duckdb"])
def url(request):
    return request.getfixturevalue(request.param)
