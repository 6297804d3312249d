"""The decoder on a CPU, beside Hugging Face's GPTNeoX and, if it is installed, litgpt."""

from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import pytest

from catchfm.config import load_config
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.runs.fit import Fitting, new_model
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from tests.benchmarks.processes import race, report

PEERS = ["gptneox", *(["litgpt"] if find_spec("litgpt") else [])]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize("size", ["70m", "160m"])
def test_pretraining(benchmark, cache, size):
    peers = (f"{peer}-{feeding}" for peer in PEERS for feeding in ("padded", "sorted"))
    race(benchmark, cache, "pretrain", size, 1, "exact", "adaptive", *peers)


@pytest.mark.parametrize("task", ["finetune", "score"])
def test_fine_tuning_and_scoring(benchmark, cache, task):
    race(benchmark, cache, task, "70m", 4, "exact", "gptneox-padded", "gptneox-sorted")


def test_time_to_a_held_out_loss(benchmark, cache):
    race(benchmark, cache, "pretrain", "70m", 16, "adaptive", "gptneox-padded")


def test_the_loader_in_one_process(benchmark, cache):
    config = load_config("fm_70m", [f"data.cache={cache}", "data.simulator.visit_rate=5"])
    data = prepare(config)
    model = new_model(config, Fitting(config, data, RunFolder(Path(config.out))).vocabulary)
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
