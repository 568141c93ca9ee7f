import io
import socket
import traceback
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import popmask
from popmask.core.errors import InputError, TransientError
from popmask.release.config import load_config
from popmask.tables.database import connecting, copying, snapshot
from popmask.tables.database.connecting import selection_digest, snapshot_of
from popmask.tables.database.snapshot import ForeignKey, Keys
from popmask.tables.database.spec import Database, Selection, file_of
from tests.database.servers import PASSWORD, breaking_off, execute, load, writing

pytestmark = pytest.mark.xdist_group("database")


def copied(opened, **what):
    opened.copy(file := io.BytesIO(), **what)
    return pq.ParquetFile(file).read()


def read(url, **what):
    with snapshot_of(Database(database=url)) as opened:
        return copied(opened, **what)


def shown(error):
    return "".join(traceback.format_exception(error.type, error.value, None))


def test_types_survive(url):
    has_enums = not url.startswith("sqlite")
    execute(
        url,
        *["CREATE TYPE mood AS ENUM ('sad', 'unused', 'glad')"] * has_enums,
        "CREATE TABLE t (n BIGINT, x DOUBLE PRECISION, pay DECIMAL(20, 2), ok BOOLEAN, born DATE, seen TIMESTAMP,"
        f" sent TIMESTAMPTZ, zip TEXT, mood {'mood' if has_enums else 'TEXT'}, key UUID)",
        "INSERT INTO t VALUES (9007199254740993, 0.30000000000000004, 12.5, true, '2020-02-29',"
        " '2020-01-01 10:00:00.25', '2020-06-01 12:00:00+02:00', '007', 'glad',"
        " 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')",
        "INSERT INTO t (n, mood) VALUES (9007199254740994, 'sad')",
    )
    for table in read(url, table="t"), read(url, query="SELECT * FROM t; -- all; of it"):
        assert table.to_pylist()[0] == {
            "n": 9007199254740993,
            "x": 0.30000000000000004,
            "pay": Decimal("12.50"),
            "ok": True,
            "born": date(2020, 2, 29),
            "seen": datetime(2020, 1, 1, 10, 0, 0, 250_000),
            "sent": datetime(2020, 6, 1, 10, tzinfo=UTC),
            "zip": "007",
            "mood": "glad",
            "key": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        }
        assert (table["pay"].type, table["ok"].type) == (pa.decimal128(20, 2), pa.bool_())
        assert sum(column.null_count for column in table.columns) == 8
        if has_enums:
            assert (table["mood"].type.ordered, table["mood"].chunk(0).dictionary.to_pylist()) == (
                True,
                ["sad", "glad"],
            )


def test_postgresqls_own_types(postgresql):
    execute(
        postgresql,
        "CREATE DOMAIN pay AS numeric(6, 2)",
        "CREATE TYPE pair AS (a int, b text)",
        "CREATE TABLE t (a pay, b numeric, c numeric, d numeric, e money, f interval, g inet, h char(3),"
        " i real[], j pair, k jsonb, l text[], m numeric(4, 1), n numeric)",
        "INSERT INTO t VALUES (1.5, 2.00, 2.25, 123456789012345678901234567890, 3.5, '1 day', '10.0.0.1', 'a', '{1,2}',"
        " (1, 'x'), '{}', '{a}', 'NaN', 1e45)",
    )
    assert list(read(postgresql, table="t").to_pylist()[0].values()) == [
        *(Decimal("1.50"), 2, 2.25, Decimal(123456789012345678901234567890), 3.5, "P1D", "10.0.0.1/32", "a"),
        *([1, 2], b"(1,x)", b"{}", b"{a}", None, 1e45),
    ]
    assert read(postgresql, table="t").schema.types[:3] == [pa.decimal128(6, 2), pa.int64(), pa.float64()]
    with pytest.raises(InputError, match="column 'k' has a type that cannot be masked"):
        popmask.read_table(postgresql, query="SELECT a, k FROM t")


def test_duckdbs_own_types(duckdb):
    execute(
        duckdb, "CREATE TABLE t AS SELECT 2::HUGEINT a, [1.5, 2]::FLOAT[2] b, {'x': 1} c, ['a'] d, INTERVAL 1 DAY e"
    )
    assert read(duckdb, table="t").to_pylist() == [{"a": 2, "b": [1.5, 2], "c": b"{'x': 1}", "d": b"[a]", "e": "1 day"}]


