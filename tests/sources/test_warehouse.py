import gzip
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from secrets import token_hex

import pytest

import catchfm
from catchfm.base import urls
from catchfm.base.readings import one_reading
from catchfm.config import load_config, portable
from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert, load_events
from catchfm.sources.tables import source
from catchfm.sources.tables.warehouse import Warehouse
from tests.sources.reading import converted, listed, table_of, valued
from tests.sources.servers import PASSWORD, postgres

CLAIMS = "CREATE TABLE claims AS SELECT 1 AS subject_id, DATE '2010-01-01' AS time, 'ICD9CM/162.9' AS code"
MEMBERS = "CREATE TABLE members AS SELECT 1 AS subject_id, 'F' AS sex"
CLAIM = "2010-01-01 ICD9CM/162.9"


@pytest.fixture(scope="module")
def server():
    with postgres() as started:
        yield started


@pytest.fixture
def data(server, tmp_path):
    schema = f"site_{token_hex(4)}"
    server.sql(f"CREATE SCHEMA {schema}")
    return DataConfig(source="table", path=server.url, schema=schema, cache=str(tmp_path / "cache"))


@pytest.fixture
def sql(server, data):
    return lambda *statements, **options: server.sql(f"SET search_path = {data.schema}", *statements, **options)


def test_the_omop_demo_gives_the_same_events_as_its_files(public_data, data, sql, tmp_path):
    demo = public_data / "omop-mimic-iv-demo"
    kinds = {"_datetime": "timestamp", "_date": "date", "concept_id": "bigint", "person_id": "bigint", "birth": "int"}
    for file in demo.glob("*.csv.gz"):
        content = gzip.decompress(file.read_bytes())
        names = content.splitlines()[0].decode().split(",")
        columns = [f"{name} {next((kinds[end] for end in kinds if name.endswith(end)), 'text')}" for name in names]
        table = f'"{file.name.partition(".")[0]}"'
        sql(f"CREATE TABLE {table} ({', '.join(columns)})", f"COPY {table} FROM STDIN CSV HEADER", stdin=content)
    from_files = converted(tmp_path, "omop", demo)
    events = convert(replace(data, source="omop"), tmp_path / "out")
    assert len(table_of(events)) > 10_000
    assert table_of(events) == table_of(from_files)
    assert events.codes == from_files.codes
    assert events.info["account"] == from_files.info["account"]


def test_the_servers_types_are_read_as_an_export_would_write_them(data, sql):
    sql(
        "CREATE TYPE gender AS ENUM ('F', 'M')",
        'CREATE TABLE "a ""b" (subject_id uuid, time timestamptz, "Code" char(20), value numeric, note json)',
        f"""INSERT INTO "a ""b" VALUES ('{"0" * 32}', '2010-01-01 07:00', 'LOINC/718-7', 13.50, '{{}}')""",
        "CREATE TABLE members (subject_id uuid, sex gender, covered_from date, covered_to date, smokes bool)",
        f"INSERT INTO members VALUES ('{'0' * 32}', 'F', '2009-01-01', 'infinity', true)",
    )
    events = load_events(replace(data, people="table://members"))
    assert valued(events) == {
        "00000000-0000-0000-0000-000000000000": [
            "Gender/F",
            "2009-01-01 COVERAGE/start",
            "2010-01-01 07:00:00 LOINC/718-7 13.5",
        ]
    }
    assert events.people["smokes"].to_pylist() == ["true"]


def test_a_column_that_is_not_needed_is_never_selected(data, sql):
    sql(CLAIMS, "CREATE VIEW seen AS SELECT *, 1 / (subject_id - 1) AS cost FROM claims")
    assert listed(load_events(replace(data, tables=["seen"]))) == {"1": [CLAIM]}


def test_a_partition_is_read_once(data, sql):
    sql(
        "CREATE TABLE claims (subject_id int, time date, code text) PARTITION BY LIST (subject_id)",
        "CREATE TABLE claims_1 PARTITION OF claims DEFAULT",
        "INSERT INTO claims VALUES (1, '2010-01-01', 'ICD9CM/162.9')",
    )
    assert listed(load_events(replace(data, distinct=False))) == {"1": [CLAIM]}


def test_the_cache_follows_the_rows_and_a_command_reads_them_once(data, sql):
    sql(CLAIMS)
    first = load_events(data)
    with one_reading():
        assert load_events(data) == first
        sql("UPDATE claims SET code = 'ICD9CM/157.0'")
        assert load_events(data) == first
    assert listed(load_events(data)) == {"1": ["2010-01-01 ICD9CM/157.0"]}
    assert len(list(first.path.parent.iterdir())) == 2


def test_all_tables_are_of_one_moment(data, sql, monkeypatch):
    sql(CLAIMS, MEMBERS)
    stage = source.stage

    def stage_and_write(*arguments):
        staged = stage(*arguments)
        sql("UPDATE members SET sex = 'M'")
        with pytest.raises(subprocess.CalledProcessError):
            sql("SET lock_timeout = 10", "TRUNCATE members")
        return staged

    monkeypatch.setattr(source, "stage", stage_and_write)
    assert listed(load_events(replace(data, people="table://members"))) == {"1": ["Gender/F", CLAIM]}


