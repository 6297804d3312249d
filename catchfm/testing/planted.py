"""A tiny labelled dataset with a signal that any model can learn, and the patients who trip models up."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.sources.events import BIRTH, FEMALE, MALE

PREDICTION_TIME = datetime(2012, 12, 31)
MARKERS = ("ICD9CM/786.30", "NHIORDER/32001C")  # in each case's last three visits
WORK_UP = "ICD9CM/793.11"  # in each case's visits after the prediction time

# These patients come first, and are held out. The twins have the same record up to the prediction time.
FIRST_ID = 731_905_000
TWIN, DIAGNOSED_TWIN, NO_HISTORY, NO_AGE_OR_SEX, NOTHING_KNOWN, LONG_HISTORY = range(6)

_PATIENTS = 600
_SPLITS = ("held_out", "train", "tuning", "train", "train")
_BACKGROUND = [
    *(f"ICD9CM/{code}" for code in ("401.1", "401.9", "250.00", "250.02", "460", "465.9", "530.81", "724.2")),
    *(f"{system}{number}" for system in ("ATC/N02BE0", "ATC/C09AA0", "NHIORDER/0900") for number in range(1, 5)),
]


def write_planted(folder: Path) -> list[str]:
    """Write a MEDS dataset and its labels, and return the overrides that read them."""
    ids = FIRST_ID + np.arange(_PATIENTS)
    labels = np.arange(_PATIENTS) % 3 == 1
    labels[NOTHING_KNOWN] = False
    events = [
        {"subject_id": FIRST_ID + patient, "time": PREDICTION_TIME + timedelta(int(day)), "code": str(code)}
        for patient in range(_PATIENTS)
        for day, code in sorted(_record(patient, labels[patient]))
    ]
    splits = ["held_out" if patient <= LONG_HISTORY else _SPLITS[patient % 5] for patient in range(_PATIENTS)]
    tables = {
        "meds/data/0.parquet": pa.Table.from_pylist(events),
        "meds/metadata/subject_splits.parquet": pa.table({"subject_id": ids, "split": splits}),
        "labels.parquet": pa.table(
            {"subject_id": ids, "prediction_time": [PREDICTION_TIME] * _PATIENTS, "boolean_value": labels}
        ),
    }
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name)
    return ["data.source=meds", f"data.path={folder / 'meds'}", f"cohort.labels={folder / 'labels.parquet'}"]


def _record(patient: int, case: bool) -> list[tuple[int, str]]:
    """Codes, by their day from the prediction time. Cases are also older, so age alone gives an AUROC near 0.75."""
    if patient == DIAGNOSED_TWIN:
        return [*_record(TWIN, False), *((day, code) for day in (1, 30) for code in (WORK_UP, *MARKERS))]
    rng = np.random.default_rng(patient)
    birth = -round(365.25 * rng.normal(65 if case else 55, 10))
    events = [(birth, BIRTH), (birth, rng.choice([FEMALE, MALE]))]
    # A few others also lack these, so that training meets such patients.
    lacks_age_and_sex = patient in (NO_AGE_OR_SEX, NOTHING_KNOWN) or patient % 50 == 48
    lacks_history = patient in (NO_HISTORY, NOTHING_KNOWN) or patient % 100 == 98
    if lacks_age_and_sex:
        events = []
    if not lacks_history:
        visits = 400 if patient == LONG_HISTORY else rng.integers(1, 6)
        days = np.r_[rng.choice(90, 3, replace=False), 90 + rng.choice(900, visits, replace=False)]
        events += [(-day, code) for day in days for code in rng.choice(_BACKGROUND, rng.integers(1, 3))]
        for day in days[:3]:
            codes = MARKERS if case else rng.choice(_BACKGROUND, 2)
            events += [(-day, code) for code in codes]
    return [*events, (60, WORK_UP if case else _BACKGROUND[0])]
