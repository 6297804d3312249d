import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.errors import UserError
from catchfm.pipeline import run
from catchfm.runs.fit import new_model
from catchfm.testing.trial import Trial
from catchfm.training.gradient import WEIGHTS
from catchfm.training.steps import Phase
from tests.plugins.histories import histories_of, random_samples, vocabulary_of
from tests.plugins.language_models import write_language_model

VOCABULARY = vocabulary_of(["ICD9CM/786.2", "ICD9CM/401.9", "NHIORDER/32001C"])
HISTORIES = histories_of(*random_samples([1, 0, 30], codes=4))
BRIEF = [
    *("model.context=32", "pretrain.max_steps=2", "pretrain.batch_size=4", "pretrain.eval_batches=1"),
    *("train.max_steps=2", "train.batch_size=4", "train.eval_batches=1", "train.learning_rate=0.001"),
]


def model_of(path, *overrides, phase="pretrain"):
    config = load_config("text_llm", [f"model.path={path}", "model.context=128", *overrides])
    model = new_model(config, VOCABULARY)
    model.network = model.network_for(Phase(getattr(config, phase), steps=1, seed=0)).eval()
    return model


def assert_loss_is_hugging_faces(path):
    from transformers import AutoModelForCausalLM

    model, theirs = model_of(path), AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    tokens = model.view()(HISTORIES)
    texts = [torch.tensor(ids)[None] for ids in np.split(tokens.ids, tokens.lengths.cumsum()[:-1])]
    inputs = tokens.pieces(tokens.lengths.cumsum() - tokens.lengths, tokens.lengths - 1)
    loss = model.network(default_convert(inputs), torch.cat([text[0, 1:] for text in texts]))
    expected = sum(theirs(text, labels=text).loss * (text.numel() - 1) for text in texts)
    torch.testing.assert_close(loss, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("model_type", ["gpt_neox", "qwen2", "biogpt"])
def test_the_loss_is_hugging_faces_and_the_saved_model_needs_no_source(model_type, planted, tmp_path):
    source = write_language_model(tmp_path / "source", model_type)
    assert_loss_is_hugging_faces(source)
    trial = Trial.run("text_llm", [*planted, *BRIEF, f"model.path={source}"], tmp_path)
    shutil.rmtree(source)
    histories = trial.held_out.cut(np.arange(8))
    scores = trial.saved.load().score(histories)
    assert scores.std() > 0
    np.testing.assert_allclose(scores, trial.model.score(histories), atol=1e-6)


def test_weights_come_from_the_source_unless_told_otherwise(language_model):
    published = load_file(language_model / "model.safetensors")["gpt_neox.embed_in.weight"]
    for pretrained in (True, False):
        torch.manual_seed(1)
        network = model_of(language_model, f"model.pretrained={pretrained}", phase="train").network
        assert torch.equal(network.decoder.embed_in.weight, published) == pretrained


def test_fine_tuning_starts_from_what_pretraining_left(language_model, planted, tmp_path):
    Trial.run("text_llm", [*planted, *BRIEF, f"model.path={language_model}", "train.learning_rate=0"], tmp_path)
    pretrained, tuned = (load_file(tmp_path / phase / WEIGHTS) for phase in ("pretrained", "model"))
    name = "decoder.embed_in.weight"
    assert torch.equal(pretrained[name], tuned[name])
    assert not torch.equal(tuned[name], load_file(language_model / "model.safetensors")["gpt_neox.embed_in.weight"])


def test_two_devices_train_the_same_weights_as_one(planted, tmp_path):
    source = write_language_model(tmp_path / "source", "qwen2")  # whose output layer is its embedding
    overrides = [*planted, *BRIEF, f"model.path={source}", "trainer.accelerator=cpu", "evaluation.resamples=10"]
    overrides += ["pretrain.activation_checkpointing=true", "pretrain.learning_rate=0.01"]
    command = [sys.executable, "-m", "catchfm", "run", "--config", "text_llm", *overrides]
    subprocess.run([*command, "trainer.devices=2", f"out={tmp_path / 'two'}"], check=True, timeout=300)
    run(load_config("text_llm", [*overrides, f"out={tmp_path / 'one'}"]))
    one, two = (load_file(tmp_path / name / "model" / WEIGHTS) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-3)


def test_code_in_a_models_folder_is_never_run(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="cannot be loaded"):
        model_of(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_model_or_tokenizer_and_too_long_a_context_are_refused(language_model, tmp_path):
    with pytest.raises(UserError, match=r"model\.path"):
        model_of(tmp_path / "missing")
    with pytest.raises(UserError, match=r"model\.context=128"):
        model_of(language_model, "model.context=129")
    shutil.copytree(language_model, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(UserError, match="tokenizer"):
        model_of(tmp_path / "bare").view()


def test_a_real_pythia(planted, tmp_path):
    name = "EleutherAI/pythia-14m"
    try:
        assert_loss_is_hugging_faces(name)
    except UserError:
        pytest.skip(f"{name} cannot be downloaded")
    quick = ["model.context=32", "train.max_steps=16", "train.batch_size=16", "train.micro_batch_size=16"]
    quick += ["train.learning_rate=3e-4", "train.eval_batches=1"]
    trial = Trial.run("pythia", [*planted, *quick, f"model.path={name}"], tmp_path)
    scores = trial.saved.load().score(trial.held_out.cut(np.arange(len(trial.held_out))))
    assert roc_auc_score(trial.held_out.labels, scores) > 0.9


@pytest.mark.parametrize("first", ["catchfm.plugins", "transformers"])
def test_the_hub_sends_no_telemetry_whichever_is_imported_first(first):
    program = (
        f"import {first}; from catchfm.config import load_config; load_config('text_llm'); "
        "from huggingface_hub import constants; print(constants.HF_HUB_DISABLE_TELEMETRY)"
    )
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and "TRACK" not in name}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == "True"
