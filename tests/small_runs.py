"""One small trained run, shared by the tests of scoring, evaluation and the API."""

from functools import cache

import pyarrow.parquet as pq

import catchfm
from catchfm.evaluation.scores import read_scores

SIMULATOR = {"years": 6, "visit_rate": 0.3, "background_codes": 200, "incidence_scale": 4}


def small_settings(folder):
    data = {"patients": 2000, "simulator": SIMULATOR, "cache": folder / "small-cache"}
    return {"data": data, "evaluation": {"resamples": 10, "specificity": 0.95}}


@cache
def trained(folder):
    return catchfm.run("lightgbm", small_settings(folder) | {"model.rounds": 30, "out": folder / "small run 運行"})


def read(file):
    return pq.ParquetFile(file).read()


def patients(run, split):
    rows = read(run / "cohort.parquet").to_pydict()
    return {patient for patient, own in zip(rows["subject_id"], rows["split"], strict=True) if own == split}


def predicted(run):
    return set(read_scores(run, "held_out")["subject_id"].to_pylist())
