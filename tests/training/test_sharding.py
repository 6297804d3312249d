import json
import socket

import pyarrow.parquet as pq
import pytest
import torch

from catchfm.config import load_config
from catchfm.runs.plan import NHIRD_CODES, sized_model
from catchfm.training.config import TUNING_METRICS
from catchfm.training.hardware import Devices
from catchfm.training.steps import Phase
from tests.training.small import outcome, run, small, start
from tests.training.tracked_memory import tracked_peak

TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nnodes=1",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output


def same_results(one, other, tolerance, phases=("pretrained", "model")):
    """Adam turns rounding in a gradient that should be zero into whole steps, so weights are not compared."""
    one, other = outcome(one), outcome(other)
    for phase in phases:
        for curve in ("loss", "tuning_loss"):
            torch.testing.assert_close(one[phase][curve], other[phase][curve], rtol=0, atol=tolerance)
    if "model" in phases:
        torch.testing.assert_close(one["risk"], other["risk"], rtol=0, atol=10 * tolerance)


def test_two_ranks_give_the_losses_and_predictions_of_one(planted_data, unbroken, tmp_path):
    """Three blocks and 45 samples divide unevenly, and some passes meet no code of the last adaptive cluster."""
    settings = "trainer.accelerator=cpu", "trainer.devices=2", "pretrain.activation_checkpointing=true"
    finish(start(small(planted_data, tmp_path, *settings)))
    same_results(tmp_path, unbroken, 1e-4)
    two, one = (outcome(out)["model"] for out in (tmp_path, unbroken))
    for name in TUNING_METRICS:  # a row that counted twice, or not at all, would move these by far more
        torch.testing.assert_close(two[f"tuning_{name}"], one[f"tuning_{name}"], rtol=0, atol=1e-6)
    assert json.loads((tmp_path / "metrics.json").read_text())["train"]["execution"]["defer_gradient_sync"]


def test_five_patients_in_each_split_under_torchrun(planted_data, tmp_path):
    labels = pq.read_table(planted_data[2].removeprefix("cohort.labels="))
    few = [0, 1, 2, 3, 4, 8, 9, 11, 13, 16, 7, 12, 17, 22, 27]
    pq.write_table(labels.take(few), tmp_path / "labels.parquet")
    data = [*planted_data, f"cohort.labels={tmp_path / 'labels.parquet'}", "trainer.accelerator=cpu"]
    data += ["train.max_steps=3", "pretrain.max_steps=2", "model.readout=eos", "model.output_layer=exact"]
    process = start(small(data, tmp_path / "two"), TORCHRUN)
    run(data, tmp_path / "one")
    finish(process)
    assert len(outcome(tmp_path / "two")["risk"]) == 5
    same_results(tmp_path / "two", tmp_path / "one", 1e-4)


@pytest.mark.cuda
def test_all_gpus_follow_the_cpu(planted_data, unbroken, tmp_path):
    finish(start(small(planted_data, tmp_path, "trainer.accelerator=cuda")))
    same_results(tmp_path, unbroken, 0.03)


@pytest.mark.parametrize(("name", "defers_sync"), [("pretrain", False), ("pretrain", True), ("train", False)])
def test_the_planned_memory_of_the_papers_largest_model_is_what_torch_tracks(name, defers_sync):
    config, devices = load_config("fm_2.4b"), Devices("cpu", count=8, shards=8, bf16=True)
    phase = Phase(getattr(config, name), steps=1, seed=0, devices=devices)
    peak = tracked_peak(sized_model(config, NHIRD_CODES), phase, 2, defers_sync)
    best_weights = peak["Sharded Param"] if name == "train" else 0
    planned = sized_model(config, NHIRD_CODES).footprint(phase).bytes_per_device(2, devices, defers_sync)
    assert 0.95 < planned / (peak["Total"] + best_weights) < (1.2 if defers_sync else 1.05)


def test_srun_without_tasks_per_node_is_refused_in_a_sentence(planted_data, tmp_path):
    slurm = dict.fromkeys(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"), "2") | {"SLURM_STEP_NUM_NODES": "1"}
    process = start(small(planted_data, tmp_path), SLURM_PROCID="0", **slurm)
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "--nodes=1 --ntasks-per-node=2" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(("tasks_per_node", "strategy"), [(1, "fsdp"), (2, "hsdp")])
def test_slurm_tasks_on_two_nodes_act_as_one_run(planted_data, unbroken, tmp_path, tasks_per_node, strategy):
    """srun's environment, with both nodes on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        slurm = {"MASTER_PORT": free.getsockname()[1], "SLURM_JOB_NAME": "interactive", "SLURM_NODELIST": "127.0.0.1"}
    slurm |= dict.fromkeys(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"), 2 * tasks_per_node)
    slurm |= {"SLURM_NNODES": 2, "SLURM_STEP_NUM_NODES": 2, "SLURM_NTASKS_PER_NODE": tasks_per_node}
    precision, tolerance = ("bf16-mixed", 0.03) if strategy == "fsdp" else ("32-true", 1e-4)
    settings = f"trainer.precision={precision}", f"trainer.strategy={strategy}", "train.micro_batch_size=6"
    arguments = small(planted_data, tmp_path, "trainer.accelerator=cpu", "train.defer_gradient_sync=false", *settings)
    processes = []
    for rank in range(2 * tasks_per_node):
        own = {"SLURM_PROCID": rank, "SLURM_NODEID": rank // tasks_per_node, "SLURM_LOCALID": rank % tasks_per_node}
        processes.append(start(arguments, **{name: str(value) for name, value in (slurm | own).items()}))
    for process in processes:
        finish(process)
    # Rounding in bf16 may give fine-tuning another forecast to start from, where two are nearly as good.
    same_results(tmp_path, unbroken, tolerance, ["pretrained"] if strategy == "fsdp" else ["pretrained", "model"])
    execution = json.loads((tmp_path / "metrics.json").read_text())["train"]["execution"]
    assert (execution["devices"], execution["shards"]) == (2 * tasks_per_node, 2)
