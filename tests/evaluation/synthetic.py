"""Scored cohort rows whose true risk is known."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from scipy.special import expit

from catchfm.evaluation.calibration import Calibration
from catchfm.report.results import Evidence


def scored_rows(patients, seed, *, split="held_out", years=3, base=-5.0):
    """The model sees a lasting trait and a yearly signal, and misses the effects of age and sex."""
    random = np.random.default_rng(seed)
    person, year = np.divmod(np.arange(patients * years), years)
    age = random.uniform(20, 88, patients)[person] + year
    male = (random.random(patients) < 0.5)[person]
    signal = 1.2 * random.normal(size=patients)[person] + 0.6 * random.normal(size=len(person))
    true_risk = expit(base + signal + 0.05 * (age - 60) - 0.0008 * (age - 60) ** 2 + 0.5 * male)
    labels = random.random(len(person)) < true_risk
    return pa.table(
        {
            "subject_id": 7_000_000_000 + seed * 10_000_000 + person,
            "prediction_time": (np.datetime64("2011") + year).astype("datetime64[us]") - np.timedelta64(1, "D"),
            "boolean_value": labels,
            "split": pa.repeat(split, len(person)),
            "age": age,
            "sex": np.where(male, "M", "F"),
            "visits": 1 + random.poisson(np.exp(1 + age / 40 + 0.1 * signal)),
            "prior_cancer": (random.random(patients) < 0.1)[person],
            "weight": np.ones(len(person), np.float32),
            "days_to_diagnosis": pa.array(random.integers(366, 731, len(person)), mask=~labels),
            "days_since_visit": random.geometric(0.01, len(person)),
            "log_odds": 3 * signal + 2,
            "true_risk": true_risk,
        }
    )


def with_column(rows, name, values):
    return rows.set_column(rows.schema.get_field_index(name), name, pa.array(values))


def case_rows(rows):
    return rows.filter(rows["boolean_value"])


def case_control_rows(rows):
    labels = rows["boolean_value"].to_numpy()
    return rows.filter(labels | (np.arange(len(rows)) % 10 == 0))


def synthetic_evidence(patients, *, case_control=False, **shape):
    names = ("train", "tuning", "held_out")
    population = {name: scored_rows(patients, seed, split=name, **shape) for seed, name in enumerate(names)}
    design = {name: case_control_rows(rows) for name, rows in population.items()} if case_control else population
    splits = {
        name: {
            "rows": len(rows),
            "patients": len(rows["subject_id"].unique()),
            "cases": int(rows["boolean_value"].to_numpy().sum()),
        }
        for name, rows in design.items()
    }
    kept = {unit: sum(split[unit] for split in splits.values()) for unit in ("rows", "patients")}
    audit = {
        "task": "lung",
        "outcome": "lung cancer",
        "design": "matched" if case_control else "population",
        "end": "2014-12-31",
        "attrition": [
            {"step": "In the data", "rows": kept["rows"] + 903, "patients": kept["patients"] + 301},
            {"step": "18 or older", "rows": kept["rows"] + 900, "patients": kept["patients"] + 300},
            {"step": "A visit in the history window", **kept},
        ],
        "splits": splits,
        "in_gap": 60,
        "censored": 200,
        "patients_without_age": 3,
        "balance": [{"name": "age", "cases": 68.2, "controls": 54.9, "standardised_difference": 0.81}],
        "giveaways": [{"description": "The input holds the work-up.", "auroc": 0.7, "share": 0.4}] * case_control,
        "shortcuts": [
            {
                "code": "ICD9CM/786.2",
                "description": "<script>alert(1)</script>",
                "cases": 40,
                "controls": 12,
                "case_share": 0.4,
                "control_share": 0.002,
            }
        ],
    }
    return Evidence(
        cohort=SimpleNamespace(case_control=case_control, audit=audit, rows=design.__getitem__),
        calibration=Calibration.fit(population["tuning"], case_control, 0.99),
        tuning=population["tuning"],
        held_out=population["held_out"],
        in_gap=case_rows(scored_rows(600, 3)),
        design_held_out=design["held_out"] if case_control else None,
        true_risk=population["held_out"]["true_risk"].to_numpy(),
        source={"name": "simulated", "simulated": True, "patients": 3 * patients + 301, "events": 300 * patients},
        model="planted",
        config={"seed": 0, "cohort": {"gap_months": 12, "horizon_months": 12, "history_months": 60}},
        curves={"train": {"loss": [[1, 0.7], [2, 0.5], [3, 0.4]], "tuning_loss": [[3, 0.45]]}},
        extra={"resumed_from_step": 0},
    )