def test_a_date_of_infinity_is_never_taken_for_a_real_one(url):
    execute(url, "CREATE TABLE t (until DATE)", "INSERT INTO t VALUES ('2020-01-01'), ('infinity')")
    with pytest.raises(InputError, match=r"t, column 'until', row 2: the value is not a valid date.*data.missing"):
        popmask.read_table(url, table="t")
    assert popmask.read_table(url, table="t", missing=["infinity"]).until.isna().tolist() == [False, True]


def test_sqlites_columns_are_typed_by_all_their_values(sqlite):
    execute(
        sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, late, fraction INTEGER, word INTEGER, empty TEXT,"
        " day DATE, pay DECIMAL(4,1))",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)"
        " INSERT INTO t SELECT i, NULL, 1, 1, NULL, 1577836800, 1 FROM n",
        "INSERT INTO t VALUES (9001, 'text', 0.1 + 0.2, 'refused', NULL, NULL, 0.25)",
    )
    last = {
        "id": 9001,
        "late": "text",
        "fraction": 0.1 + 0.2,
        "word": "refused",
        "empty": None,
        "day": None,
        "pay": 0.25,
    }
    assert read(sqlite, table="t")[9000:].to_pylist() == [last]
    with pytest.raises(InputError, match="column 'word', row 9001: the value is not a valid integer"):
        popmask.read_table(sqlite, table="t")
    assert popmask.read_table(sqlite, table="t", missing=["refused"]).word.sum() == 9000


def test_text_in_another_encoding_is_named(sqlite):
    execute(sqlite, "CREATE TABLE t AS SELECT CAST(x'e9' AS TEXT) AS name")
    with pytest.raises(InputError, match="t, column 'name' has text that is not UTF-8"):
        read(sqlite, table="t")


def test_the_order_in_which_rows_are_stored_changes_nothing(url, monkeypatch):
    monkeypatch.setattr(copying, "_ROWS", 2)
    blind = {"sqlite": "COLLATE NOCASE", "duckdb": "COLLATE NOCASE"}.get(url.partition(":")[0], "")
    rows = ["('a', 0)", "('A', -0.0)", "('b', NULL)", "(NULL, 1)", "('a', 0)"]
    for name, values in {"t": rows, "u": rows[::-1], "v": rows[1:]}.items():
        execute(url, f"CREATE TABLE {name} (w TEXT {blind}, x REAL)", f"INSERT INTO {name} VALUES {', '.join(values)}")
    assert read(url, table="t") == read(url, table="u")
    t, u, v = (selection_digest(Selection(database=url, table=name)) for name in "tuv")
    assert t == u != v


def test_names_are_quoted(url):
    odd = '"a.b""; DROP TABLE t; --"'
    execute(url, "CREATE TABLE t (n INT)", f'CREATE TABLE {odd} ("x"", 1 AS ""y" INT, "Order" TEXT)')
    execute(url, f"INSERT INTO {odd} VALUES (1, 'a')", f"CREATE VIEW v AS SELECT * FROM {odd}")
    assert read(url, table=odd).to_pylist() == read(url, table="v").to_pylist() == [{'x", 1 AS "y': 1, "Order": "a"}]
    with pytest.raises(InputError, match="does not have the table 't; DROP TABLE t'"):
        read(url, table="t; DROP TABLE t")
    with pytest.raises(InputError, match="The database has no rows for t"):
        read(url, table="t")
    with pytest.raises(InputError, match="columns 1, 2 repeat a name"):
        read(url, query='SELECT "Order", "Order" FROM v')


