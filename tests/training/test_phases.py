import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from catchfm import pipeline
from catchfm.config import load_config
from catchfm.data.streams import Labelled
from catchfm.errors import UserError
from catchfm.runs import plan as planning
from catchfm.runs.fit import Fitting
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.testing.planted import WORK_UP
from catchfm.training import hardware, phases
from catchfm.training.config import PhaseConfig, TrainConfig
from catchfm.training.gradient import GradientPlugin
from catchfm.training.saved import SavedModel
from catchfm.training.steps import Phase
from tests.training.small import outcome, run


def test_the_schedule_warms_up_holds_and_decays():
    rates = [
        PhaseConfig(learning_rate=1, warmup=0.1, decay=0.1, final_rate=0.5).learning_rate_at(step, 40)
        for step in range(40)
    ]
    assert rates == [0.25, 0.5, 0.75, *[1] * 33, 0.875, 0.75, 0.625, 0.5]


def test_speed_goes_to_the_logger_and_the_metrics(unbroken):
    (log,) = unbroken.glob("logs/pretrain/**/metrics.csv")
    rows = [row for row in csv.DictReader(log.read_text().splitlines()) if row["pretrain/loss"]]
    assert [int(row["step"]) for row in rows] == list(range(1, 13))
    assert all(0 < float(row["pretrain/mfu"]) < 1 < float(row["pretrain/tokens_per_second"]) for row in rows)
    assert json.loads((unbroken / "metrics.json").read_text())["pretrain"]["tokens_per_second"] > 0


def test_early_stopping_returns_the_best_weights(planted_data, tmp_path):
    """With a constant rate, a run that ends at the best step must have the same weights."""
    settings = (
        "pretrain.max_steps=0",
        "train.warmup=0",
        "train.decay=0",
        "train.learning_rate=0.5",
        "train.eval_every=1",
    )
    stopped = run(planted_data, tmp_path / "long", *settings, "train.max_steps=200", "train.patience=2")["train"]
    assert stopped["steps"] == stopped["best_step"] + 2 < 200
    run(planted_data, tmp_path / "short", *settings, f"train.max_steps={stopped['best_step']}", "train.eval_every=999")
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model/weights.safetensors") for name in ("long", "short"))
    )


def test_one_pretraining_serves_other_runs(planted_data, unbroken, tmp_path):
    run(planted_data, tmp_path, f"pretrain.start_from={unbroken}", "pretrain.max_steps=0", "trainer.accelerator=cpu")
    risks = pq.read_table(tmp_path / "predictions.parquet")["predicted_boolean_probability"].to_pylist()
    assert risks == outcome(unbroken)["risk"]
    with pytest.raises(UserError, match=r"need model\.width=16"):
        run(planted_data, tmp_path / "wide", f"pretrain.start_from={unbroken}", "model.width=32")


def test_pretraining_goes_on_at_a_site_with_more_codes(unbroken, tmp_path):
    site = [f"data.cache={tmp_path / 'cache'}", "data.patients=60", "train.max_steps=0", "pretrain.learning_rate=0"]
    metrics = run(site, tmp_path / "site", f"pretrain.start_from={unbroken}", "pretrain.max_steps=2")
    before, after = SavedModel(unbroken / "pretrained"), SavedModel(tmp_path / "site" / "model")
    assert metrics["pretrain"]["vocabulary_size"] == len(after.vocabulary) > 10 * len(before.vocabulary)
    assert after.vocabulary.codes[: len(before.vocabulary)] == before.vocabulary.codes
    grown = load_file(after.path / "weights.safetensors")
    for name, weight in load_file(before.path / "weights.safetensors").items():
        assert torch.equal(grown[name][: len(weight)], weight)


