"""Invented patients in the files of EHRSHOT_ASSETS."""

import json

import numpy as np

PATIENTS, TIME = 150, "2015-06-30T23:59:00"
SPLITS = ("train", "val", "test")
SIGN, BACKGROUND = "SNOMED/66857006", {"SNOMED/59621000": "ICD9CM/401.9", "SNOMED/82272006": "ICD9CM/460"}


def is_case(patient):
    return patient % 5 == 0


def write_assets(folder):
    """Cases have one code before the prediction time, and the others have it only after."""
    random = np.random.default_rng(0)
    events = [",patient_id,start,end,code,value,unit,visit_id,omop_table"]
    for patient in range(PATIENTS):
        rows = [("1950-01-01", code, "person") for code in ("SNOMED/3950001", "Gender/F", "Race/5")]
        rows += [(f"2015-0{month}-01", random.choice(list(BACKGROUND)), "condition_occurrence") for month in (1, 2, 3)]
        rows += [("2015-06-30" if is_case(patient) else "2015-07-01", SIGN, "condition_occurrence")]
        rows += [("2015-02-01", "SNOMED/73761001", "procedure_occurrence"), ("2015-02-01", "Visit/IP", "visit_detail")]
        rows += [("2016-01-01", "Condition Type/OMOP4822053", "death")] * (patient == 1)
        events += [f"0,{patient},{day} 23:59:00,,{code},,,,{table}" for day, code, table in rows]
    labels = [
        f"{patient},{TIME.replace('T', ' T'[patient % 2])},boolean,{is_case(patient)}" for patient in range(PATIENTS)
    ]
    files = {
        "data/ehrshot.csv": events,
        "splits/person_id_map.csv": ["split,omop_person_id", *(f"{SPLITS[n % 3]},{n}" for n in range(PATIENTS))],
        "benchmark/new_pancan/labeled_patients.csv": ["patient_id,prediction_time,label_type,value", *labels[::-1]],
        "benchmark/new_pancan/all_shots_data.json": [json.dumps({"new_pancan": shots()})],
        "CONCEPT.csv": [
            "concept_id\tconcept_name\tvocabulary_id\tconcept_code",
            "1\tHemoptysis, unspecified\tSNOMED\t66857006",
        ],
        "map.csv": ["code,target", f"{SIGN},ICD9CM/786.30", *map(",".join, BACKGROUND.items())],
    }
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder


def shots():
    def shot(train, val):
        found = {"train_idxs": [0] * len(train), "val_idxs": [0] * len(val)}
        for name, patients in {"train": train, "val": val}.items():
            found[f"patient_ids_{name}_k"] = patients
            found[f"label_times_{name}_k"] = [TIME] * len(patients)
            found[f"label_values_{name}_k"] = list(map(is_case, patients))
        return found

    return {
        "2": {"0": shot([0, 0, 3, 6], [10, 25, 1, 4]), "1": shot([15, 30, 9, 12, 999], [40, 10, 7, 13])},
        "-1": {"0": shot(list(range(0, PATIENTS, 3)), list(range(1, PATIENTS, 3)))},
    }
