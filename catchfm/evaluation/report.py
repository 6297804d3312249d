"""report.html."""

from html import escape
from pathlib import Path
from typing import Any

from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.evidence import Evidence, Risks
from catchfm.storage import atomic


def write_report(
    path: Path, evidence: Evidence, risks: dict[str, Risks], metrics: dict[str, Any], config: EvaluationConfig
) -> None:
    with atomic(path) as partial:
        partial.write_text(f"<!doctype html><pre>{escape(str(metrics['held_out']))}</pre>", encoding="utf-8")