def test_weights_are_never_tested_on_patients_that_they_have_seen(tmp_path):
    data = [
        f"data.cache={tmp_path / 'cache'}",
        "data.patients=500",
        "data.simulator.incidence_scale=4",
        "data.simulator.visit_rate=0.3",
    ]
    run(data, tmp_path / "first", "train.max_steps=0", "cohort.split_fractions=[0.7,0.15,0.15]")
    splits = "cohort.split_fractions=[0.3,0.5,0.2]", "pretrain.max_steps=0", f"pretrain.start_from={tmp_path / 'first'}"
    assert run(data, tmp_path / "second", *splits)["left_out_as_fitted_on"] == pytest.approx(200, abs=35)
    with pytest.raises(UserError, match="Without the patients on whom the model was fitted"):
        run(data, tmp_path / "third", *splits, "cohort.split_fractions=[0.3,0.3,0.4]")


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "vocabulary.parquet"])
def test_a_model_with_a_file_cut_short_is_refused(unbroken, tmp_path, name):
    for file in (unbroken / "model").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes()[: -10 if file.name == name else None])
    with pytest.raises(UserError, match="damaged"):
        SavedModel(tmp_path).load()


def test_a_model_that_cannot_fit_is_refused_before_any_data_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda *_: 8e9)
    settings = [
        "data.source=meds",
        "data.path=nowhere",
        "trainer.devices=1",
        "trainer.precision=bf16-mixed",
        f"out={tmp_path}",
    ]
    with pytest.raises(UserError, match=r"there is 8\.0 GB\. Use --config fm_70m"):
        pipeline.run(load_config("fm_2.4b", settings))


def test_a_dry_run_plans_for_devices_that_are_not_here(planted_data, tmp_path, capsys):
    settings = [*planted_data, "trainer.accelerator=cuda", "trainer.devices=8", f"out={tmp_path / 'out'}"]
    planning.print_plan(load_config("fm_2.4b", settings))
    printed = capsys.readouterr().out
    assert all(row in printed for row in ("Weights", "Pretraining steps", "stops at 4", "memory per device, on 8"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "knows_later_codes"), [("lightgbm", False), ("fm_tiny", True)])
def test_a_code_that_comes_only_after_all_that_a_model_learns_from_is_unknown(planted_data, name, knows_later_codes):
    def vocabulary(*overrides):
        config = load_config(name, [*planted_data, *overrides])
        return Fitting(config, prepare(config), RunFolder(Path(config.out))).vocabulary.codes

    assert (WORK_UP in vocabulary()) == knows_later_codes
    assert WORK_UP not in vocabulary("data.end=2012-12-31")


def test_a_budget_stops_at_four_epochs_and_says_so(planted_data, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(phases.console, "print", lambda *words, **_: said.extend(words))
    budget = (
        "pretrain.max_steps=null",
        "pretrain.flops=1e15",
        "pretrain.batch_size=50",
        "pretrain.micro_batch_size=null",
    )
    tokens = run(planted_data, tmp_path / "many", *budget, "train.max_steps=0")["pretrain"]["tokens"]
    one_epoch = run(planted_data, tmp_path / "one", *budget, "train.max_steps=0", "pretrain.flops=null")["pretrain"]
    epoch = one_epoch["tokens"]  # rounded up to a whole step
    assert 4 * (epoch - 50 * 64) - 50 * 64 < tokens <= 4 * epoch
    assert sum("stops at 4" in str(words) for words in said) == 1


def test_a_sample_of_weight_two_counts_as_two():
    model = GradientPlugin(None, None)
    model.network = torch.nn.Identity()
    model.begin_phase(Phase(TrainConfig(), steps=1, seed=0))
    log_odds = torch.tensor([0.5, -1.0, 2.0])
    labels = torch.tensor([1.0, 0.0, 0.0])
    weighted, _ = model.loss_and_log_odds(log_odds, Labelled(labels, torch.tensor([2.0, 1.0, 0.0])))
    repeated, _ = model.loss_and_log_odds(log_odds[[0, 0, 1]], Labelled(labels[[0, 0, 1]], torch.ones(3)))
    torch.testing.assert_close(weighted, repeated)
