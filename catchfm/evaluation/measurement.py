"""The figures of metrics.json."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.evaluation.calibration import labels_of, probability, weights_of
from catchfm.evaluation.comparators.versus import Versus
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.evidence import Evidence, Risks, floor_risks
from catchfm.evaluation.fairness import Fairness
from catchfm.evaluation.horizons import measure_horizons
from catchfm.evaluation.incidence import DAYS_PER_MONTH
from catchfm.evaluation.intervals import bootstrap, finite, number_patients
from catchfm.evaluation.listed import RealList
from catchfm.metrics.formulas import screening_at, threshold_at
from catchfm.metrics.tally import MetricTally

_OPERATING_SPECIFICITIES = (0.999, 0.995, 0.99, 0.98, 0.95, 0.9)
_CONFUSION_KEYS = ("found", "missed", "false_alarms", "cleared")  # tp, fn, fp and tn, in metrics.json


def held_out_risks(evidence: Evidence, specificity: float) -> dict[str, Risks]:
    """The model, the floor and any ceiling, under their keys in metrics.json."""
    rows = evidence.held_out
    tuning = evidence.tuning
    fitted_on = tuning if evidence.cohort.case_control else evidence.cohort.rows("train")
    risks = {
        "held_out": Risks(evidence.calibration.risk(rows), evidence.calibration.threshold),
        "demographics": floor_risks(fitted_on, tuning, rows, specificity),
    }
    if evidence.true_risk is not None:
        threshold = threshold_at(evidence.true_risk, labels_of(rows), specificity, weights_of(rows))
        risks["ceiling"] = Risks(evidence.true_risk, threshold)
    return risks


def measure(evidence: Evidence, risks: dict[str, Risks], config: EvaluationConfig, seed: int) -> dict[str, Any]:
    rows = evidence.held_out
    model = risks["held_out"]
    labels = labels_of(rows)
    weights = weights_of(rows)
    patients = _patients(rows)
    fairness = Fairness(evidence, model, config)
    tally = partial(
        MetricTally, specificity=config.specificity, prevalence=config.prevalence, net_benefit_at=model.threshold
    )

    tallies = {key: tally(r.risk, labels, r.threshold, patients, weights=weights) for key, r in risks.items()}
    resampled = bootstrap(tallies | fairness.tallies, config.resamples, seed)
    estimates = {key: resampled[key].estimates() for key in tallies}
    listed = RealList(evidence)
    return {
        "listed": listed.measure(config.resamples, seed),
        **{key: estimates.get(key) for key in ("held_out", "demographics", "ceiling")},
        "versus_demographics": resampled["held_out"].minus(resampled["demographics"]),
        "versus": _versus(evidence, model, config, seed),
        "horizons": _horizons(evidence, config, seed),
        "capacity": listed.capacity(),
        **_design(evidence, config, seed),
        "threshold": model.threshold,
        "tie_share": evidence.calibration.tie_share,
        "target_specificity": config.specificity,
        "target_flagged_share": evidence.calibration.flagged_share,
        "resamples": config.resamples,
        "seed": seed,
        "weak_on_tuning": evidence.calibration.weak,
        "counts": {
            **_counts(rows),
            **{name: int(count) for name, count in zip(_CONFUSION_KEYS, tallies["held_out"].counted(), strict=True)},
            "flagged_patients": len(np.unique(patients[model.flagged])),
            "censored": int((weights == 0).sum()),
        },
        "in_gap": _in_gap(evidence),
        "months_ahead": _months_ahead(rows, labels & model.flagged),
        "operating_points": _operating_points(evidence, model.risk, config.specificity),
        **fairness.figures(resampled),
    }


def _design(evidence: Evidence, config: EvaluationConfig, seed: int) -> dict[str, Any]:
    """A case-control test set: ranked by the model's own output, as the papers do, and flagged by the saved rule."""
    rows = evidence.design_held_out
    calibration = evidence.calibration
    if rows is None:
        return dict.fromkeys(["design_held_out", "design_demographics", "design_counts"])
    tally = partial(
        MetricTally,
        labels=labels_of(rows),
        patients=_patients(rows),
        weights=weights_of(rows),
        specificity=config.specificity,
    )
    floor = floor_risks(evidence.cohort.rows("train"), evidence.cohort.rows("tuning"), rows, config.specificity)
    flagged = calibration.risk(rows) >= calibration.threshold
    tallies = {
        "design_held_out": tally(probability(rows["log_odds"].to_numpy()), threshold=np.nan, flagged=flagged),
        "design_demographics": tally(floor.risk, threshold=floor.threshold),
    }
    estimates = {key: result.estimates() for key, result in bootstrap(tallies, config.resamples, seed).items()}
    return {**estimates, "design_counts": _counts(rows)}


def _versus(evidence: Evidence, model: Risks, config: EvaluationConfig, seed: int) -> dict[str, dict[str, Any]]:
    listed = Risks(np.concatenate([model.risk, evidence.calibration.risk(evidence.in_gap)]), model.threshold)
    against = partial(Versus, evidence.held_out, evidence.in_gap, threshold=model.threshold)
    return {
        name: against(scores).measure(listed.risk, listed.flagged, config.resamples, seed)
        for name, scores in evidence.comparators.items()
    }


def _horizons(evidence: Evidence, config: EvaluationConfig, seed: int) -> dict[str, dict[str, Any]]:
    if evidence.at_risk is None:
        return {}
    end = evidence.cohort.audit["end"]
    return measure_horizons(evidence.at_risk, evidence.calibration, end, config.resamples, seed)


def _in_gap(evidence: Evidence) -> dict[str, int]:
    risk = evidence.calibration.risk(evidence.in_gap)
    return {"rows": len(risk), "flagged": int((risk >= evidence.calibration.threshold).sum())}


def _months_ahead(rows: pa.Table, found: np.ndarray) -> float | None:
    """The median time from a flag to the diagnosis."""
    days = rows["days_to_diagnosis"].filter(pa.array(found)).drop_null().to_numpy()
    return float(np.median(days) / DAYS_PER_MONTH) if len(days) else None


def _operating_points(evidence: Evidence, risk: np.ndarray, chosen: float) -> list[dict[str, float | None]]:
    """CATCH-FM's Table 16, with each threshold fixed on `tuning`."""
    tuning = evidence.tuning
    cut_at = partial(threshold_at, evidence.calibration.risk(tuning), labels_of(tuning), weights=weights_of(tuning))
    targets = sorted({*_OPERATING_SPECIFICITIES, chosen}, reverse=True)
    cuts = np.array([evidence.calibration.threshold if target == chosen else cut_at(target) for target in targets])
    columns = {"target_specificity": np.array(targets), "threshold": cuts}
    columns |= screening_at(risk, labels_of(evidence.held_out), cuts, weights_of(evidence.held_out))
    return [{name: finite(values[row]) for name, values in columns.items()} for row in range(len(cuts))]


def _patients(rows: pa.Table) -> np.ndarray:
    return number_patients(rows["subject_id"].to_numpy())


def _counts(rows: pa.Table) -> dict[str, int]:
    patients = pc.count_distinct(rows["subject_id"]).as_py()
    return {"rows": len(rows), "patients": patients, "cases": int(labels_of(rows).sum())}
