"""A config on real patients: five folds of each label file, with 70% of the rows in training and 10% in tuning.

    python -m tests.benchmarks.real_patients OUT CONFIG FOLDER... [KEY=VALUE...]

A folder holds events.parquet and labels/TASK.parquet, or name one label file in its place. Each is prepared once, in
OUT/cache. It prints each task's mean AUROC over the folds, on tuning and held out: choose settings by the first.
OUT/NAME/risks.parquet has every row's held-out risk. The folds are the same for all configs, so rows pair up.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import catchfm
from catchfm.evaluation.scores import read_scores

FOLDS = 5
SPLITS = ("tuning", "held_out")


def cross_validate(config, overrides, labels, out):
    """The mean AUROC in each split, and the held-out rows."""
    dataset = labels.parents[1]
    data = ["data.source=table", f"data.path={dataset / 'events.parquet'}", f"data.cache={out.parent / 'cache'}"]
    cohort = [f"cohort.labels={labels}", f"cohort.folds={FOLDS}", "cohort.split_fractions=[0.7,0.1,0.2]"]
    aurocs = []
    tables = []
    for fold in range(1, FOLDS + 1):
        settings = [*data, *cohort, f"cohort.fold={fold}", "evaluation.resamples=0", *overrides]
        run = catchfm.run(config, settings, out=out / f"{dataset.name}-{labels.stem}-{fold}")
        scores = {split: read_scores(run.path, split) for split in SPLITS}
        aurocs.append([roc_auc_score(rows["boolean_value"], rows["risk"]) for rows in scores.values()])
        rows = scores["held_out"].select(["subject_id", "prediction_time", "boolean_value", "risk"])
        for name, value in {"dataset": dataset.name, "task": labels.stem, "fold": fold}.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        tables.append(rows)
    return np.mean(aurocs, 0), pa.concat_tables(tables)


def main(folder, config, *arguments):
    overrides = [argument for argument in arguments if "=" in argument]
    paths = [Path(argument).resolve() for argument in arguments if "=" not in argument]
    tasks = [file for path in paths for file in ([path] if path.is_file() else sorted(path.glob("labels/*.parquet")))]
    out = Path(folder).resolve() / "-".join([Path(config).stem, *overrides]).replace("/", "_")
    aurocs = []
    tables = []
    for labels in tasks:
        figures, rows = cross_validate(config, overrides, labels, out)
        aurocs.append(figures)
        tables.append(rows)
        show(f"{labels.parents[1].name} {labels.stem}", figures)
    show("mean", np.mean(aurocs, 0))
    pq.write_table(pa.concat_tables(tables), out / "risks.parquet")


def show(name, aurocs):
    print(f"{name:22}", *(f"{split} {auroc:.4f}" for split, auroc in zip(SPLITS, aurocs, strict=True)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
