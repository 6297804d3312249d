"""A run's results: predictions.parquet, report.html, model_card.md and metrics.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base.storage import atomic, remove, write_json
from catchfm.evaluation.baseline import require_both_classes
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.evidence import Evidence, Risks
from catchfm.evaluation.measurement import held_out_risks, measure
from catchfm.report.run_page import write_model_card, write_report
from catchfm.report.summary import print_summary

__all__ = ["Evidence", "print_summary", "write_results"]


def write_results(out: Path, evidence: Evidence, config: EvaluationConfig, seed: int) -> dict[str, Any]:
    """Returns what it wrote to metrics.json, which comes last and so marks a finished run."""
    require_both_classes(labels_of(evidence.held_out)[weights_of(evidence.held_out) > 0], "held_out")
    if specificity := evidence.calibration.specificity:
        config = replace(config, specificity=specificity)  # so that the floor gets as many false alarms
    risks = held_out_risks(evidence, config.specificity)
    metrics = {
        "model": evidence.model,
        "source": evidence.source["name"],
        "simulated": evidence.source["simulated"],
        "task": evidence.cohort.audit["task"],
        "outcome": evidence.cohort.audit["outcome"],
        "design": evidence.cohort.audit["design"],
        **measure(evidence, risks, config, seed),
        **evidence.extra,
    }
    remove(out / "metrics.json")
    _write_predictions(out / "predictions.parquet", evidence.held_out, risks["held_out"])
    write_report(out / "report.html", evidence, risks, metrics, config)
    write_model_card(out, evidence, metrics, config)
    write_json(out / "metrics.json", metrics)
    return metrics


def _write_predictions(path: Path, rows: pa.Table, model: Risks) -> None:
    """The five columns of meds-evaluation, whose schema is closed. It has no unknown label, so no censored row."""
    predictions = {
        "subject_id": rows["subject_id"].cast(pa.int64()),
        "prediction_time": rows["prediction_time"].cast(pa.timestamp("us")),
        "boolean_value": rows["boolean_value"],
        "predicted_boolean_value": model.flagged,
        "predicted_boolean_probability": pa.array(model.risk, pa.float32()),
    }
    with atomic(path) as partial, partial.open("wb") as file:
        pq.write_table(pa.table(predictions).filter(weights_of(rows) > 0), file)
