"""Validation in Lightning's loop, and users' own callbacks and loggers."""

import csv
import json

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import catchfm
from catchfm.config import load_config, parse_overrides
from catchfm.errors import Stopped, UserError
from catchfm.runs.prepare import prepare
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel
from tests.training.small import outcome, run, small
from tests.training.test_resuming import at_step, terminate


class Watcher(Callback):
    def __init__(self):
        self.steps, self.validations = [], []

    def on_train_batch_end(self, trainer, *_):
        self.steps.append(trainer.global_step)

    def on_validation_end(self, trainer, _):
        self.validations.append((trainer.global_step, set(trainer.callback_metrics)))


class KeyedLogger(CSVLogger):
    def __init__(self, save_dir, api_key):
        super().__init__(save_dir)


def test_tuning_metrics_are_scikit_learns_at_the_populations_prevalence(planted_data, tmp_path):
    settings = "pretrain.max_steps=0", "train.max_steps=3", "train.negatives_per_case=1", "evaluation.specificity=0.8"
    run(planted_data, tmp_path, *settings)
    saved = SavedModel(tmp_path / "model")
    data = prepare(load_config(None, small(planted_data, tmp_path)))
    everyone = data.samples(data.rows("tuning"), saved.vocabulary)
    tuning = everyone[everyone.downsample_negatives(1, np.random.default_rng(0))]
    labels, scores = tuning.labels, predict(saved.load(), tuning, {})
    weights = np.where(labels, 1, (~everyone.labels).sum() / (~labels).sum())
    assert weights.max() > 1.5
    false_positive_rate, sensitivity, _ = roc_curve(labels, scores, drop_intermediate=False)
    expected = {
        "tuning_auroc": roc_auc_score(labels, scores),
        "tuning_auprc": average_precision_score(labels, scores, sample_weight=weights),
        "tuning_sensitivity_at_specificity": sensitivity[false_positive_rate <= 0.2].max(),
    }
    assert {name: saved.card["training"]["curves"][name][-1][1] for name in expected} == pytest.approx(expected)
    assert "Screening on tuning" in (tmp_path / "report.html").read_text()


def test_early_stopping_follows_the_metric_that_it_is_given(planted_data, tmp_path):
    settings = "pretrain.max_steps=0", "train.max_steps=200", "train.eval_every=1", "train.learning_rate=0.05"
    record = run(planted_data, tmp_path, *settings, "train.warmup=0", "train.monitor=AUROC")["train"]
    curves = SavedModel(tmp_path / "model").card["training"]["curves"]
    auroc, loss = dict(curves["tuning_auroc"]), dict(curves["tuning_loss"])
    assert record["best_step"] == max(auroc, key=auroc.get) == record["steps"] - 3
    assert record["best_step"] != min(loss, key=loss.get)


def test_callbacks_see_true_step_numbers_in_a_resumed_run(planted_data, unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        at_step(patch, "train", 6, terminate)  # a step that is validated
        run(planted_data, tmp_path, "trainer.accelerator=cpu")
    watcher = Watcher()
    settings = parse_overrides(small(planted_data, tmp_path))
    catchfm.run(None, settings | {"trainer": {"accelerator": "cpu", "callbacks": [watcher]}})
    assert watcher.steps == [7, 8, 9, 10, 11, 12]
    assert [step for step, _ in watcher.validations] == [9, 12]
    assert {"train/tuning_loss", "train/tuning_auroc"} <= watcher.validations[0][1]
    assert outcome(tmp_path)["model"]["tuning_auroc"] == outcome(unbroken)["model"]["tuning_auroc"]


def test_callbacks_and_loggers_from_a_config_work_and_their_keys_are_not_written(planted_data, tmp_path):
    stopping = {"monitor": "train/tuning_auroc", "mode": "max", "stopping_threshold": 0.01, "strict": False}
    callbacks = [
        {"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": stopping},
        {"class_path": "lightning.pytorch.callbacks.LearningRateMonitor"},
    ]
    keys = {"save_dir": str(tmp_path / "mine"), "api_key": "s3cret"}
    logger = {"class_path": f"{__name__}.KeyedLogger", "init_args": keys}
    own = f"trainer.callbacks={json.dumps(callbacks)}", f"trainer.logger={json.dumps(logger)}"
    metrics = run(planted_data, tmp_path / "run", *own, "trainer.log_every_n_steps=2")
    assert (metrics["pretrain"]["steps"], metrics["train"]["steps"]) == (12, 3)
    pretraining, training = (list(csv.DictReader(file.open())) for file in sorted(tmp_path.glob("mine/**/metrics.csv")))
    assert [int(row["step"]) for row in pretraining if row["pretrain/loss"]] == [2, 4, 6, 8, 10, 12]
    assert [int(row["step"]) for row in training if row["train/tuning_auprc"]] == [3]
    assert not [file for file in (tmp_path / "run").rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]


def test_losses_are_the_same_however_rarely_they_are_fetched(planted_data, unbroken, tmp_path):
    run(planted_data, tmp_path, "trainer.accelerator=cpu", "trainer.log_every_n_steps=50")
    torch.testing.assert_close(outcome(tmp_path), outcome(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.callbacks=[{class_path: subprocess.Popen}]", "not a Lightning Callback"),
        ("trainer.callbacks=[{class_path: no.Such}]", "cannot be imported"),
        ("trainer.logger=wandb", "is written as"),
        ("trainer.strategy=ddp", "trainer.strategy"),
        ("trainer.log_every_n_steps=0", "1 or more"),
    ],
)
def test_a_wrong_trainer_setting_is_refused_before_any_data_is_read(tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        run(["data.source=meds", "data.path=nowhere"], tmp_path, setting)