def test_keys_are_listed_and_give_the_order(url):
    schema = "main" if url.startswith("sqlite") else "other"
    execute(
        url,
        *["CREATE SCHEMA other"] * (schema == "other"),
        f'CREATE TABLE {schema}."Homes" (street TEXT, number INT, PRIMARY KEY (number, street))',
        f"CREATE TABLE {schema}.people (age INT, id INT PRIMARY KEY, n INT, s TEXT,"
        f""" FOREIGN KEY (n, s) REFERENCES {"other." * (schema == "other")}"Homes")""",
        f"""INSERT INTO {schema}."Homes" VALUES ('a', 10), ('b', 9)""",
        "CREATE VIEW v AS SELECT 1 AS n",
    )
    with snapshot_of(Database(database=url)) as opened:
        homes = "Homes" if schema == "main" else "other.Homes"
        assert opened.keys(f"{schema}.people") == Keys(("id",), (ForeignKey(("n", "s"), homes, ("number", "street")),))
        assert (opened.keys(homes), opened.keys("v")) == (Keys(("number", "street")), Keys())
        assert copied(opened, table=homes)["number"].to_pylist() == [9, 10]


@pytest.mark.parametrize("url", ["postgresql", "sqlite"], indirect=True)  # DuckDB lets no one write meanwhile
def test_several_tables_come_from_one_moment(url):
    execute(url, *["PRAGMA journal_mode = WAL"] * url.startswith("sqlite"))
    execute(url, *(f"CREATE TABLE {name} AS SELECT 1 AS n" for name in "tu"))
    with writing(url) as writer, snapshot_of(Database(database=url)) as opened:
        first = copied(opened, table="t")
        for name in "tu":
            writer.execute(f"INSERT INTO {name} VALUES (2)")
        assert first == copied(opened, table="u") == copied(opened, table="t")
    assert read(url, table="u").num_rows == 2


WRITING = [
    "DELETE FROM t",
    "DELETE FROM t RETURNING *",
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "WITH one AS (SELECT 1) UPDATE t SET n = 2",
    "SELECT * INTO u FROM t",
    "VACUUM INTO 'written'",
    "COPY t TO 'written'",
    "SELECT * FROM t; COMMIT; DROP TABLE t",
    "SELECT * FROM t) AS a; COMMIT; DROP TABLE t; SELECT * FROM (SELECT 1",
]


@pytest.mark.parametrize("query", WRITING)
def test_a_statement_that_writes_is_named_before_anything_connects(query):
    with pytest.raises(InputError, match=r"the query (writes|has more than one statement)"):
        popmask.read_table("sqlite:///absent.db", query=query)


def test_the_database_refuses_them_too(url, monkeypatch, tmp_path):
    monkeypatch.setattr(snapshot, "single_select", str)
    monkeypatch.chdir(tmp_path)
    execute(url, "CREATE TABLE t AS SELECT 1 AS n")
    for query in WRITING:
        with pytest.raises(InputError):
            read(url, query=query)
    assert read(url, table="t").to_pylist() == [{"n": 1}]
    assert not Path("written").exists()


def test_a_function_that_writes_is_refused(postgresql):
    execute(postgresql, "CREATE SEQUENCE s")
    with pytest.raises(InputError, match="Reading the query would write"):
        read(postgresql, query="SELECT nextval('s')")


def test_words_in_quotes_are_no_statements(postgresql):
    query = "SELECT 'into;' AS \"delete from\", $$;'$$ AS b, E'\\';' AS c /* ; */"
    assert read(postgresql, query=query).to_pylist() == [{"delete from": "into;", "b": ";'", "c": "';"}]


def test_duckdb_reaches_nothing_but_its_file(duckdb, tmp_path):
    execute(duckdb, "CREATE TABLE t AS SELECT 1 AS n")
    (tmp_path / "other.csv").write_text("n\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in tmp_path / "other.csv", f"http://127.0.0.1:{listener.getsockname()[1]}/t.csv":
            with pytest.raises(InputError, match=r"outside the database's own file|needs an extension"):
                read(duckdb, query=f"SELECT * FROM read_csv('{place}')")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    settings = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert read(duckdb, query=settings)["value"].to_pylist() == ["false", "false"]


def test_a_drivers_message_is_withheld(url):
    execute(url, "CREATE TABLE t AS SELECT 'Smith' AS name")
    failing = "json_extract('{}', name)" if url.startswith("sqlite") else "name::int"
    with pytest.raises(InputError, match="could not read the query") as error:
        read(url, query=f"SELECT {failing} AS n FROM t")
    assert "Smith" not in shown(error)


@pytest.mark.parametrize("url", ["sqlite", "duckdb"], indirect=True)
def test_a_file_is_neither_made_nor_changed(url):
    file = Path(file_of(url))
    with pytest.raises(InputError, match="does not exist"):
        read(url, table="t")
    assert not list(file.parent.iterdir())
    execute(url, "CREATE TABLE t AS SELECT 1 AS n")
    before = file.read_bytes()
    read(url, table="t")
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)
    file.write_text("id,age\n" * 100)
    with pytest.raises(InputError, match=r"is not a whole (SQLite|DuckDB) database"):
        read(url, table="t")


