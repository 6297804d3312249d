"""Which launcher started this process, if any, and whether it is the first rank. Nothing else reads their variables."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    launcher: str  # "torchrun" or "srun"
    processes: int
    nodes: int


def detect_launch() -> Launch | None:
    """None if Lightning is to start any further processes itself.

    Lightning's own detection misses srun in an interactive job, and takes a batch script with no srun for one with it.
    """
    if _under_torchrun():
        return Launch("torchrun", int(os.environ["WORLD_SIZE"]), int(os.environ["GROUP_WORLD_SIZE"]))
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    if tasks > 1:
        return Launch("srun", tasks, int(os.environ["SLURM_STEP_NUM_NODES"]))
    return None


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _is_first_rank() -> bool:
    # Under torchrun, its own numbering holds even inside a SLURM job.
    variables = ["RANK"] if _under_torchrun() else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in variables)


# Launchers start the same command once for each device, and only the first speaks and writes the results.
FIRST_RANK = _is_first_rank()
