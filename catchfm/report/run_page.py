"""report.html and model_card.md: what their templates need beyond metrics.json."""

import platform
import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from catchfm.base.storage import atomic
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.disclosure import any_small, hidden_stages
from catchfm.evaluation.evidence import Evidence, Risks
from catchfm.report.charts import ranking_charts, risk_charts, training_charts
from catchfm.report.pages import write_page
from catchfm.report.wording import HORIZON_METRICS, SERIES

MODEL_CARD = "model_card.md"
_LIBRARIES = ("torch", "lightning", "numpy", "pyarrow")


def write_report(
    path: Path, evidence: Evidence, risks: dict[str, Risks], metrics: dict[str, Any], config: EvaluationConfig
) -> None:
    labels = labels_of(evidence.held_out)
    weights = weights_of(evidence.held_out)
    series = {SERIES[key]: value for key, value in risks.items()}
    write_page(
        path,
        "report.html",
        **_context(evidence, metrics, config),
        HORIZON_METRICS=HORIZON_METRICS,
        charts=ranking_charts(series, labels, weights) + risk_charts(series, labels, weights),
        training_charts=training_charts(evidence.curves),
        settings="\n".join(f"{key}: {_one_line(value)}" for key, value in evidence.config.items()),
        versions={"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    )


def write_model_card(folder: Path, evidence: Evidence, metrics: dict[str, Any], config: EvaluationConfig) -> None:
    """A copy goes into any model folder there. The model's checksums cover only the files that it was saved with."""
    context = _context(evidence, metrics, config) | {"outcome": evidence.outcome, "run": evidence.config}
    write_page(folder / MODEL_CARD, MODEL_CARD, **context)
    if (folder / "model").is_dir():
        with atomic(folder / "model" / MODEL_CARD) as partial:
            shutil.copyfile(folder / MODEL_CARD, partial)


def _context(evidence: Evidence, metrics: dict[str, Any], config: EvaluationConfig) -> dict[str, Any]:
    return {
        "m": metrics,
        "audit": evidence.cohort.audit,
        "source": evidence.source,
        "cohort": evidence.config["cohort"],
        "config": config,
        "small": partial(any_small, min_count=config.min_count),
        "hidden_stages": lambda steps: hidden_stages([(s["rows"], s["patients"]) for s in steps], config.min_count),
    }


def _one_line(value: object) -> str:
    text = yaml.safe_dump(value, sort_keys=False, default_flow_style=True, width=float("inf"), allow_unicode=True)
    return text.removesuffix("...\n")
