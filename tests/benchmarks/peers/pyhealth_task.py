"""MEDS events to a lung cohort and model input with PyHealth 2: MEDS_FOLDER EMPTY_FOLDER.

It is given one sample for each patient, the last, where catchfm makes one for each year.
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import polars as pl
from pyhealth.datasets import MEDSDataset
from pyhealth.tasks import BaseTask

TABLES = (
    "version: '1.0'\ntables: {meds: {file_path: data, patient_id: subject_id, timestamp: time, attributes: [code]}}"
)


class Lung(BaseTask):
    task_name = "lung"
    input_schema: ClassVar = {"codes": "sequence"}
    output_schema: ClassVar = {"label": "binary"}

    def __call__(self, patient):
        events, code, time = (
            patient.get_events(event_type="meds", return_df=True),
            pl.col("meds/code"),
            pl.col("timestamp"),
        )
        diagnosed = events.filter(code.str.starts_with("ICD9CM/162"))["timestamp"].min()
        window = time.is_between(datetime(2007, 1, 1), datetime(2011, 12, 31))
        codes = events.filter(window & code.str.contains("^(ICD|NHI)"))["meds/code"].to_list()
        if not codes or (diagnosed and diagnosed.year <= 2012):
            return []
        return [{"patient_id": patient.patient_id, "codes": codes, "label": int(diagnosed is not None)}]


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    (folder / "tables.yaml").write_text(TABLES)
    dataset = MEDSDataset(sys.argv[1], config_path=folder / "tables.yaml", cache_dir=folder, num_workers=2)
    print(json.dumps({"rows": len(dataset.set_task(Lung(), num_workers=2))}))