def test_a_dropped_connection_is_one_sentence_and_leaves_nothing(data, sql, tmp_path, monkeypatch):
    sql(CLAIMS, "CREATE VIEW many AS SELECT claims.* FROM claims, generate_series(1, 2000000)", MEMBERS)
    batches = Warehouse.batches

    def dropped_midway(*arguments):
        for batch in batches(*arguments):
            sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'COPY%many%'")
            yield batch.slice(0, 1)

    monkeypatch.setattr(Warehouse, "batches", dropped_midway)
    with pytest.raises(UserError, match=r"^The connection to \S+ was lost while reading \w+\.many, and nothing was"):
        load_events(replace(data, tables=["many"], people="table://members"))
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize(
    ("statement", "change", "message"),
    [
        ("", {"schema": "nowhere"}, "Unknown schema"),
        ("", {"tables": ["claim"]}, "Did you mean 'claims'"),
        ("", {"source": "omop"}, "nothing, in data.schema, of the table person"),
        ("", {"source": "meds"}, "data.source=table"),
        ("", {"people": "members"}, "table://members"),
        (
            "CREATE TABLE person (); ALTER TABLE person ADD a int; CREATE TABLE person_2 (a int)",
            {"source": "omop"},
            "old copy",
        ),
        ("ALTER TABLE claims ALTER code TYPE numeric USING 162.9", {}, "codes as numbers"),
        ("CREATE VIEW bad AS SELECT subject_id, code::date AS time, code FROM claims", {}, r"failed to give \w+\.bad"),
        (
            "CREATE VIEW big AS SELECT 1 subject_id, now() AS time, generate_series(1, 900000) AS code",
            {},
            r"\.big holds codes as numbers",
        ),
    ],
)
def test_a_mistake_is_named_without_a_row(data, sql, statement, change, message):
    sql(CLAIMS, statement)
    with pytest.raises(UserError, match=message) as raised:
        load_events(replace(data, **change))
    assert "162.9" not in str(raised.value)


def test_the_password_may_come_from_the_environment_and_a_wrong_one_is_not_shown(server, data, sql, monkeypatch):
    sql(CLAIMS)
    with pytest.raises(UserError, match="password authentication failed") as raised:
        load_events(replace(data, path=f"{server.public_url}?password=mistyped"))
    assert "mistyped" not in str(raised.value)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert listed(load_events(replace(data, path=f"{server.public_url}?connect_timeout=30"))) == {"1": [CLAIM]}


def test_a_run_and_its_list_read_once_each_and_store_no_password(server, data, sql, tmp_path, monkeypatch, capfd):
    sql("""
        CREATE TABLE claims AS
        SELECT id AS subject_id, DATE '2008-01-01' + 30 * month + id % 30 AS time, DATE '1950-01-01' AS birth_date,
            CASE WHEN id % 3 = 0 AND month = 30 + id % 40 THEN 'ICD9CM/162.9' ELSE 'ICD9CM/401.9' END AS code
        FROM generate_series(1, 300) AS id, generate_series(0, 72) AS month
    """)
    staged = []
    stage = source.stage
    monkeypatch.setattr(source, "stage", lambda *arguments: staged.append(1) or stage(*arguments))
    monkeypatch.chdir(tmp_path)
    keys = ["data.source=table", f"data.path={server.url}", f"data.schema={data.schema}", "cohort.task=lung"]
    run = catchfm.run("logistic_regression", [*keys, "evaluation.resamples=10"])
    run.score().write(tmp_path / "list.csv")
    assert len(staged) == 2
    assert f"path: {server.public_url}\n" in (run.path / "config.yaml").read_text()
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"s3cr" in file.read_bytes()]
    assert "s3cr" not in str(capfd.readouterr())


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("postgresql://me:pw@host/db", "postgresql://me@host/db"),
        ("postgresql://me:1p@w/#?:@host:5432/db?sslmode=require", "postgresql://me@host:5432/db?sslmode=require"),
        ("postgresql://me@site:pw@host/db?user=a@b", "postgresql://me%40site@host/db?user=a@b"),
        ("postgresql://host:5432/db?user=a@b&password=p&w&sslpassword=pw", "postgresql://host:5432/db?user=a@b"),
        ("postgresql://me@[::1]:5432/db?passfile=/a", "postgresql://me@[::1]:5432/db?passfile=/a"),
    ],
)
def test_a_config_holds_a_url_as_given_less_its_secrets(given, public):
    config = load_config(None, [f"data.path={given}"], with_model=False)
    assert portable(config)["data"]["path"] == public
    assert config.out == load_config(None, {"data.path": public}, with_model=False).out
    assert not urls.reason(ValueError(f"cannot parse {urls.with_secrets(public)}"), public) or given == public


def test_sqlite_is_read_in_the_same_way(tmp_path):
    file = tmp_path / "my site.db"
    data = DataConfig(source="table", path=f"sqlite://{file}", cache=str(tmp_path / "cache"))
    with pytest.raises(UserError, match="cannot be opened"):
        load_events(data)
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("CREATE TABLE claims (subject_id, time, code TEXT, value)")
        rows = [(1, "2010-01-01", "LOINC/718-7", 13.5), ("A2", 20100102, "LOINC/718-7", 9)]
        db.executemany("INSERT INTO claims VALUES (?, ?, ?, ?)", rows)
    assert valued(load_events(data)) == {"1": ["2010-01-01 LOINC/718-7 13.5"], "A2": ["2010-01-02 LOINC/718-7 9"]}
