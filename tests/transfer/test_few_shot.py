import csv
import json
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import MaxAbsScaler

import catchfm
from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from catchfm.testing.contract import planted_data
from catchfm.transfer import heads
from catchfm.transfer.few_shot import few_shot
from catchfm.transfer.leaderboard import measure
from catchfm.transfer.shots import ALL, KS, draw_shots
from tests.plugins.small import PLAIN, SMALL
from tests.transfer import ehrshot


@pytest.fixture(scope="module")
def assets(tmp_path_factory):
    return ehrshot.write_assets(tmp_path_factory.mktemp("EHRSHOT_ASSETS"))


def on(assets):
    return ["data.source=ehrshot", f"data.path={assets}", f"vocabulary.code_map={assets / 'map.csv'}"]


def read(file):
    with file.open() as lines:
        return list(csv.DictReader(lines))


def test_the_ehrshot_source(assets, tmp_path):
    events = load_events(DataConfig(source="ehrshot", path=str(assets), cache=str(tmp_path)))
    codes = {row["code"]: row for row in events.codes.to_pylist()}
    assert {code: row["modality"] for code, row in codes.items()} == {
        **dict.fromkeys(["MEDS_BIRTH", "MEDS_DEATH", "Gender/F"]),
        **dict.fromkeys([ehrshot.SIGN, *ehrshot.BACKGROUND], "diagnosis"),
        "SNOMED/73761001": "procedure",
        "Visit/IP": "other",
    }
    assert codes[ehrshot.SIGN]["description"] == "Hemoptysis, unspecified"
    assert Counter(pq.read_table(events.splits_file)["split"].to_pylist()) == {
        "train": 50,
        "tuning": 50,
        "held_out": 50,
    }


def test_drawn_shots_are_balanced_nested_and_topped_up():
    labels = np.arange(400) % 8 == 0
    shots = {(shot.k, shot.replicate): shot for shot in draw_shots(labels, labels[:200], KS, 5)}
    assert len(shots) == 11 * 5 + 1
    for k, larger in pairwise(KS[:-1]):
        small, large = shots[k, 3], shots[larger, 3]
        assert labels[small.train].sum() == labels[small.tuning].sum() == k == len(small.train) / 2
        assert Counter(small.train) < Counter(large.train)
        assert Counter(small.tuning) < Counter(large.tuning)
    assert len(set(shots[128, 0].train)) == 50 + 128
    assert set(shots[8, 0].train) != set(shots[8, 1].train)
    assert shots[ALL, 0].train.tolist() == list(range(400))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
def test_the_probe_is_scikit_learns_grid_search(kind):
    random = np.random.default_rng(1)
    labels = np.arange(120) % 2
    x = (random.normal(size=(120, 12)) + 0.4 * labels[:, None] + random.normal(size=(120, 1))) * np.arange(1, 13)
    scaled = MaxAbsScaler().fit(x[:40]).transform(x)
    grid = {"C": [1e-8, 1e-6, 1e-4, 1e-2, 1e-1, 1, 1e2, 1e4]}
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        grid,
        scoring="roc_auc",
        cv=PredefinedSplit([-1] * 40 + [0] * 40),
        refit=False,
    ).fit(scaled[:80], labels[:80])
    expected = LogisticRegression(max_iter=1000, **search.best_params_).fit(scaled[:40], labels[:40])
    risk = heads.tuned_risk("logistic", (kind(x[:40]), labels[:40]), (kind(x[40:80]), labels[40:80]), kind(x[80:]))
    np.testing.assert_allclose(risk, expected.predict_proba(scaled[80:])[:, 1], rtol=1e-5)


def test_the_trees_skip_only_fits_that_would_repeat():
    random = np.random.default_rng(0)
    x = random.normal(size=(90, 3))
    labels = x[:, 0] * x[:, 1] + random.normal(size=90) > 0
    every = [
        LGBMClassifier(min_child_samples=1, verbose=-1, **settings).fit(x[:50], labels[:50]).booster_.predict(x)
        for settings in heads.GRIDS["gbm"]
    ]
    fitted = [risk(x) for risk in heads._boosted(x[:50], labels[:50])]
    assert len(fitted) < len(every)
    assert {risk.tobytes() for risk in fitted} == {risk.tobytes() for risk in every}


def test_intervals_resample_patients():
    random = np.random.default_rng(0)
    labels = random.random(300) < 0.3
    risk = random.random(300) * (0.6 + 0.4 * labels)
    once = measure({("probe", 1, 0): risk}, labels, np.arange(300), 200, 0)
    repeated = measure({("probe", 1, 0): risk.repeat(4)}, labels.repeat(4), np.arange(300).repeat(4), 200, 0)
    expected = roc_auc_score(labels, risk), average_precision_score(labels, risk)
    assert [row["value"] for row in once] == pytest.approx(expected)
    assert repeated == list(map(pytest.approx, once))


