import json
import os
import shutil
import signal
import time

import pytest
import torch
from safetensors.torch import load_file

from catchfm import pipeline
from catchfm.config import load_config
from catchfm.errors import Stopped, UserError
from catchfm.runs.folder import RunFolder
from catchfm.training.gradient import GradientPlugin
from tests.training.small import outcome, run, small, start


def at_step(monkeypatch, phase, number, action):
    original = GradientPlugin.training_step

    def training_step(self, step):
        if (self.phase.name, step.number + 1) == (phase, number):
            action(self)
        return original(self, step)

    monkeypatch.setattr(GradientPlugin, "training_step", training_step)


def terminate(_):
    os.kill(os.getpid(), signal.SIGTERM)


def test_a_run_stopped_in_either_phase_ends_as_an_unbroken_one(planted_data, unbroken, tmp_path, monkeypatch):
    """Step 12 ends pretraining. Step 7 of training is inside an epoch and between two evaluations."""
    for phase, number in [("pretrain", 5), ("pretrain", 12), ("train", 7)]:
        with monkeypatch.context() as patch, pytest.raises(Stopped, match=f"step {number} of {phase}"):
            at_step(patch, phase, number, terminate)
            run(planted_data, tmp_path, "trainer.accelerator=cpu")
        with pytest.raises(UserError, match=r"unfinished run with train\.weight_decay=.*, not 0\.5"):
            run(planted_data, tmp_path, "train.weight_decay=0.5")
    assert run(planted_data, tmp_path, "trainer.accelerator=cpu", "train.workers=1")["resumed_from_step"] == 12 + 7
    torch.testing.assert_close(outcome(tmp_path), outcome(unbroken), rtol=0, atol=0)


def test_dropout_and_batch_norm_resume_exactly(planted_data, tmp_path, monkeypatch):
    def lumic(out):
        settings = ["train.max_steps=9", "model.codes=4", "model.months=8", "evaluation.resamples=20", f"out={out}"]
        pipeline.run(load_config("lumic", [*planted_data, *settings, "trainer.accelerator=cpu"]))
        return load_file(out / "model" / "weights.safetensors")

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        at_step(patch, "train", 4, terminate)
        lumic(tmp_path / "stopped")
    torch.testing.assert_close(lumic(tmp_path / "stopped"), lumic(tmp_path / "unbroken"), rtol=0, atol=0)


def test_two_ranks_stop_on_a_signal_and_their_checkpoint_resumes_on_one(planted_data, unbroken, tmp_path):
    process = start(
        small(planted_data, tmp_path, "trainer.accelerator=cpu", "trainer.devices=2", "train.checkpoint_seconds=0")
    )
    while process.poll() is None and not list(tmp_path.glob("checkpoints/train/step-*")):
        time.sleep(0.005)
    process.terminate()
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1, output
    assert "Run the same command" in output
    assert run(planted_data, tmp_path, "trainer.accelerator=cpu")["resumed_from_step"] > 12
    torch.testing.assert_close(outcome(tmp_path)["risk"], outcome(unbroken)["risk"], rtol=0, atol=1e-3)


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(planted_data, unbroken, tmp_path, monkeypatch):
    settings = "trainer.accelerator=cpu", "pretrain.checkpoint_seconds=0"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="not finite at step 4"):
        at_step(patch, "pretrain", 4, lambda model: model.network.embed_out.weight.data.fill_(torch.nan))
        run(planted_data, tmp_path, *settings)
    (checkpoint,) = tmp_path.glob("checkpoints/pretrain/*")
    (shard,) = checkpoint.glob("*.distcp")
    content = shard.read_bytes()
    shard.write_bytes(content[:1000])
    with pytest.raises(UserError, match="is damaged"):
        run(planted_data, tmp_path, *settings)

    shard.write_bytes(content)
    (checkpoint.parent / ".step-000000004.partial").mkdir()  # as a kill in the middle of a save leaves it
    assert run(planted_data, tmp_path, *settings)["resumed_from_step"] == 3
    torch.testing.assert_close(outcome(tmp_path), outcome(unbroken), rtol=0, atol=0)


def test_a_finished_run_is_only_read(planted_data, unbroken, tmp_path):
    before = {file: file.stat().st_mtime_ns for file in unbroken.rglob("[!.]*")}
    assert run(planted_data, unbroken) == json.loads((unbroken / "metrics.json").read_text())
    with pytest.raises(UserError, match=r"finished run with .*seed=0, not 1"):
        run(planted_data, unbroken, "seed=1")
    with pytest.raises(UserError, match="other records"):
        RunFolder(unbroken).begin(load_config(None, small(planted_data, unbroken)), "another digest", None)
    assert {file: file.stat().st_mtime_ns for file in unbroken.rglob("[!.]*")} == before


def test_a_folder_in_use_or_with_other_files_is_refused(planted_data, tmp_path):
    with RunFolder(tmp_path / "busy").claimed(), pytest.raises(UserError, match="Another run"):
        run(planted_data, tmp_path / "busy")
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="already holds a config"):
        run(planted_data, tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_finished_run_without_its_model_is_not_called_a_success(planted_data, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    (tmp_path / "run" / "model" / "weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        run(planted_data, tmp_path / "run")
