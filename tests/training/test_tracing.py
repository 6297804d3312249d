"""Whole steps of the decoder on meta tensors, which take a GPU's path and have no values for the host to wait for."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.utils._python_dispatch import TorchDispatchMode

from catchfm.config import load_config
from catchfm.data.module import StepDataset
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.runs.fit import Fitting, new_model
from catchfm.runs.folder import RunFolder
from catchfm.runs.follow_up import follow_up_of
from catchfm.runs.prepare import prepare
from catchfm.training.gradient import GradientPlugin
from catchfm.training.hardware import Devices
from catchfm.training.steps import Phase
from tests.training.small import run

H100 = Devices("cuda", bf16=True, memory_bytes=85 * 10**9)
SHAPE = ["model.layers=3", "model.width=16", "model.heads=1", "model.context=64"]
RECIPES = {
    "paper": ["model.output_layer=exact", "model.readout=eos", "train.activation_checkpointing=true"],
    "tiny": ["model.forecast_records=2"],
}


class RefuseHostCopies(TorchDispatchMode):
    """Reading a meta tensor fails by itself. Copying from the host's pageable memory is the other way to wait."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten._to_copy.default:
            assert not (arguments[0].is_cpu and options.get("device", arguments[0].device).type == "meta")
        return function(*arguments, **options or {})


def traced(planted_data, recipe, name, *settings):
    """A model with no Trainer, and 12 steps of real batches whose shapes vary as they do in a run."""
    config = load_config(None, ["model.name=fm", *SHAPE, *RECIPES[recipe], *planted_data, *settings])
    data = prepare(config)
    model = new_model(config, Fitting(config, data, RunFolder(Path(config.out))).vocabulary)
    if name == "train":
        stream = SampleStream(data.samples(data.rows("train"), model.vocabulary), model.view(), 0)
    elif model.forecasts(model.config):
        patients = data.patients("train")["subject_id"].combine_chunks()
        follow_up = follow_up_of(data, [data.cohort], patients, "train", model.vocabulary)
        model.fit_pretraining_features(follow_up, None)
        stream = model.forecasting_stream(follow_up, 0)
    else:
        stream = BlockStream(data.records("train", model.vocabulary), model.record_view(), 0)
    model.set_up(Phase(getattr(config, name), steps=12, seed=0, devices=H100))
    model.to("meta")
    # Meta tensors have no autocast, so the blocks are cast as FSDP casts them.
    for part in (model.network.gpt_neox, *model.tables(model.network)):
        part.bfloat16()
    optimizer = model.configure_optimizers()
    model.optimizers, model.manual_backward = lambda: optimizer, torch.Tensor.backward
    model.trainer = SimpleNamespace(world_size=1, global_rank=0)

    size = model.phase.config.batch_size
    steps = StepDataset(stream, 12 * size, size, model.execution.limit)
    return model, [move_data_to_device(steps[number], "meta") for number in range(12)]


@pytest.fixture
def _kernels_for_meta_tensors(monkeypatch):
    """Autocast and fused AdamW refuse the device, and no flash-attn could be tried on it."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    monkeypatch.setattr("catchfm.plugins.fm.kernels.varlen.working_flash_attn", lambda *_: None)


@pytest.mark.usefixtures("_kernels_for_meta_tensors")
@pytest.mark.parametrize("name", ["pretrain", "train"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_never_waits_for_the_device(planted_data, recipe, name):
    model, steps = traced(planted_data, recipe, name, f"{name}.batch_size=5", f"{name}.micro_batch_size=2")
    model.training_step(steps[0])  # constants are copied once
    with RefuseHostCopies():
        outputs = model.training_step(steps[1])
    assert outputs["loss"].is_meta
    assert outputs["gradient_norm"].is_meta
    assert len(model.optimizers().state) == len(list(model.network.parameters()))
    with pytest.raises(RuntimeError, match="meta"):
        outputs["loss"].item()


@pytest.mark.usefixtures("_kernels_for_meta_tensors")
@pytest.mark.parametrize(
    ("recipe", "name", "most_graphs"), [("paper", "pretrain", 4), ("tiny", "pretrain", 6), ("paper", "train", 4)]
)
def test_new_shapes_need_no_new_graphs(planted_data, recipe, name, most_graphs, monkeypatch):
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=count, fullgraph=True))
    settings = f"{name}.batch_size=5", f"{name}.micro_batch_size=2", f"{name}.compile=true"
    model, steps = traced(planted_data, recipe, name, *settings)
    tokens = [batch.inputs for step in steps for batch in step.micro_batches]
    tokens = [each if hasattr(each, "ids") else each[0] for each in tokens]
    assert len({(len(each.ids), len(each.lengths)) for each in tokens}) >= 5
    for step in steps[:3]:
        model.training_step(step)
    after_three = len(graphs)
    for step in steps[3:]:
        model.training_step(step)
    assert 0 < len(graphs) == after_three <= most_graphs


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_on_a_gpu_never_waits_for_it(planted_data, recipe, tmp_path, monkeypatch):
    unwatched = GradientPlugin.training_step

    def training_step(self, step):
        torch.cuda.set_sync_debug_mode("error" if step.number else "default")
        try:
            return unwatched(self, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(GradientPlugin, "training_step", training_step)
    metrics = run(planted_data, tmp_path, "trainer.accelerator=cuda", "trainer.devices=1", *RECIPES[recipe])
    assert metrics["train"]["execution"]["attention"] != "grouped"
