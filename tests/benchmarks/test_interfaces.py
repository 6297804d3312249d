"""Every command as a whole process, at two sizes, on a simulator setting that no default was chosen on."""

import shutil
from functools import cache

import pytest

from catchfm.base.recipes import shipped
from catchfm.sources.config import DataConfig
from catchfm.sources.simulator.config import SimulatorConfig
from tests.benchmarks.exports import SOURCES, export
from tests.benchmarks.processes import CATCHFM, measured, report

PATIENTS, SEED, WORLD = (2_000, 20_000), 7, 2
CONFIGS = """demographics hazard ensemble fm_tiny lumic lightgbm xgboost retain stagenet deepffm convbert
logistic_regression linear_svm naive_bayes decision_tree random_forest knn"""
# A language model at its own size would take hours.
MODELS = dict.fromkeys(CONFIGS.split(), "") | {
    "pythia": "model.path=EleutherAI/pythia-14m model.context=64 train.epochs=1"
}
SIZES = " ".join(f"--size model.layers=1,model.width={width},model.heads=1" for width in (8, 16, 40))
COMMANDS = {
    "evaluate_trees": "evaluate {lightgbm} cohort.design=matched --out {out}",
    "evaluate_decoder": "evaluate {fm_tiny} cohort.design=matched --out {out}",
    "score_trees": "score {lightgbm} --as-of 2013-12-31 --out {out}.csv",
    "score_decoder": "score {fm_tiny} --as-of 2013-12-31 --out {out}.csv",
    "score_ensemble": "score {ensemble} --as-of 2013-12-31 --out {out}.csv",
    "reasons_ensemble": "score {ensemble} --as-of 2013-12-31 --top {top} --reasons 3 --out {out}.csv",
    "export_prepared": "prepare {data} --export {out}-export --out {out}",
    "cache": "cache {data}",
    "reasons_trees": "score {lightgbm} --as-of 2013-12-31 --top {top} --reasons 3 --out {out}.csv",
    "reasons_decoder": "score {fm_tiny} --as-of 2013-12-31 --top {top} --reasons 3 --out {out}.csv",
    "compare": "compare {lightgbm} {fm_tiny} --out {out}",
    "attribute": "attribute {fm_tiny} --people {top} --out {out}",
    "export": "export {fm_tiny} --embeddings {out}.parquet --hugging-face {out}",
    "sparse_features": "sparse_features {fm_tiny} --out {out}",
    "few_shot": "few_shot {fm_tiny} cohort.task=liver --k 8,64,all --replicates 2 --out {out}",
    "map_codes": "map_codes {fm_tiny} data.source=mimic data.path={mimic} --out {out}",
    "study": "study --config lightgbm --folds 3 {data} --out {out}",
    "scaling_laws": "scaling_laws --config fm_tiny --flops 2e10 --flops 4e10 {data} --out {out} "
    f"model.context=64 pretrain.batch_size=8 pretrain.micro_batch_size=8 {SIZES}",
}


class Site:
    """One population, with a cache that its runs share. A name in braces stands for a run or a source's files."""

    def __init__(self, patients, folder):
        self.folder, self.config = (
            folder,
            DataConfig(patients=patients, seed=SEED, simulator=SimulatorConfig(world=WORLD)),
        )
        self.simulated = f"data.patients={patients} data.seed={SEED} data.simulator.world={WORLD}"
        self.run = cache(self._run)

    def __getitem__(self, name):
        if name in SOURCES:
            return export(self.config, name, self.folder)
        if name in MODELS:
            self.run(name)
            return self.folder / name
        patients, out = self.config.patients, self.folder / "out"
        data = f"{self.simulated} data.cache={self.folder / 'cache'}"
        return {"data": data, "out": out / "result", "top": patients // 100}[name]

    def timed(self, command):
        arguments = command.format_map(self).split()
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return measured(*CATCHFM, *arguments)

    def _run(self, name):
        self.timed("prepare {data} out={out}")
        return self.timed(f"run --config {name} {MODELS[name]} {{data}} out={self.folder / name}")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return [Site(patients, tmp_path_factory.mktemp("site")) for patients in PATIENTS]


def at_both_sizes(benchmark, sites, measure):
    small, large = benchmark.pedantic(lambda: list(map(measure, sites)), rounds=1)
    report(benchmark, small=small, large=large)
    assert large["seconds"] < 12 * small["seconds"]


@pytest.mark.parametrize("command", ["--help", "run --help", "list"])
def test_help(benchmark, command):
    runs = benchmark.pedantic(lambda: [measured(*CATCHFM, *command.split()) for _ in range(5)], rounds=1)
    report(benchmark, **(middle := sorted(runs, key=lambda run: run["seconds"])[2]))
    assert middle["seconds"] < 0.5


@pytest.mark.parametrize("source", ["simulated", *SOURCES])
def test_convert(benchmark, sites, source):
    def measure(site):
        keys = site.simulated if source == "simulated" else f"data.source={source} data.path={site[source]}"
        return site.timed(f"convert {keys} data.cache={{out}}-cache out={{out}}")

    at_both_sizes(benchmark, sites, measure)


@pytest.mark.parametrize("design", sorted(shipped("design")))
def test_prepare(benchmark, sites, design):
    command = f"prepare data.source=meds data.path={{meds}} cohort.design={design} data.cache={{out}}-cache out={{out}}"
    at_both_sizes(benchmark, sites, lambda site: site.timed(command))


@pytest.mark.parametrize("model", sorted(MODELS))
def test_run(benchmark, sites, model):
    at_both_sizes(benchmark, sites, lambda site: site.run(model))


@pytest.mark.parametrize("name", COMMANDS)
def test_on_finished_runs(benchmark, sites, name):
    at_both_sizes(benchmark, sites, lambda site: site.timed(COMMANDS[name]))