def test_a_lost_connection_is_no_shorter_table(postgresql, postgres):
    load(postgresql, "t", pa.table({"n": range(50_000)}))
    with breaking_off(postgres, 400_000) as relay, pytest.raises(TransientError, match=r"connection .* was lost"):
        read(relay.url(), table="t")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TransientError, match="cannot be reached"):
            read(f"postgresql://holder@127.0.0.1:{closed.getsockname()[1]}/postgres", table="t")


def test_a_failed_login_says_why(postgresql, postgres, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="has no such database"):
        read(postgres.url("absent"), table="t")
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "absent"))
    monkeypatch.delenv("PGPASSWORD")
    with pytest.raises(InputError, match="needs a password"):
        read(postgresql, table="t")
    source = Selection(database=postgresql, query="SELECT 1 AS n", password_env="SURVEY_PASSWORD")
    with pytest.raises(InputError, match="environment has no SURVEY_PASSWORD"):
        selection_digest(source)
    monkeypatch.setenv("SURVEY_PASSWORD", "hunter2")
    with pytest.raises(InputError, match=r"refused the user or the password.*SURVEY_PASSWORD") as error:
        selection_digest(source)
    assert "hunter2" not in shown(error)
    monkeypatch.setenv("SURVEY_PASSWORD", PASSWORD)
    assert selection_digest(source)


@pytest.mark.parametrize(
    "source",
    [
        "{database: 'postgresql://me:hunter2@127.0.0.1:1/db', table: t}",
        "{database: 'postgres://me:1/hunter2?#@127.0.0.1:1/db', table: t}",
        "{database: postgresql://127.0.0.1:1,hunter2@127.0.0.1:1/db, table: t}",
        "{database: 'postgresql://127.0.0.1:1/db?password=hunter2', table: t}",
        "{database: 'postgresql://127.0.0.1:1/db?pass%77ord=hunter2', table: t}",
        "{database: 'host=127.0.0.1 port=1 password=hunter2', table: t}",
        "{database: 'mysql://me:hunter2@127.0.0.1:1/db', table: t}",
        "{database: 'sqlite://me:hunter2@/t.db', table: t}",
        "{databse: 'postgresql://me:hunter2@127.0.0.1:1/db', table: t}",
        "{database: 'postgresql://127.0.0.1:1/db', table: t, password: hunter2}",
        "{database: 'postgresql://127.0.0.1:1/db', table: t, password_env: hunter2}",
        "{database: 'postgresql://127.0.0.1:1/db', table: t, password_env: AWS_SECRET_ACCESS_KEY}",
        "postgresql://me:hunter2@127.0.0.1:1",
    ],
)
def test_a_password_in_a_config_is_refused_and_not_repeated(source, tmp_path, cli):
    (config := tmp_path / "c.yaml").write_text(f"data:\n  source: {source}\nmarking: {{marked: [a]}}")
    result = cli("run", config, "--out", tmp_path / "out", "--json")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [config])
    assert "hunter2" not in result.stdout + result.stderr


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setattr(connecting, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '.\[database]'"):
        popmask.read_table("sqlite:///absent.db", table="t")


def test_init_names_a_file_from_the_config(survey, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    load("sqlite:///survey.db", "people", pa.table(survey[:100]))
    Path("configs").mkdir()
    assert (
        cli("init", "sqlite:///survey.db", "--table=people", "--marked=weight", "--output=configs/c.yaml").exit_code
        == 0
    )
    written = yaml.safe_load(Path("configs/c.yaml").read_text())
    assert (written["name"], written["data"]["source"]) == (
        "people",
        {"database": "sqlite:///../survey.db", "table": "people"},
    )
    assert load_config(Path("configs/c.yaml")).data.source.file == str(tmp_path / "survey.db")