def test_ehrshots_files_to_the_leaderboard(decoder, assets, tmp_path, monkeypatch):
    for head in ("gbm", "forest"):
        monkeypatch.setitem(heads.GRIDS, head, heads.GRIDS[head][:1])
    methods = ["probe", "fine_tune", "logistic", "gbm", "forest"]
    settings = [*on(assets), "train.max_steps=20", "evaluation.resamples=20"]
    said = few_shot(decoder, settings, tmp_path, methods=methods, ks=[ALL, 2], replicates=5)
    assert "1 keys of the shots file have no label" in said
    fits = read(tmp_path / "few_shot.csv")
    assert len(fits) == 5 * 3 * 2
    for method in methods:
        auroc, auprc = read(tmp_path / f"leaderboard_{method}.csv")
        values = [float(f["value"]) for f in fits if (f["method"], f["k"], f["metric"]) == (method, "2", "auroc")]
        assert (auroc["metric"], auprc["metric"], auroc["task"], auroc["k_1"]) == (
            "auroc",
            "auprc",
            "Pancreatic Cancer",
            "",
        )
        assert (float(auroc["k_2"]), float(auroc["k_2_std"])) == pytest.approx(
            (np.mean(values), np.std(values, ddof=1))
        )
        assert float(auroc["all"]) > 0.95, method
    few = [f"k_{k}" for k in KS[:-1]]
    first = ["model", "metric", "task", "all", "all_ci_low", "all_ci_high", "all_std"]
    assert list(auroc) == [*first, *few, *(f"{name}_std" for name in few)]
    assert "the benchmark&#39;s own" in (tmp_path / "few_shot.html").read_text()
    assert not list(tmp_path.glob(".*"))


def test_any_cohort_with_shots_drawn_here(decoder, tmp_path):
    few_shot(decoder, ["evaluation.resamples=0"], tmp_path, methods=["probe"], ks=[1, 32], replicates=2)
    (auroc, _) = read(tmp_path / "leaderboard_probe.csv")
    assert float(auroc["k_1"]) < float(auroc["k_32"]) > 0.9


def test_a_run_that_only_pretrained_gives_the_same_probe(decoder, tmp_path):
    settings = [*planted_data(decoder.parent), *SMALL["fm"], "train.max_steps=0", f"out={tmp_path / 'run'}"]
    runs = {"both": decoder, "only": catchfm.run("fm_tiny", [*settings, PLAIN]).path}
    for name, run in runs.items():
        few_shot(run, ["evaluation.resamples=0"], tmp_path / name, methods=["probe"], ks=[4], replicates=1)
    assert read(tmp_path / "both" / "few_shot.csv") == read(tmp_path / "only" / "few_shot.csv")


def test_patients_that_the_weights_have_seen_are_never_tested(decoder, tmp_path):
    source = shutil.copytree(decoder.parent / "catchfm-planted" / "meds", tmp_path / "meds")
    splits = pq.read_table(file := source / "metadata" / "subject_splits.parquet")
    names = splits["split"].to_pylist()
    moved = ["held_out" if name == "train" and row % 4 == 0 else name for row, name in enumerate(names)]
    pq.write_table(splits.set_column(1, "split", [moved]), file)
    settings = [f"data.path={source}", f"cohort.labels={decoder.parent / 'catchfm-planted' / 'labels.parquet'}"]
    said = few_shot(decoder, settings, tmp_path / "out", methods=["probe"], ks=[1], replicates=1)
    assert f"{moved.count('held_out') - names.count('held_out')} held-out patients were left out" in said
    assert f"Tested on {names.count('held_out')} patients" in (tmp_path / "out" / "few_shot.html").read_text()


@pytest.mark.parametrize("name", ["hazard", "ensemble"])
def test_a_hazard_network_gets_shots_only_from_patients_it_never_saw(name, assets, tmp_path_factory, tmp_path):
    settings = [*planted_data(tmp_path_factory.getbasetemp()), *SMALL[name], "train.max_steps=0"]
    run = catchfm.run(name, settings, out=tmp_path / "run").path
    with pytest.raises(UserError, match="the train split has 0 cases"):
        few_shot(run, [], tmp_path / "own", methods=["probe"], ks=[1], replicates=1)
    elsewhere = [*on(assets), "evaluation.resamples=0", "train.max_steps=3"]
    few_shot(run, elsewhere, tmp_path / "other", methods=["probe", "fine_tune"], ks=[2], replicates=1)
    for method in ("probe", "fine_tune"):
        auroc, _ = read(tmp_path / "other" / f"leaderboard_{method}.csv")
        assert float(auroc["k_2"]) > 0.7


def test_weights_that_learnt_from_all_the_labels_are_not_few_shot(decoder, tmp_path):
    with pytest.raises(UserError, match="the train split has 0 cases"):
        few_shot(decoder / "model", [], tmp_path, methods=["probe"], ks=[1], replicates=1)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("labeled_patients.csv", "boolean,True", "categorical,2", "Line 6 .* True or False"),
        ("labeled_patients.csv", "2015-06-30T", "30/06/2015 ", "Line 2 .* prediction_time"),
        ("all_shots_data.json", "true, true", "true, false", "disagree"),
        ("all_shots_data.json", "2015", "2014", "4 of its 4 train keys"),
        ("all_shots_data.json", '"2"', '"4"', "no shots for k = 2"),
        ("all_shots_data.json", json.dumps("label_times_val_k"), '"times"', "not an all_shots_data.json"),
    ],
)
def test_wrong_benchmark_files_are_refused(decoder, assets, tmp_path, name, old, new, message):
    task = shutil.copytree(assets / "benchmark" / "new_pancan", tmp_path / "task")
    (task / name).write_text((task / name).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        few_shot(decoder, on(assets), tmp_path, methods=["probe"], ks=[2], replicates=1, benchmark=task)
