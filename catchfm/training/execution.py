"""How a phase is carried out on its devices. These choices change its speed and memory, and its result by rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.samples import Histories
from catchfm.training.config import PhaseConfig
from catchfm.training.footprint import Footprint
from catchfm.training.hardware import Devices

# Compiling takes about half a minute, and saves a fifth of the time. An H100 needs about this much work to gain.
_FLOPS_WORTH_COMPILING = 1e16
# Whole gradients are not worth micro-batches smaller than this.
_MIN_TOKENS_WITH_DEFERRED_SYNC = 8192


@dataclass(frozen=True)
class Execution:
    limit: MicroBatchLimit
    compiled: bool
    defers_sync: bool  # FSDP reduces gradients once a step, and until then holds them whole
    workers: int

    @classmethod
    def plain(cls, config: PhaseConfig, devices: Devices) -> "Execution":
        """For a network whose memory is not known, and is taken to be small."""
        return cls(
            limit=MicroBatchLimit(config.micro_batch_size or config.batch_size),
            compiled=bool(config.compile),
            defers_sync=config.defer_gradient_sync is not False,
            workers=devices.workers if config.workers is None else config.workers,
        )

    @classmethod
    def fitted(
        cls,
        config: PhaseConfig,
        devices: Devices,
        footprint: Footprint,
        phase_tokens: float,
        count_tokens: Callable[[Histories], np.ndarray] | None,
    ) -> "Execution":
        """What the config leaves open is fitted to the devices. `count_tokens` is for samples that are packed."""
        defers_sync = config.defer_gradient_sync
        if defers_sync is None:
            defers_sync = _worth_deferring_sync(config, devices, footprint)

        sequences = config.micro_batch_size or max(footprint.max_sequences(devices, defers_sync), 1)
        limit = MicroBatchLimit(sequences)
        if count_tokens and not config.micro_batch_size:
            limit = MicroBatchLimit(sequences * footprint.context, count_tokens)

        compiled = config.compile
        if compiled is None:
            block_flops = 6 * sum(footprint.blocks) * phase_tokens / devices.count
            compiled = devices.bf16 and not devices.is_cpu and block_flops >= _FLOPS_WORTH_COMPILING
        return cls(limit, compiled, defers_sync, cls.plain(config, devices).workers)


def _worth_deferring_sync(config: PhaseConfig, devices: Devices, footprint: Footprint) -> bool:
    """Whether a step has several micro-batches, and large enough ones fit beside unsharded gradients."""
    sequences_per_device = ceil(config.batch_size / devices.count)
    if (config.micro_batch_size or footprint.max_sequences(devices)) >= sequences_per_device:
        return False  # with one micro-batch a step there is one reduction anyway
    wanted = config.micro_batch_size or ceil(_MIN_TOKENS_WITH_DEFERRED_SYNC / footprint.context)
    return footprint.max_sequences(devices, defers_sync=True) >= min(wanted, sequences_per_device)
