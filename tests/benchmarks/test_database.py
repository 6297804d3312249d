"""Converting from PostgreSQL, against a COPY to CSV and converting that."""

import os
import time

from catchfm.sources.events import Events
from tests.benchmarks.processes import CATCHFM, measured, report
from tests.sources.servers import postgres

ROWS = 10_000_000


def converting(path, out):
    before = os.times()
    figures = measured(
        *CATCHFM, "convert", "data.source=table", "data.system=ICD9CM", f"data.path={path}", f"out={out}"
    )
    return figures | {"cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4]), 1)}


def test_a_database_is_about_as_fast_as_its_export(tmp_path, benchmark):
    with postgres() as server:
        server.sql(
            f"""
            CREATE UNLOGGED TABLE claims AS
            SELECT (n * 7919 % 100003)::int AS subject_id, DATE '2005-01-01' + (n % 3001)::int AS time,
                (4000 + n % 997)::text AS code
            FROM generate_series(1::bigint, {ROWS}) AS n
            """,
            "VACUUM claims",
        )
        start = time.perf_counter()
        server.sql(f"\\copy claims TO '{tmp_path}/claims.csv' CSV HEADER")
        copy = time.perf_counter() - start
        exported = converting(tmp_path / "claims.csv", tmp_path / "exported")
        direct = benchmark.pedantic(converting, (server.url, tmp_path / "direct"), rounds=1)
    report(benchmark, rows=ROWS, copy_seconds=round(copy, 2), exported=exported, direct=direct)
    assert Events(tmp_path / "direct").info["events"] == Events(tmp_path / "exported").info["events"]
    assert direct["seconds"] < 1.5 * (copy + exported["seconds"])
    assert direct["peak_gb"] < 2
