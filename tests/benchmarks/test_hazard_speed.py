"""What `hazard` costs beside other models and for more outcomes, and what a busy neighbour costs. Whole commands."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.benchmarks.processes import CATCHFM, measured, report

FIVE = "cohort.task=[lung,liver,pancreatic,heart_attack,stroke]"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return f"data.cache={tmp_path_factory.mktemp('cache')}"


def seconds(*arguments):
    return measured(*CATCHFM, *arguments)["seconds"]


def test_a_run_against_the_trees_and_five_outcomes_against_one(benchmark, cache, tmp_path):
    data = "data.patients=30000", cache
    seconds("prepare", *data, FIVE, f"out={tmp_path / 'prepared'}")
    trees = seconds("run", "--config=lightgbm", *data, f"out={tmp_path / 'trees'}")
    one = benchmark.pedantic(seconds, ("run", "--config=hazard", *data, f"out={tmp_path / 'one'}"), rounds=1)
    five = seconds("run", "--config=hazard", *data, FIVE, f"out={tmp_path / 'five'}")
    report(benchmark, lightgbm=trees, hazard=one, five_outcomes=five)
    assert one <= 12 * trees
    assert five <= 1.3 * one


def test_scoring_against_the_decoder(benchmark, cache, tmp_path):
    """The decoder has fm_tiny's shape, and reads 60 months with no hazard head. Neither time depends on the weights."""
    brief = "pretrain.max_steps=1", "train.max_steps=1", "cohort.split_fractions=[0.9,0.05,0.05]"
    models = {"hazard": ["model.name=hazard"], "decoder": ["model.name=fm", "cohort.history_months=60"]}
    for name, model in models.items():
        seconds("run", *model, "data.patients=30000", cache, *brief, "evaluation.resamples=0", f"out={tmp_path / name}")
    hazard = benchmark.pedantic(seconds, ("score", tmp_path / "hazard", "--out", tmp_path / "hazard.csv"), rounds=1)
    decoder = seconds("score", tmp_path / "decoder", "--out", tmp_path / "decoder.csv")
    report(benchmark, hazard=hazard, decoder=decoder)
    assert decoder >= 5 * hazard


@pytest.fixture
def _two_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


@contextmanager
def busy_neighbour():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


@pytest.mark.usefixtures("_two_cores")
@pytest.mark.parametrize(("config", "patients"), [("ensemble", 8000), ("fm_tiny", 2500)])
def test_a_busy_neighbour(benchmark, cache, tmp_path, config, patients):
    data = f"data.patients={patients}", cache
    seconds("prepare", *data, f"out={tmp_path / 'prepared'}")
    run = "run", f"--config={config}", *data
    alone = seconds(*run, f"out={tmp_path / 'alone'}")
    with busy_neighbour():
        beside = benchmark.pedantic(seconds, (*run, f"out={tmp_path / 'beside'}"), rounds=1)
    report(benchmark, alone=alone, beside=beside)
    assert beside <= 2.5 * alone
