"""The baselines' speed. docs/models.md says how to make PyHealth available for the comparison."""

import ast
import shutil
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.data.views.grid import GridShards
from catchfm.data.vocabulary import Vocabulary
from catchfm.pipeline import run
from catchfm.runs.fit import new_model
from catchfm.runs.prepare import prepare
from catchfm.training import phases
from catchfm.training.prediction import predict
from tests.benchmarks.processes import report

BATCH, BATCHES = 64, 3
# PyHealth's default sizes, and every visit and code.
SIZES = {"retain": ["model.width=128"], "stagenet": ["model.width=128", "model.level_width=128"]}


def pyhealth(module, name):
    """PyHealth's own class or function, without the imports of its module, which need two dozen other packages."""
    if not (package := find_spec("pyhealth")):
        pytest.skip("PyHealth is not installed")
    tree = ast.parse((Path(package.origin).parent / "models" / f"{module}.py").read_text())
    wanted = [node for node in tree.body if getattr(node, "name", "") == name or _imports_torch_or_typing(node)]
    names = {"get_last_visit": pyhealth("utils", "get_last_visit")} if module == "stagenet" else {}
    exec(compile(ast.Module(wanted, []), module, "exec"), names)
    return names[name]


def _imports_torch_or_typing(node):
    return ast.unparse(node).startswith(("import torch", "from typing "))


class PyHealthNetwork(nn.Module):
    """PyHealth's layer on padded visits, behind our embedding, which is faster than its own padded one."""

    def __init__(self, name, bags):
        super().__init__()
        self.name, self.bags = name, bags
        self.layer = pyhealth(name, "RETAINLayer" if name == "retain" else "StageNetLayer")(128)
        self.score = nn.Linear(128 if name == "retain" else 384, 1)

    def forward(self, visits):
        padded = pad_sequence(self.bags.of(visits).split(visits.lengths.tolist()), batch_first=True)
        output = self.layer(padded, mask=torch.arange(padded.shape[1]) < visits.lengths[:, None])
        return self.score(output if self.name == "retain" else output[0])[:, 0]


def samples_per_second(network, batches):
    optimizer, seconds = torch.optim.AdamW(network.parameters(), fused=True), []
    for inputs in [batches[0], *batches]:
        started = perf_counter()
        nn.functional.binary_cross_entropy_with_logits(network(inputs), torch.arange(BATCH) % 2.0).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(perf_counter() - started)
    return BATCH * len(batches) / sum(seconds[1:])


@pytest.mark.parametrize("name", SIZES)
def test_training_beside_pyhealth(name, benchmark, tmp_path):
    overrides = [*SIZES[name], "model.visits=null", "model.codes=null", "data.patients=1000", f"data.cache={tmp_path}"]
    data = prepare(config := load_config(name, overrides))
    model = new_model(config, Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary))
    samples = data.samples(data.rows("train"), model.vocabulary)
    model.fit_features(samples)
    rows = np.random.default_rng(0).choice(len(samples), (BATCHES, BATCH), replace=False)
    batches = [default_convert(model.view()(samples.cut(batch))) for batch in rows]

    theirs = samples_per_second(PyHealthNetwork(name, model.bags(128)), batches)
    ours = benchmark.pedantic(samples_per_second, (model.build(), batches))
    lengths = torch.cat([batch.lengths for batch in batches])
    report(
        benchmark,
        ours=ours,
        pyhealth=theirs,
        mean_visits=lengths.float().mean().item(),
        most_visits=lengths.max().item(),
    )
    assert ours >= 2.5 * theirs


def test_a_lumic_fold(benchmark, tmp_path):
    """One of ten folds of the paper's cohort size: selection, grids, training until it stops early, and scoring."""
    overrides = [
        "cohort.design=lumic_paper",
        "data.patients=180000",
        "data.simulator.years=5",
        f"data.cache={tmp_path}",
    ]
    data = prepare(config := load_config("lumic", overrides))
    everyone = pa.concat_tables(data.rows(split) for split in ("train", "tuning", "held_out"))
    labels, random = everyone["boolean_value"].to_numpy(), np.random.default_rng(0)
    cases, controls = np.flatnonzero(labels), np.flatnonzero(~labels)
    rows = everyone.take(
        np.r_[random.choice(cases, 575, replace=False), random.choice(controls, 99_040, replace=False)]
    )
    fold = np.arange(len(rows)) % 10
    train, tuning, held_out = (rows.filter(part) for part in (fold > 1, fold == 1, fold == 0))

    def one_fold():
        vocabulary = Vocabulary.empty().grown(data.shards, data.shards.locate(train["subject_id"]), config.vocabulary)
        job = phases.PhaseJob("lumic", 0, {}, None, tmp_path / "checkpoints", tmp_path / "logs", tmp_path / "model")
        samples = (data.samples(part, vocabulary) for part in (train, tuning))
        saved = phases.train(new_model(config, vocabulary), *samples, config.train, job)
        return saved, predict(saved.load(), data.samples(held_out, vocabulary), {})

    saved, scores = benchmark.pedantic(one_fold)
    grids = GridShards(data.samples(rows, saved.vocabulary), saved.load().view())
    gigabytes, record = sum(file.stat().st_size for file in grids.path.iterdir()) / 1e9, saved.card["training"]
    auroc = roc_auc_score(held_out["boolean_value"], scores)
    report(benchmark, gigabytes=gigabytes, steps=record["step"], best_step=record["best_step"], auroc=auroc)
    shutil.rmtree(tmp_path)
    assert sum(step > record["best_step"] for step, _ in record["curves"]["tuning_loss"]) == config.train.patience
    assert gigabytes <= 0.25
    assert benchmark.stats["max"] <= 27


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_a_whole_tree_run(name, benchmark, tmp_path):
    """From simulating 30,000 patients to the report, with an empty cache."""
    config = load_config(name, ["data.patients=30000", f"data.cache={tmp_path / 'cache'}", f"out={tmp_path / 'run'}"])
    benchmark.pedantic(run, (config,))
    report(benchmark, events=prepare(config).events.info["events"])
    shutil.rmtree(tmp_path)
    assert benchmark.stats["max"] < 60
