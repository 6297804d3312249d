import socket

import pyarrow.parquet as pq
import pytest
import torch

from catchfm.config import load_config
from catchfm.planning import NHIRD_CODES, sized_model
from catchfm.training.footprint import footprint
from catchfm.training.gradient import Phase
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


def same_results(one, other, tolerance):
    """Adam turns rounding in a gradient that should be zero into whole steps, so weights are not compared."""
    one, other = outcome(one), outcome(other)
    for phase in ("pretrained", "model"):
        for curve in ("loss", "tuning_loss"):
            torch.testing.assert_close(one[phase][curve], other[phase][curve], rtol=0, atol=tolerance)
    torch.testing.assert_close(one["risk"], other["risk"], rtol=0, atol=10 * tolerance)


def test_two_ranks_give_the_losses_and_predictions_of_one(planted_data, unbroken, tmp_path):
    """Three blocks and 45 samples divide unevenly, and some passes meet no code of the last adaptive cluster."""
    settings = "trainer.accelerator=cpu", "trainer.devices=2", "pretrain.activation_checkpointing=true"
    finish(start(small(planted_data, tmp_path, *settings)))
    same_results(tmp_path, unbroken, 1e-4)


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


@pytest.mark.parametrize("name", ["pretrain", "train"])
def test_the_largest_of_the_papers_models_fits_eight_40_gb_gpus_as_the_dry_run_says(name):
    config = load_config("fm_2.4b")
    phase = Phase(getattr(config, name), steps=1, seed=0)
    peak = tracked_peak(sized_model(config, NHIRD_CODES), phase, devices=8)
    best_weights = peak["Sharded Param"] if name == "train" else 0
    planned = footprint(sized_model(config, NHIRD_CODES), phase, devices=8, bf16=True)
    assert peak["Total"] + best_weights < 0.8 * 40e9
    assert planned.bytes_per_device == pytest.approx(peak["Total"] + best_weights, rel=0.05)


def test_two_slurm_tasks_on_two_nodes_act_as_one_run(planted_data, unbroken, tmp_path):
    """srun's environment, with both nodes on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        slurm = {"MASTER_PORT": str(free.getsockname()[1]), "SLURM_JOB_NAME": "interactive", "SLURM_LOCALID": "0"}
    slurm |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NNODES", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"), "2")
    slurm |= {"SLURM_NTASKS_PER_NODE": "1", "SLURM_NODELIST": "127.0.0.1"}
    arguments = small(planted_data, tmp_path, "trainer.accelerator=cpu", "trainer.precision=bf16-mixed")
    for process in [start(arguments, **slurm, SLURM_PROCID=rank, SLURM_NODEID=rank) for rank in "01"]:
        finish(process)
    same_results(tmp_path, unbroken, 0.03)
