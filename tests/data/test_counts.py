import duckdb
import numpy as np

from catchfm.config import load_config
from catchfm.data.views.counts import CountView
from catchfm.data.vocabulary import Vocabulary
from catchfm.runs.prepare import prepare
from tests.plugins.histories import histories_of, vocabulary_of

COUNTS = """
    WITH seen AS (
        SELECT number, code, last_day - time::DATE AS days_before
        FROM rows JOIN read_parquet($files) USING (subject_id)
        WHERE time::DATE <= last_day AND time::DATE > last_day - INTERVAL 24 MONTH AND code IN (SELECT code FROM known)
    ), windowed AS (
        FROM seen JOIN (VALUES (90, ' in 90 days'), (365, ' in 365 days'), (9999, '')) windows(days, label)
        ON days_before < days
    )
    SELECT number, code || label, count(*) FROM windowed GROUP BY ALL
    UNION ALL
    SELECT number, split_part(code, '.', 1) || '*' || label, count(*) FROM windowed WHERE code LIKE 'ICD%' GROUP BY ALL
    UNION ALL
    SELECT number, 'visits' || label, count(DISTINCT days_before) FROM windowed GROUP BY ALL
    UNION ALL
    SELECT number, 'days since last visit', min(days_before) FROM seen GROUP BY ALL HAVING min(days_before) > 0
"""


def test_counts_equal_a_direct_sql_count(tmp_path):
    overrides = ["data.patients=150", "cohort.history_months=24", f"data.cache={tmp_path}"]
    data = prepare(config := load_config(None, overrides, with_model=False))
    vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)
    rows = data.rows("train")
    view = CountView(vocabulary, [365, 90], groups=True)
    counts = view(data.samples(rows, vocabulary).cut(np.arange(len(rows)))).tocoo()
    found = {(row, view.names[column], count) for row, column, count in zip(*counts.coords, counts.data, strict=True)}

    with duckdb.connect() as sql:
        sql.register("rows", rows.append_column("number", [np.arange(len(rows))]))
        sql.register("known", vocabulary.table)
        expected = set(sql.execute(COUNTS, {"files": list(map(str, data.events.files))}).fetchall())
    assert len(expected) > 10_000
    assert {cell for cell in found if cell[1] not in ("age", "sex")} == expected


def test_chosen_columns_window_edges_and_unknown_facts():
    vocabulary = vocabulary_of(["ICD10CM/C34.10", "ICD10CM/C34", "ATC/N02BE01"])
    names = CountView(vocabulary, [30], groups=True).names
    chosen = ["age", "sex", "days since last visit", "ICD10CM/C34.10 in 30 days", "ICD10CM/C34*", "ATC/N02B*"]
    view = CountView(vocabulary, [30], groups=True, columns=[*map(names.index, chosen)])
    histories = histories_of((np.nan, 0, []), (61.5, 2, [(30, 1), (29, 1), (29, 2), (3, 3)]))
    assert view.names == chosen
    assert view(histories).toarray().tolist() == [[-1, 0, -1, 0, 0, 0], [61.5, 2, 3, 1, 3, 1]]
