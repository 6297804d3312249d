"""Few-shot results: every fit's figures, the k-shot plot, and the rows that EHRSHOT's leaderboard takes."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.base import storage
from catchfm.evaluation.intervals import bootstrap, finite, number_patients
from catchfm.metrics.tally import MetricTally
from catchfm.report.pages import write_page
from catchfm.report.plotting import Chart, chart_of, new_axes, pen_for, styled
from catchfm.report.tables import write_csv
from catchfm.report.wording import METRICS, SIMULATED
from catchfm.transfer.learners import METHODS
from catchfm.transfer.shots import ALL, KS

# EHRSHOT's boolean tasks, under the leaderboard's names.
TASKS = {
    "guo_icu": "ICU Admission",
    "guo_los": "Long LOS",
    "guo_readmission": "30-day Readmission",
    "new_acutemi": "Acute MI",
    "new_celiac": "Celiac",
    "new_hyperlipidemia": "Hyperlipidemia",
    "new_hypertension": "Hypertension",
    "new_lupus": "Lupus",
    "new_pancan": "Pancreatic Cancer",
}
_MEASURES = ("auroc", "auprc")
# By metric, method and k: the mean and spread over replicates, and the first replicate's row.
Summary = dict[str, dict[str, dict[int, dict[str, Any]]]]


def measure(
    risks: Mapping[tuple[str, int, int], np.ndarray],
    labels: np.ndarray,
    patients: np.ndarray,
    resamples: int,
    seed: int,
) -> list[dict[str, Any]]:
    """A row for each method, k, replicate and metric, with an interval from a bootstrap over patients."""
    numbers = number_patients(patients)
    tallies = {key: MetricTally(risk, labels, 0.5, numbers, brief=True) for key, risk in risks.items()}
    rows = []
    for (method, k, replicate), result in bootstrap(tallies, resamples, seed).items():
        estimates = result.estimates()
        for metric in _MEASURES:
            fit = {"method": method, "k": k, "replicate": replicate, "metric": metric}
            rows.append(fit | estimates[metric] | {"std": _std(result.draws[metric])})
    return rows


def write_results(out: Path, rows: list[dict[str, Any]], facts: dict[str, Any]) -> str:
    """few_shot.csv, few_shot.html and a leaderboard file for each method. Returns the AUROCs in words."""
    summary = _summary(rows)
    write_csv(out / "few_shot.csv", pa.Table.from_pylist(rows))
    for method in METHODS:
        file = out / f"leaderboard_{method}.csv"
        storage.remove(file)
        if method in summary["auroc"]:
            model = f"catchfm {facts['model']} {method}" if method in ("probe", "fine_tune") else f"counts {method}"
            entries = [_entry(model, metric, facts["task"], summary[metric][method]) for metric in _MEASURES]
            write_csv(file, pa.Table.from_pylist(entries))
    ks = list(dict.fromkeys(row["k"] for row in rows))
    charts = [_k_shot_chart(metric, summary[metric], ks) for metric in _MEASURES]
    write_page(out / "few_shot.html", "few_shot.html", m=facts, summary=summary, ks=ks, names=METHODS, charts=charts)

    lines = [f"{'AUROC at k':<17}" + "".join(f"{_name(k):>6}" for k in ks)]
    for method, by_k in summary["auroc"].items():
        lines.append(f"{METHODS[method]:<17}" + "".join(f"{by_k[k]['mean']:>6.3f}" for k in ks))
    if facts["simulated"]:
        lines.append(SIMULATED)
    if facts["left_out"]:
        lines.append(f"{facts['left_out']:,} held-out patients were left out, as the weights were fitted on them.")
    if facts["missing_keys"]:
        lines.append(f"{facts['missing_keys']:,} keys of the shots file have no label, and were left out.")
    return "\n".join([*lines, f"Results: {out}"])


def _summary(rows: list[dict[str, Any]]) -> Summary:
    replicates = defaultdict(list)
    for row in rows:
        replicates[row["metric"], row["method"], row["k"]].append(row)
    summary: Summary = {metric: defaultdict(dict) for metric in _MEASURES}
    for (metric, method, k), fits in replicates.items():
        values = np.array([fit["value"] for fit in fits])
        summary[metric][method][k] = fits[0] | {"mean": float(values.mean()), "spread": _std(values)}
    return summary


def _entry(model: str, metric: str, task: str, by_k: dict[int, dict[str, Any]]) -> dict[str, Any]:
    whole = by_k.get(ALL, {})
    few = {k: by_k.get(k, {}) for k in KS if k != ALL}
    columns = {"all": "value", "all_ci_low": "low", "all_ci_high": "high", "all_std": "std"}
    return (
        {"model": model, "metric": metric, "task": task}
        | {column: whole.get(key) for column, key in columns.items()}
        | {f"k_{k}": fits.get("mean") for k, fits in few.items()}
        | {f"k_{k}_std": fits.get("spread") for k, fits in few.items()}
    )


@styled
def _k_shot_chart(metric: str, methods: dict[str, dict[int, dict[str, Any]]], ks: list[int]) -> Chart:
    axes = new_axes("Cases to learn from (k)", METRICS[metric][0], percent_x=False, percent_y=False)
    few = [k for k in ks if k != ALL]
    places = {k: np.log2(k) for k in few}  # on the x axis
    places[ALL] = np.log2(max(few, default=1)) + 1.5
    for index, (method, by_k) in enumerate(methods.items()):
        pen = pen_for(index)
        x = [places[k] for k in few]
        mean, spread = (np.array([by_k[k][key] or 0 for k in few]) for key in ("mean", "spread"))
        axes.plot(x, mean, label=METHODS[method], marker="o", markersize=3, **pen)
        axes.fill_between(x, np.maximum(mean - spread, 0), mean + spread, color=pen["color"], alpha=0.1, linewidth=0)
        if ALL in by_k:
            axes.plot(places[ALL], by_k[ALL]["mean"], "D", markersize=5, color=pen["color"])
    ticks = [k for k in ks if k == ALL or k.bit_count() == 1 or len(ks) < 7]
    axes.set_xticks([places[k] for k in ticks], list(map(_name, ticks)))
    caption = "Mean and standard deviation over replicates. A diamond is all the labels."
    return chart_of(axes, METRICS[metric][0], caption, "lower right" if metric == "auroc" else "center left")


def _name(k: int) -> str:
    return "all" if k == ALL else str(k)


def _std(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return finite(defined.std(ddof=1)) if len(defined) > 1 else None
