"""The visit-level network and the ensemble, through whole runs."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import csv
from safetensors.torch import load_file
from torch.utils.data import default_convert

import catchfm
from catchfm import pipeline
from catchfm.config import load_config
from catchfm.data.samples import Histories
from catchfm.errors import Stopped, UserError
from catchfm.explain.attribution import Explainer
from catchfm.explain.embeddings import Embedder
from catchfm.plugins.ensemble import stacking_weights
from catchfm.runs.fit import labelled_share
from catchfm.runs.prepare import prepare
from catchfm.testing.contract import NULL_OUTCOMES
from catchfm.testing.trial import Trial
from catchfm.training.gradient import GradientPlugin
from catchfm.training.saved import SavedModel
from catchfm.training.timelines import joined, timelines
from catchfm.transfer.few_shot import few_shot
from tests.training.small import outcome, start

BRIEF = ["pretrain.max_steps=8", "pretrain.batch_size=33", "train.max_steps=4", "evaluation.resamples=20"]
BRIEF += ["trainer.accelerator=cpu"]


def run(config, data, out, *overrides):
    return pipeline.run(load_config(config, [*data, *BRIEF, f"out={out}", *overrides]))


def sample_timelines(histories):
    return timelines(*joined(histories))


def risks(out):
    return pq.read_table(out / "predictions.parquet")["predicted_boolean_probability"].to_pylist()


@pytest.fixture(scope="module")
def trials(planted, tmp_path_factory):
    return {name: Trial.run(name, [*planted, *BRIEF], tmp_path_factory.mktemp(name)) for name in ("hazard", "ensemble")}


def test_a_patients_times_are_read_from_one_record(trials):
    patient = trials["hazard"].held_out[np.full(4, 5)]
    times = replace(patient, last_days=patient.last_days - np.array([600, 300, 300, 0])).cut(np.arange(4))
    inputs = sample_timelines(times)
    assert inputs.slot_days.tolist() == [[600, 300, 300, 0]]
    assert len(inputs.codes) == times.lengths[-1]


@pytest.mark.parametrize("change", [{"values": [0, 1, 0, 2]}, {"age": [50, 51]}, {"sex": [1, 2]}], ids=str)
def test_histories_that_differ_in_more_than_their_last_day_are_read_apart(change):
    twins = Histories.made_up(np.ones((2, 2), np.int32), np.array([9, 3]), age=50.0, sex=1)
    assert len(sample_timelines(twins).slot_days) == 1
    changed = replace(twins, **{name: np.float32(values) for name, values in change.items()})
    assert len(sample_timelines(changed).slot_days) == 2


def test_the_pools_are_sums_that_decay(trials):
    model = trials["hazard"].model
    histories = trials["hazard"].held_out.cut(np.arange(12))
    inputs = default_convert(sample_timelines(histories))
    visits = model.network.encoder.pooled(torch.ones(len(inputs.visit_days), 1), inputs)[..., 0]
    for span, found in zip(model.config.pool_days, visits.T, strict=True):
        expected = np.bincount(histories.sample, histories.opens_visit * np.exp(-histories.days_before / span), 12)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_code_is_less_novel_each_time_that_its_own_record_has_it():
    histories = Histories.made_up(np.array([[1, 2, 1, 1], [2, 2, 1, 3]]), np.array([9, 9, 5, 3]), age=50.0, sex=1)
    np.testing.assert_allclose(1 / sample_timelines(histories).novelty, [1, 1, 2, 3, 1, 2, 1, 1])


@pytest.mark.parametrize("name", ["hazard", "ensemble"])
def test_attributions_add_up_and_embeddings_exist(trials, name):
    model = trials[name].saved.load()
    histories = trials[name].held_out.cut(np.arange(6, 16))
    found = Explainer(model)(histories)
    np.testing.assert_allclose(found.log_odds, model.score(histories), atol=1e-4)
    np.testing.assert_allclose(np.bincount(histories.sample, found.events) + found.remainder, found.log_odds, atol=0.02)
    assert np.abs(found.events).max() > 0
    assert Embedder(model)(histories).shape == (10, trials["hazard"].model.config.width)


@pytest.mark.parametrize("name", ["hazard", "ensemble"])
def test_a_stopped_run_and_one_from_its_pretraining_end_as_an_unbroken_one(planted, tmp_path, monkeypatch, name):
    original = GradientPlugin.training_step

    def stopping(self, step):
        if step.number == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, step)

    for phase in ("pretrain", "train"):
        with monkeypatch.context() as patch, pytest.raises(Stopped, match=f"step 3 of {phase}"):
            patch.setattr(GradientPlugin, "training_step", stopping)
            run(name, planted, tmp_path / "stopped")
    run(name, planted, tmp_path / "stopped")
    run(name, planted, tmp_path / "unbroken")
    run(name, planted, tmp_path / "started", f"pretrain.start_from={tmp_path / 'unbroken'}", "pretrain.max_steps=0")
    assert risks(tmp_path / "stopped") == risks(tmp_path / "unbroken") == risks(tmp_path / "started")


def test_two_ranks_follow_one(planted, tmp_path):
    exact = "model.dropout=0", "model.code_dropout=0"
    process = start(["--config=hazard", *planted, *BRIEF, *exact, "trainer.devices=2", f"out={tmp_path / 'two'}"])
    run("hazard", planted, tmp_path / "one", *exact)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    torch.testing.assert_close(outcome(tmp_path / "two")["risk"], outcome(tmp_path / "one")["risk"], rtol=0, atol=1e-3)


def test_pretraining_owes_nothing_to_tested_patients_or_withheld_labels(planted, tmp_path):
    """All but the labelled share of the training patients are given other codes."""
    half = "train.label_fraction=0.5"
    rows = prepare(load_config("hazard", planted)).rows("train")
    kept = labelled_share(rows, 0.5, seed=0)["subject_id"].combine_chunks()
    source = Path(planted[1].removeprefix("data.path="))
    shutil.copytree(source, tmp_path / "changed")
    events = pq.read_table(source / "data" / "0.parquet")
    changes = pc.and_not(pc.starts_with(events["code"], "ICD9CM/7"), pc.is_in(events["subject_id"], kept))
    codes = pc.if_else(changes, "ICD9CM/460", events["code"])
    pq.write_table(events.set_column(2, "code", codes), tmp_path / "changed" / "data" / "0.parquet")

    run("hazard", planted, tmp_path / "one", half)
    run("hazard", planted, tmp_path / "other", half, f"data.path={tmp_path / 'changed'}")
    one, other = (load_file(tmp_path / name / "pretrained" / "weights.safetensors") for name in ("one", "other"))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_weights_that_have_seen_withheld_labels_are_refused(planted, tmp_path):
    run("hazard", planted, tmp_path / "all")
    with pytest.raises(UserError, match=r"patients whose labels train\.label_fraction withholds"):
        run("hazard", planted, tmp_path / "few", f"pretrain.start_from={tmp_path / 'all'}", "train.label_fraction=0.5")


def test_few_shots_are_refused_for_the_outcome_that_was_learnt_and_taken_for_another(tmp_path):
    data = [*NULL_OUTCOMES, "data.patients=600", "cohort.split_fractions=[0.5,0.25,0.25]", f"data.cache={tmp_path}"]
    run("ensemble", data, tmp_path / "run")
    shots = {"methods": ["probe", "fine_tune"], "ks": [2], "replicates": 1}
    with pytest.raises(UserError, match="not on this task's outcome"):
        few_shot(tmp_path / "run", [], tmp_path / "lung", **shots)
    few_shot(tmp_path / "run", ["cohort.task=liver", "evaluation.resamples=0"], tmp_path / "liver", **shots)
    assert len(set(csv.read_csv(tmp_path / "liver" / "few_shot.csv")["method"].to_pylist())) == 2


def test_several_tasks_share_one_pretraining_and_give_a_list_with_reasons(tmp_path):
    data = [*NULL_OUTCOMES, "data.patients=600", "cohort.split_fractions=[0.5,0.25,0.25]", f"data.cache={tmp_path}"]
    metrics = run("ensemble", data, tmp_path / "run", "cohort.task=[lung,liver]")
    assert metrics["pretrain"]["steps"] == 8
    assert {name: "pretrain" in task for name, task in metrics["tasks"].items()} == {"lung": False, "liver": False}
    shared = SavedModel(tmp_path / "run" / "pretrained").network
    assert shared.card["features"]["outcomes"] == 2 + 1 + shared.config.outcomes
    catchfm.load(tmp_path / "run").score("2013-12-31", top=5, reasons=1).write(tmp_path / "list.csv")
    listed = csv.read_csv(tmp_path / "list.csv")
    assert set(listed["task"].to_pylist()) == {"lung", "liver"}
    assert any(listed["reason_1_code"].to_pylist())


def test_weights_go_to_the_better_member_as_far_as_the_cases_justify():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 2))
    labels = rng.random(len(scores)) < 1 / (1 + np.exp(2 - scores[:, 0] + 0.2 * scores[:, 1]))
    ones = np.ones(len(scores))
    shares = np.array([1, 3])
    np.testing.assert_allclose(stacking_weights(scores, labels, ones, shares, 0.15), [1, 0, -2], atol=0.06)
    from_few = stacking_weights(scores[:20], labels[:20], ones[:20], shares, 0.15)
    np.testing.assert_allclose(from_few[:2], [0.25, 0.75], atol=0.1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.members=[hazard]", "two or more"),
        ("model.members=[hazard,knn]", "never saved"),
        ("model.members=[hazard,ensemble]", "itself made of"),
        ("model.overrides.retain.model.width=8", "retain"),
        ("model.shares.retain=2", "retain"),
        ("model.shares.lightgbm=0", "above 0"),
        ("model.overrides.hazard.data.patients=8", "model, pretrain and train"),
    ],
)
def test_members_that_cannot_be_combined_are_refused(planted, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        run("ensemble", planted, tmp_path, override)
