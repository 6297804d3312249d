"""A decoder that goes through both phases in a second."""

import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
from safetensors.torch import load_file

from catchfm import pipeline
from catchfm.config import load_config

MODEL = ["model.name=fm", "model.layers=2", "model.width=16", "model.heads=1", "model.context=64"]
MODEL += ["model.forecast_records=3"]
STEPS = ["pretrain.max_steps=12", "pretrain.batch_size=3", "pretrain.micro_batch_size=1", "pretrain.eval_batches=1"]
STEPS += ["train.max_steps=12", "train.batch_size=45", "train.micro_batch_size=16", "train.eval_every=3"]


def small(data, out, *overrides):
    return [*MODEL, *STEPS, *data, "evaluation.resamples=20", f"out={out}", *overrides]


def run(data, out, *overrides):
    return pipeline.run(load_config(None, small(data, out, *overrides)))


def start(arguments, launcher=(), **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, *launcher, "-m", "catchfm", "run", *arguments]
    return subprocess.Popen(
        command, env=environment | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def outcome(out):
    """All that two runs must share: curves, weights and risks."""
    found = {}
    for phase in ("pretrained", "model"):
        curves = json.loads((out / phase / "model.json").read_text())["training"]["curves"]
        found[phase] = curves | load_file(out / phase / "weights.safetensors")
    return found | {"risk": pq.read_table(out / "predictions.parquet")["predicted_boolean_probability"].to_pylist()}
