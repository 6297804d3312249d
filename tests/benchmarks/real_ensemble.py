"""`ensemble` and its members on real patients, with each dataset's tasks in one run and five folds by patient.

    python -m tests.benchmarks.real_ensemble OUT FOLDER... [--fm] [KEY=VALUE...]

A folder holds events.parquet and labels/TASK.parquet. A fold has 70% of the patients in training, 10% in tuning and 20%
held out. Figures are means over the folds, and intervals come from a bootstrap over patients that all models share.
`--fm` adds `fm_tiny`.
"""

import sys
from pathlib import Path

import duckdb
import numpy as np

from tests.benchmarks.members import scored_rows

FOLDS = 5
MODELS = ("lightgbm", "hazard", "ensemble")
RESAMPLES = 200
_WITH_SPLITS = """
    SELECT *, CASE WHEN md5_number_lower(subject_id::TEXT) % 5 = $fold THEN 'held_out'
                   WHEN md5_number_lower(subject_id::TEXT) // 5 % 8 = $fold THEN 'tuning'
                   ELSE 'train' END AS split
    FROM read_parquet($file)
"""


def held_out_rows(dataset, fold, configs, overrides, out):
    folder = out / f"{dataset.name}-{fold}"
    folder.mkdir(parents=True, exist_ok=True)
    events = folder / "events.parquet"
    if not events.exists():
        split = duckdb.sql(_WITH_SPLITS, params={"fold": fold, "file": str(dataset / "events.parquet")})
        split.write_parquet(str(events))
    labels = ",".join(map(str, sorted(dataset.glob("labels/*.parquet"))))
    data = ["data.source=table", f"data.path={events}", f"data.cache={out / 'cache'}", f"cohort.labels=[{labels}]"]
    return scored_rows(configs, [*data, *overrides], dataset.name, folder)


def chosen(arguments):
    """The configs to run, the models that they give, and the overrides."""
    more = ("fm_tiny",) if "--fm" in arguments else ()
    return ("ensemble", *more), (*MODELS, *more), [argument for argument in arguments if "=" in argument]


def auroc_and_precision(labels, scores, weights):
    """(2, resamples), for (resamples, rows) weights."""
    order = np.argsort(-scores)
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    tp, fp = ((weights[:, order] * kind[order]).cumsum(1)[:, last_of_ties] for kind in (labels, ~labels))
    new_tp, new_fp = (np.diff(counts, prepend=0) for counts in (tp, fp))
    auroc = (new_fp * (tp - new_tp / 2)).sum(1) / (tp[:, -1] * fp[:, -1])
    return auroc, (new_tp * tp / np.maximum(tp + fp, 1e-12)).sum(1) / tp[:, -1]


def measure(tables, models):
    """By task, (models, 2, resamples). The first resample is the data as they are."""
    rng = np.random.default_rng(0)
    by_task = {}
    for table in tables:
        patients, patient = np.unique(table["subject_id"], return_inverse=True)
        weights = rng.exponential(size=(1 + RESAMPLES, len(patients)))
        weights[0] = 1
        for task in table["task"].unique().to_pylist():
            own = table["task"].to_numpy() == task
            labels = table["boolean_value"].to_numpy()[own]
            drawn = weights[:, patient[own]] * table["weight"].to_numpy()[own]
            figures = [auroc_and_precision(labels, table[name].to_numpy()[own], drawn) for name in models]
            by_task.setdefault(task, []).append(figures)
    return {task: np.mean(folds, 0) for task, folds in by_task.items()}


def show(by_task, models):
    """Differences and ratios are against the first model."""

    def interval(values):
        return f"{values[0]:.3f} ({np.quantile(values[1:], 0.025):.3f}, {np.quantile(values[1:], 0.975):.3f})"

    for task, figures in by_task.items():
        print(f"{task:22}", *(f"{name} {a:.3f} {p:.3f}" for name, (a, p) in zip(models, figures[..., 0], strict=True)))
    tasks = np.array(list(by_task.values()))
    for name, own in zip(models, tasks.swapaxes(0, 1), strict=True):
        gain = (own[:, 0] - tasks[:, 0, 0]).mean(0)
        ratio = (own[:, 1] / tasks[:, 0, 1]).mean(0)
        print(f"{name:10} AUROC {own[:, 0, 0].mean():.4f}, gain {interval(gain)}, precision ratio {interval(ratio)}")


def main(folder, *arguments):
    out = Path(folder).resolve()
    configs, models, overrides = chosen(arguments)
    datasets = [Path(argument).resolve() for argument in arguments if argument not in (*overrides, "--fm")]
    tables = [held_out_rows(dataset, fold, configs, overrides, out) for dataset in datasets for fold in range(FOLDS)]
    show(measure(tables, models), models)


if __name__ == "__main__":
    main(*sys.argv[1:])
