"""The decoder beside Hugging Face's GPTNeoX and, if it is installed, litgpt. A GPU is used where there is one."""

import json
import sys
from importlib.util import find_spec
from time import perf_counter

import pytest
import torch

from catchfm.config import load_config
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.fitting import Fitting, new_model
from catchfm.preparation import prepare
from tests.benchmarks.processes import CATCHFM, measured, report

CUDA = torch.cuda.is_available()
PEERS = ["gptneox", *(["litgpt"] if find_spec("litgpt") else [])]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def race(benchmark, cache, task, size, steps, ours, *others):
    def run(name):
        return measured(sys.executable, "-m", "tests.benchmarks.decoders", task, name, size, steps, cache)

    figures = {ours: benchmark.pedantic(run, (ours,), rounds=1)} | {name: run(name) for name in others}
    report(benchmark, **figures)
    return figures


@pytest.mark.parametrize("size", ["70m", "160m", pytest.param("1b", marks=pytest.mark.cuda)])
def test_pretraining(benchmark, cache, size):
    peers = (f"{peer}-{feeding}" for peer in PEERS for feeding in ("padded", "sorted"))
    race(benchmark, cache, "pretrain", size, 5 if CUDA else 1, "exact", "adaptive", *peers)


@pytest.mark.parametrize("task", ["finetune", "score"])
def test_fine_tuning_and_scoring(benchmark, cache, task):
    race(benchmark, cache, task, "70m", 4, "exact", "gptneox-padded", "gptneox-sorted")


def test_time_to_a_held_out_loss(benchmark, cache):
    race(benchmark, cache, "pretrain", "70m", 200 if CUDA else 16, "adaptive", "gptneox-padded")


@pytest.mark.cuda
@pytest.mark.parametrize("size", ["1b", "2.4b"])
def test_steps_through_the_command(benchmark, cache, tmp_path, size):
    settings = "pretrain.max_steps=8", "pretrain.eval_batches=1", "train.max_steps=0", "data.simulator.visit_rate=5"
    command = *CATCHFM, "run", "--config", f"fm_{size}", *settings, "pretrain.checkpoint_seconds=1e9"
    figures = benchmark.pedantic(measured, (*command, f"data.cache={cache}", f"out={tmp_path}"), rounds=1)
    report(benchmark, **figures, **json.loads((tmp_path / "metrics.json").read_text())["pretrain"])


def test_the_loader_in_one_process(benchmark, cache):
    config = load_config("fm_70m", [f"data.cache={cache}", "data.simulator.visit_rate=5"])
    data = prepare(config)
    model = new_model(config, Fitting(config, data, None).vocabulary)
    streams = {
        "pretraining": BlockStream(data.records("train", model.vocabulary), model.record_view(), 0),
        "fine_tuning": SampleStream(data.samples(data.rows("train"), model.vocabulary), model.view(), 0),
    }

    def tokens_per_second(stream):
        started = perf_counter()
        return round(sum(len(stream.load(n, n + 4)[0].ids) for n in range(0, 4000, 4)) / (perf_counter() - started))

    report(
        benchmark, **benchmark.pedantic(lambda: {name: tokens_per_second(s) for name, s in streams.items()}, rounds=1)
    )
