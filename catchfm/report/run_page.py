"""report.html: what the template needs beyond metrics.json."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.disclosure import hidden_stages, is_small
from catchfm.evaluation.evidence import Evidence, Risks
from catchfm.report.charts import ranking_charts, risk_charts, training_charts
from catchfm.report.pages import write_page
from catchfm.report.wording import HORIZON_METRICS, SERIES

_LIBRARIES = ("torch", "lightning", "numpy", "pyarrow")


def write_report(
    path: Path, evidence: Evidence, risks: dict[str, Risks], metrics: dict[str, Any], config: EvaluationConfig
) -> None:
    labels = labels_of(evidence.held_out)
    weights = weights_of(evidence.held_out)
    audit = evidence.cohort.audit
    series = {SERIES[key]: value for key, value in risks.items()}
    write_page(
        path,
        "report.html",
        m=metrics,
        HORIZON_METRICS=HORIZON_METRICS,
        audit=audit,
        source=evidence.source,
        cohort=evidence.config["cohort"],
        config=config,
        small=lambda *counts: any(is_small(round(count), config.min_count) for count in counts),
        hidden_stages=lambda steps: hidden_stages([(s["rows"], s["patients"]) for s in steps], config.min_count),
        charts=ranking_charts(series, labels, weights) + risk_charts(series, labels, weights),
        training_charts=training_charts(evidence.curves),
        settings="\n".join(f"{key}: {_one_line(value)}" for key, value in evidence.config.items()),
        versions={"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    )


def _one_line(value: object) -> str:
    text = yaml.safe_dump(value, sort_keys=False, default_flow_style=True, width=float("inf"), allow_unicode=True)
    return text.removesuffix("...\n")
