"""MEDS events to a lung cohort, tokens and counts in plain DuckDB, with no checks and nothing written: MEDS_FOLDER."""

import json
import sys

import duckdb

database = duckdb.connect()
database.read_parquet(f"{sys.argv[1]}/data/*.parquet").create_view("events")
database.execute("""
CREATE VIEW records AS
    SELECT subject_id, time::DATE AS day, code FROM events WHERE code LIKE 'ICD%' OR code LIKE 'NHI%';
CREATE TABLE people AS
    SELECT subject_id, min(time) FILTER (code = 'MEDS_BIRTH') AS birth, min(time) FILTER (code = 'MEDS_DEATH') AS death,
           min(time) FILTER (code LIKE 'ICD%') AS first_record, min(time) FILTER (code LIKE 'ICD9CM/162%') AS diagnosed
    FROM events GROUP BY ALL;
CREATE TABLE cohort AS
    SELECT subject_id, t, coalesce(diagnosed <= t + INTERVAL 2 YEAR, false) AS label
    FROM people, (SELECT make_date(year::INT, 12, 31) AS t FROM range(2004, 2012) years(year))
    WHERE birth <= t - INTERVAL 18 YEAR AND first_record <= t - INTERVAL 1 YEAR
      AND coalesce(death > t, true) AND coalesce(diagnosed > t + INTERVAL 1 YEAR, true);
CREATE TABLE vocabulary AS
    SELECT code, row_number() OVER (ORDER BY count(*) DESC)::INT AS token FROM records GROUP BY code;
CREATE TABLE tokens AS
    SELECT subject_id, list(token) AS tokens, list(day) AS days FROM records JOIN vocabulary USING (code) GROUP BY ALL;
CREATE TABLE counts AS
    SELECT subject_id, token, count(*) FROM (SELECT subject_id, unnest(tokens) AS token FROM tokens) GROUP BY ALL;
""")
print(json.dumps({"rows": database.sql("SELECT count(*) FROM cohort").fetchall()[0][0]}))
