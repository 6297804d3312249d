"""The trees beside the observer and the true risk, for three cancers on 30,000 simulated patients.

    python -m tests.benchmarks.accuracy FOLDER WORLD SEED...

Each seed draws its own population. It prints a line of average precisions for each seed and cancer, then their means.
"""

import sys

import numpy as np
from sklearn.metrics import average_precision_score

import catchfm
from catchfm.config import load_config
from catchfm.runs.prepare import prepare
from catchfm.sources.simulator.truth import true_risk
from tests.benchmarks.observer import GAP, HORIZON, observed_risk


def average_precisions(folder, world, seed, task):
    data = {"data.patients": 30_000, "data.simulator.world": world, "seed": seed, "data.cache": f"{folder}/cache"}
    name, labelled = f"{folder}/world{world}-seed{seed}", data | {"cohort.task": task}
    found = {}
    for config in ("lightgbm", "xgboost"):
        run = catchfm.run(config, labelled, out=f"{name}-{task}-{config}")
        found[config] = run.metrics["held_out"]["auprc"]["value"]

    prepared = prepare(config := load_config(None, labelled, with_model=False))
    train, rows = prepared.rows("train"), prepared.rows("held_out")
    known, risk = (true_risk(prepared.events, task, part, GAP, HORIZON) for part in (train, rows))
    risks = {"observer": observed_risk(config.data, task, train, known, rows), "true risk": risk}
    return found | {name: average_precision_score(rows["boolean_value"], risk) for name, risk in risks.items()}


def main(folder, world, *seeds):
    lines = []
    for seed in seeds:
        for task in ("lung", "liver", "pancreatic"):
            lines.append(average_precisions(folder, int(world), int(seed), task))
            print(seed, task, *(f"{name} {value:.4f}" for name, value in lines[-1].items()), sep=", ", flush=True)
    print("mean", *(f"{name} {np.mean([line[name] for line in lines]):.4f}" for name in lines[0]), sep=", ")


if __name__ == "__main__":
    main(*sys.argv[1:])
