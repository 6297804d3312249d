"""Runs side by side, with paired intervals for each one's difference from the first."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from catchfm.base.schema import flat
from catchfm.errors import UserError
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.comparators.loading import Scores
from catchfm.evaluation.comparators.versus import Versus
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.evidence import Risks
from catchfm.evaluation.intervals import bootstrap, number_patients
from catchfm.evaluation.scores import read_scores
from catchfm.metrics.tally import MetricTally
from catchfm.report.charts import ranking_charts
from catchfm.report.pages import write_page
from catchfm.report.summary import print_comparison
from catchfm.report.tables import write_csv

_KEYS = ["subject_id", "prediction_time", "boolean_value"]
_BOUNDS = ("value", "low", "high")
_NUMBERS = (*_BOUNDS, "difference", "difference_low", "difference_high")
_CSV = pa.schema(
    dict.fromkeys(("run", "model", "metric", "reference"), pa.string()) | dict.fromkeys(_NUMBERS, pa.float64())
)


@dataclass(frozen=True)
class _Run:
    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, Any]
    rows: pa.Table
    risks: Risks
    weights: np.ndarray | None  # a run of version 0.1.0 has none


def compare(runs: list[Path], out: Path, comparators: dict[str, Scores] | None = None) -> None:
    """Write compare.html and compare.csv in `out`, and print the main figures."""
    folders = [run.resolve() for run in runs]
    if len(folders) < (1 if comparators else 2) or len(set(folders)) < len(folders):
        raise UserError("Give two or more different run folders to compare, each once, or one and a --comparator.")
    shared = commonpath([folder.parent for folder in folders])
    named = {str(folder.relative_to(shared)): _read(run) for folder, run in zip(folders, runs, strict=True)}
    reference, first = next(iter(named.items()))
    # All are measured with one run's weights, so that a row that is censored for one is a negative for none.
    weighted = next((run for run in named.values() if run.weights is not None), first)
    for run in named.values():
        _require_same_cohort(weighted, run)

    labels = labels_of(first.rows)
    weights = np.ones(len(labels)) if weighted.weights is None else weighted.weights
    patients = number_patients(first.rows["subject_id"].to_numpy())
    tally = partial(
        MetricTally,
        weights=weights,
        specificity=first.metrics["target_specificity"],
        net_benefit_at=first.risks.threshold,
    )
    tallies = {name: tally(run.risks.risk, labels, run.risks.threshold, patients) for name, run in named.items()}
    resampled = bootstrap(tallies, first.metrics["resamples"], first.metrics["seed"])
    estimates = {name: result.estimates() for name, result in resampled.items()}
    differences = {name: result.minus(resampled[reference]) for name, result in resampled.items() if name != reference}

    records = [
        {"run": name, "model": run.metrics["model"], "metric": metric, "reference": reference, **estimate}
        | dict(zip(_NUMBERS[3:], differences.get(name, {}).get(metric, {}).values(), strict=False))
        for name, run in named.items()
        for metric, estimate in estimates[name].items()
    ]
    versus = _versus(named, weighted, comparators) if comparators else {}
    records += _versus_records(named, versus)
    write_csv(out / "compare.csv", pa.Table.from_pylist(records, _CSV))
    write_page(
        out / "compare.html",
        "compare.html",
        m=weighted.metrics,
        runs=named,
        reference=reference,
        estimates=estimates,
        differences=differences,
        versus=versus,
        min_count=first.settings.get("evaluation.min_count", EvaluationConfig.min_count),
        settings=_differing([run.settings for run in named.values()]),
        charts=ranking_charts({name: run.risks for name, run in named.items()}, labels, weights),
    )
    print_comparison(estimates, differences, versus, first.metrics["simulated"], out)


def _versus(runs: dict[str, _Run], weighted: _Run, comparators: dict[str, Scores]) -> dict[str, dict[str, Any]]:
    """By comparator, and then by run. The first run sets the places and the threshold for all."""
    first = next(iter(runs.values()))
    in_gap = {name: _sorted_scores(run.folder, "in_gap") for name, run in runs.items()}
    rows = [_sorted_scores(weighted.folder, part) for part in ("held_out", "in_gap")]
    if any(each["subject_id"] != rows[1]["subject_id"] for each in in_gap.values()):
        raise UserError("These runs differ in who was diagnosed inside the gap: give each its comparators alone.")
    risks = {name: np.concatenate([run.risks.risk, in_gap[name]["risk"].to_numpy()]) for name, run in runs.items()}
    flagged = next(iter(risks.values())) >= first.risks.threshold
    resampling = first.metrics["resamples"], first.metrics["seed"]
    results = {}
    for comparator, scores in comparators.items():
        versus = Versus(rows[0], rows[1], scores, first.risks.threshold)
        results[comparator] = {name: versus.measure(risk, flagged, *resampling) for name, risk in risks.items()}
    return results


def _versus_records(runs: dict[str, _Run], versus: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for comparator, results in versus.items():
        for name, result in results.items():
            figures = {
                "found_per_100000": ({"value": result["found"]["model"]}, result["more_found"]),
                "net_benefit": ({"value": result["net_benefit"]["model"]}, result["net_benefit"]["difference"]),
                "auroc": (result["auroc"]["model"], result["auroc"]["difference"]),
            }
            line = {"run": name, "model": runs[name].metrics["model"], "reference": f"versus.{comparator}"}
            for metric, (own, difference) in figures.items():
                yield line | {"metric": metric} | own | dict(zip(_NUMBERS[3:], difference.values(), strict=True))


def _sorted_scores(folder: Path, part: str) -> pa.Table:
    return read_scores(folder, part).sort_by([(key, "ascending") for key in _KEYS])


def _read(folder: Path) -> _Run:
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        if "held_out" not in metrics:
            raise UserError(f"{folder} only pretrained, so it has no predictions to compare: fine-tune it first.")
        rows = _sorted_scores(folder, "held_out")
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        risks = Risks(rows["risk"].to_numpy().astype(np.float64), metrics["threshold"])
    except (FileNotFoundError, NotADirectoryError) as error:
        missing = Path(error.filename).name
        raise UserError(f"{folder} is not a finished run, as it has no {missing}: give a run's `out` folder.") from None
    except (ValueError, KeyError, yaml.YAMLError):
        raise UserError(f"The results in {folder} are damaged: delete its metrics.json, and run it again.") from None
    settings = {key: value for key, value in flat(config).items() if value != {}}
    weights = weights_of(rows) if "weight" in rows.column_names else None
    return _Run(folder, metrics, settings, pa.table(rows.select(_KEYS).columns, _KEYS), risks, weights)


def _require_same_cohort(first: _Run, other: _Run) -> None:
    followed = [run.weights > 0 for run in (first, other) if run.weights is not None]
    if first.rows.equals(other.rows) and all(np.array_equal(rows, followed[0]) for rows in followed):
        return
    shared = first.settings.keys() & other.settings.keys()  # an earlier release recorded fewer
    causes = [
        key
        for key in _differing([first.settings, other.settings])
        if key in shared and key.startswith(("data.", "cohort."))
    ]
    sizes = [f"{len(run.rows):,} held-out rows with {labels_of(run.rows).sum():,} cases" for run in (first, other)]
    raise UserError(
        f"{first.folder} ({sizes[0]}) and {other.folder} ({sizes[1]}) were tested on different cohorts: "
        f"run both with the same {', '.join(causes) or 'data and cohort settings'}."
    )


def _differing(settings: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for run in settings for key in run if key not in ("out", "data.cache"))
    values = {key: [run.get(key, "") for run in settings] for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}
