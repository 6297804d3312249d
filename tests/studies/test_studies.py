import duckdb
import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from catchfm.config import load_config
from catchfm.evaluation.scores import read_scores
from catchfm.sources.convert import load_events

TREES = {"config": "lightgbm", "cohort.task": "lung"}


def test_subgroups_are_measured_at_one_threshold_and_small_ones_are_hidden(study, root):
    folder, table, runs = study("catchfm_table21", TREES | {"evaluation.min_count": 3})
    (run,) = {root / "runs" / line["folder"] for line in runs}
    rows, tuning = (read_scores(run, f"design_{split}").to_pydict() for split in ("held_out", "tuning"))
    figures = {(line["Group"], line["metric"]): line for line in table}
    threshold = float(figures["Male", "threshold"]["value"])
    assert np.mean(np.array(tuning["risk"])[~np.array(tuning["boolean_value"])] < threshold) >= 0.9
    assert float(figures["Female", "threshold"]["value"]) == threshold
    age, labels, risk = (np.array(rows[name]) for name in ("age", "boolean_value", "risk"))
    middle = (age >= 40) & (age < 60)
    assert float(figures["Aged 40 to 59", "auroc"]["value"]) == pytest.approx(
        roc_auc_score(labels[middle], risk[middle])
    )
    assert int(figures["Aged 40 to 59", "auroc"]["cases"]) == labels[middle].sum()
    assert all(not line["cases"] or int(line["cases"]) not in (1, 2) for line in table)
    assert "suppressed</td>" in (folder / "study.html").read_text().replace(" <small></small>", "")


def test_a_model_is_trained_once_and_tested_on_other_controls(study, root):
    vary = {"Controls": ["random controls"], "Controls per case": ["10 per case", "25 per case"]}
    folder, _, runs = study("catchfm_figure4", TREES | {"evaluation.min_count": 3}, vary=vary)
    assert len({line["folder"].split("-test-")[0] for line in runs}) == 1
    assert float(runs[0]["prevalence"]) > float(runs[1]["prevalence"])
    assert (
        yaml.safe_load((root / "runs" / runs[0]["folder"] / "config.yaml").read_text())["cohort"]["controls"]
        == "random"
    )
    assert (folder / "study.html").read_text().count("<img") == 1


def test_the_description_equals_a_direct_count(study):
    folder, table, _ = study("describe", {"cohort.task": "lung"})
    given = yaml.safe_load((folder / "study.yaml").read_text())["given"]
    small = {"simulator": {"years": 7, "visit_rate": 0.3, "background_codes": 300, "incidence_scale": 5}}
    events = load_events(load_config(None, {"data": given["data"] | small}, with_model=False).data)
    codes = events.codes  # noqa: F841 (the query reads it)
    visits, count, distinct = duckdb.execute(
        """SELECT count(DISTINCT (subject_id, time::DATE)), count(*), count(DISTINCT code)
           FROM read_parquet(?) JOIN codes USING (code) WHERE modality IS NOT NULL""",
        [list(map(str, events.files))],
    ).fetchone()
    figures = {(line["table"], line["row"], line["column"]): float(line["value"]) for line in table}
    assert [figures["The records", row, "Count"] for row in ("Visits", "Events", "Distinct codes")] == [
        visits,
        count,
        distinct,
    ]
    assert figures["Cases and others: lung", "All", "Cases"] == figures["The cohort: lung", "All", "Cases"] > 0
