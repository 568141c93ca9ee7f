from popmask.release import ingest as ingestion
from popmask.release.ingest import ingest
from tests.flows.test_snapshots import started, write


def test_the_target_is_read_as_it_was_hashed_and_its_copy_is_no_seed(survey, tmp_path, monkeypatch):
    rows, read = survey.drop(columns="id"), ingestion.read_source
    data = {"source": str(tmp_path / "a.csv"), "target": str(tmp_path / "b.csv")}

    def interfering(*arguments, **keywords):
        write(rows[500:700], data["target"])
        return read(*arguments, **keywords)

    monkeypatch.setattr(ingestion, "read_source", interfering)
    monkeypatch.setattr("popmask.tables.parts.CELLS_PER_PART", 500)
    write(rows[:200], data["source"])
    secrets = set()
    for _ in range(2):
        write(rows[200:300], data["target"])
        run = ingest(started(tmp_path / "out", data, methods=["transport"], seed=1))
        assert run.table("target").num_rows == 100
        secrets.add(run.streams().secret)
        (run.work / "attempt.json").unlink()
    assert len(secrets) == 1
