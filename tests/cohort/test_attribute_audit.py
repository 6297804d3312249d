from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.config import load_config
from catchfm.runs.prepare import prepare
from tests.data.records import write_meds

PATIENTS = 3000
T = date(2012, 12, 31)


def test_attributes_from_after_t_are_reported_and_risk_factors_are_not(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.random(PATIENTS) < 0.1
    events = []
    for patient, is_case in enumerate(labels):
        undated = {
            "smoking": "current" if rng.random() < (0.7 if is_case else 0.15) else "never",
            "bmi": rng.normal(31 if is_case else 27, 4),
            "postcode": f"p{patient % 150}",
            "cancer_flag": float(is_case or rng.random() < 0.1),
            "end_date": str(T + timedelta(100 * int(rng.integers(1, 15 if is_case else 30)))),
        }
        if is_case and rng.random() < 0.3:
            undated["stage"] = rng.choice(["early", "late"])
        events += [(patient, None, f"ATTRIBUTE/{name}", value) for name, value in undated.items()]
        events += [
            (patient, "2012-01-01", "ICD10CM/I10"),
            (patient, "2012-01-01", "ATTRIBUTE/plan", "usual"),
            (patient, "2013-01-01", "ATTRIBUTE/plan", "oncology" if is_case else "usual"),
        ]
    attributes = write_meds(tmp_path / "meds", events)
    times = np.full(PATIENTS, np.datetime64(T, "us"))
    table = pa.table({"subject_id": np.arange(PATIENTS), "prediction_time": times, "boolean_value": labels})
    pq.write_table(table, tmp_path / "labels.parquet")
    data = {"source": "meds", "path": tmp_path / "meds", "cache": tmp_path / "cache", "attributes": attributes}
    config = load_config(None, {"data": data, "cohort.labels": tmp_path / "labels.parquet"}, with_model=False)

    found = {clue["name"]: clue["auroc"] for clue in prepare(config).cohort.audit["giveaways"]}
    assert found.keys() == {"ATTRIBUTE/cancer_flag", "ATTRIBUTE/end_date", "ATTRIBUTE/stage"}
    assert 0.93 < found["ATTRIBUTE/cancer_flag"] < 0.97
