"""The bases of models that learn by gradients. They own the loss, optimiser, schedule, saving and loading."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.checkpoint import checkpoint
from torch.utils.data import default_convert
from torchmetrics import SumMetric

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.module import Step
from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import BlockStream, RecordView, Stream
from catchfm.errors import UserError
from catchfm.metrics.screening import ScreeningMetrics
from catchfm.training import sharding
from catchfm.training.config import MOST_EPOCHS, TUNING_METRICS, PhaseConfig, PretrainConfig, TrainConfig
from catchfm.training.execution import Execution
from catchfm.training.footprint import Footprint, most_sequences
from catchfm.training.hardware import Devices
from catchfm.training.plugin import Plugin

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Phase:
    """One training phase: pretraining or fine-tuning."""

    config: PhaseConfig
    steps: int
    seed: int
    start_from: Path | None = None  # a model folder, whose weights are taken wherever names match
    devices: Devices = Devices()  # noqa: RUF009 (it is frozen)
    tokens_per_item: float = 0.0  # of a decoder, on average
    specificity: float = 0.99  # at which sensitivity is measured on tuning
    control_weight: float = 1.0  # how many tuning controls each one that was drawn stands for

    @property
    def pretraining(self) -> bool:
        return isinstance(self.config, PretrainConfig)

    @property
    def name(self) -> str:
        return "pretrain" if self.pretraining else "train"

    def diverged(self, step: int) -> UserError:
        advice = f"Lower {self.name}.learning_rate and run with a new out."
        return UserError(f"The loss is not finite at step {step}; any earlier checkpoint is intact. {advice}")


class GradientPlugin(Plugin):
    """Supply `view` and `build`."""

    network: nn.Module
    execution: Execution
    phase: Phase | None = None

    def build(self) -> nn.Module:
        """A network from the view's output to one log-odds for each sample. It may be built on the meta device."""
        raise NotImplementedError

    def blocks(self, network: nn.Module) -> Iterable[nn.Module]:
        """The repeated parts, which are each sharded, checkpointed and compiled on their own."""
        return ()

    def tables(self, network: nn.Module) -> Iterable[nn.Module]:
        """Other large parts to shard on their own, such as embeddings."""
        return ()

    def initialise(self, name: str, module: nn.Module) -> None:
        """Fill the module's own weights, if it was built on the meta device."""
        module.reset_parameters()  # type: ignore[operator]

    def rate_scale(self, name: str) -> float:
        """The named weight's share of the learning rate. 0 freezes it."""
        return 1.0

    def loss_and_log_odds(self, inputs: Any, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """The summed loss, and the log-odds if the phase has them."""
        log_odds = self.network(inputs).float()
        return nn.functional.binary_cross_entropy_with_logits(log_odds, targets, reduction="sum"), log_odds

    def on_device(self, inputs: Any) -> Any:
        """A view's output as tensors beside the network."""
        return move_data_to_device(default_convert(inputs), self.device)

    def log_odds(self, inputs: Any) -> np.ndarray:
        with torch.inference_mode():
            return self.network(self.on_device(inputs)).cpu().double().numpy()

    def steps(self, config: PhaseConfig, items_per_epoch: float) -> int:
        """How many steps a phase takes, unless it stops early."""
        return (
            ceil(config.epochs * items_per_epoch / config.batch_size) if config.max_steps is None else config.max_steps
        )

    def network_for(self, phase: Phase) -> nn.Module:
        """That phase's network, with its frozen weights marked."""
        self.phase = phase
        network = self.build()
        for name, weight in network.named_parameters():
            weight.requires_grad &= self.rate_scale(name) > 0
        return network

    def plan_execution(self, phase: Phase) -> Execution:
        return Execution.plain(phase.config, phase.devices)

    def compile_parts(self, compiler: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """Pass what gains from compiling through `compiler`."""
        for block in self.blocks(self.network):
            block.forward = compiler(block.forward)

    def describe_execution(self) -> dict[str, Any]:
        """For the log and metrics.json."""
        assert self.phase
        devices, limit = self.phase.devices, self.execution.limit
        return {
            "accelerator": devices.accelerator,
            "devices": devices.count,
            "precision": "bf16" if devices.bf16 else "fp32",
            "micro_batch_tokens" if limit.count_tokens else "micro_batch_size": limit.size,
            "compile": self.execution.compiled,
            **(
                {"shards": devices.shards, "defer_gradient_sync": self.execution.defers_sync}
                if devices.count > 1
                else {}
            ),
            "workers": self.execution.workers,
        }

    def configure_model(self) -> None:
        if self.phase is None or hasattr(self, "network"):
            return
        strategy = self.trainer.strategy
        # Ranks must agree on their micro-batches, even if their devices differ.
        memory = torch.tensor(self.phase.devices.memory_bytes, device=strategy.root_device)
        devices = replace(self.phase.devices, memory_bytes=int(strategy.all_gather(memory).min()))
        mesh = strategy.fsdp_mesh if isinstance(strategy, sharding.ShardingStrategy) else None
        self.set_up(replace(self.phase, devices=devices), mesh)

    def set_up(self, phase: Phase, mesh: DeviceMesh | None = None) -> None:
        """Build, fill and shard the phase's network."""
        self.execution = self.plan_execution(phase)
        torch.manual_seed(phase.seed)
        self.network = self.network_for(phase)
        blocks = list(self.blocks(self.network))
        if phase.config.activation_checkpointing:
            for block in blocks:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if self.execution.compiled:
            torch.compiler.reset()  # an earlier phase's graphs would count against the limit on recompiling
            # Pretraining's micro-batches nearly all have the same number of tokens, and samples' never do.
            self.compile_parts(partial(torch.compile, dynamic=None if phase.pretraining else True))
        sharding.fill_and_shard(
            self.network,
            blocks=blocks,
            tables=list(self.tables(self.network)),
            initialise=self.initialise,
            weights=phase.start_from and phase.start_from / WEIGHTS,
            mesh=mesh,
            bf16=phase.devices.bf16,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        assert self.phase
        config, groups = self.phase.config, dict[tuple[float, bool], list[Tensor]]()
        for name, weight in self.network.named_parameters():
            if weight.requires_grad:
                groups.setdefault((self.rate_scale(name), weight.ndim > 1), []).append(weight)
        settings = [
            {"params": weights, "scale": scale, "weight_decay": config.weight_decay * decays}
            for (scale, decays), weights in groups.items()
        ]
        return torch.optim.AdamW(settings, betas=(config.betas[0], config.betas[1]), fused=True)

    def training_step(self, step: Step) -> dict[str, Any]:
        """The host never waits for the device here, so it can queue the next step's work meanwhile.

        `loss` is this rank's part of the mean over all the step's targets.
        """
        assert self.phase
        config = self.phase.config
        optimizer: Any = self.optimizers()
        # Dropout then depends on the step alone, and a resumed run repeats it.
        torch.manual_seed(hash((self.phase.seed, step.number, self.global_rank)))
        loss = torch.zeros((), device=self.device)
        for batch in step.micro_batches:
            is_last = batch is step.micro_batches[-1]
            reduces = is_last or not self.execution.defers_sync
            sharding.sync_gradients(self.network, within_replica=reduces, across_replicas=is_last)
            share = self.loss_and_log_odds(batch.inputs, batch.targets)[0] * (not batch.is_dummy) / step.num_targets
            self.manual_backward(share * self.trainer.world_size)  # sharding averages the ranks' gradients
            loss += share.detach()
        norm = sharding.clip_gradients(self.network, config.clip_norm)
        rate = config.rate(step.number, self.phase.steps)
        for group in optimizer.param_groups:
            group["lr"] = rate * group["scale"]
        optimizer.step()
        optimizer.zero_grad()
        return {"loss": loss, "gradient_norm": norm, "learning_rate": rate}

    def on_validation_start(self) -> None:
        assert self.phase
        sharding.share_buffers(self.network)
        self.tuning_loss = SumMetric(nan_strategy="disable").set_dtype(torch.float64).to(self.device)
        self.tuning_targets = 0
        options = {"specificity": self.phase.specificity, "control_weight": self.phase.control_weight}
        self.tuning_metrics = ScreeningMetrics(**options, brief=True, validate_args=False).to(self.device)

    def validation_step(self, step: Step) -> None:
        # Validation is short, and would need graphs of its own.
        with torch.compiler.set_stance("force_eager") if self.execution.compiled else nullcontext():
            for batch in step.micro_batches:
                loss, log_odds = self.loss_and_log_odds(batch.inputs, batch.targets)
                # A dummy adds no loss and no rows, so each row counts once on any number of ranks.
                self.tuning_loss.update(loss * (not batch.is_dummy))
                if log_odds is not None:
                    rows = slice(0 if batch.is_dummy else None)
                    self.tuning_metrics.update(log_odds[rows].double().sigmoid(), batch.targets[rows])
        self.tuning_targets += step.num_targets

    def on_validation_epoch_end(self) -> None:
        assert self.phase
        sharding.reshard(self.network)
        scores = {"loss": self.tuning_loss.compute() / self.tuning_targets}
        if not scores["loss"].isfinite():
            raise self.phase.diverged(self.global_step)
        if not self.phase.pretraining:
            metrics = self.tuning_metrics.compute()
            scores |= {name: metrics[name] for name in TUNING_METRICS}
        named = {f"{self.phase.name}/tuning_{name}": score for name, score in scores.items()}
        self.log_dict(named | {"step": float(self.global_step)}, logger=bool(self.loggers), sync_dist=True)

    def save(self, folder: Path) -> None:
        """Every rank must call this, and the first one writes."""
        if weights := sharding.gather_weights(self.network):
            save_file(weights, folder / WEIGHTS)

    def load(self, folder: Path) -> None:
        self.network = self.build()
        self.network.load_state_dict(load_file(folder / WEIGHTS), assign=True)


class Decoder(GradientPlugin):
    """A model that also pretrains on whole records. Its two networks share weights by name."""

    # The config keys that a model must share with one whose weights it starts from.
    architecture: ClassVar[tuple[str, ...]] = ()
    # The config keys that pretraining never reads, so that runs which differ only in them can share it.
    fine_tuning_only: ClassVar[tuple[str, ...]] = ()
    # Whether samples lie end to end with no padding, so that micro-batches can be filled by tokens.
    packs_samples: ClassVar[bool] = False

    def record_view(self) -> RecordView:
        raise NotImplementedError

    def pretraining_stream(self, records: Samples, seed: int) -> Stream:
        """What pretraining learns from. Its loss on tuning is always that of plain blocks."""
        return BlockStream(records, self.record_view(), seed)

    def build_pretraining(self) -> nn.Module:
        """A network from tokens and their targets to the summed loss."""
        raise NotImplementedError

    def flops(self, inputs: Any, targets: Tensor) -> float:
        """The FLOPs that pretraining does on this input, forward and backward, without recomputation."""
        raise NotImplementedError

    def flops_per_token(self) -> float:
        """The FLOPs that a token counts for in a compute budget."""
        raise NotImplementedError

    def activation_bytes(self, tokens: int, phase: Phase, value_bytes: int) -> int:
        """The memory that one pass over this many tokens needs, apart from weights and their gradients."""
        raise NotImplementedError

    def scoring_bytes(self, tokens: int, value_bytes: int) -> int:
        """The same, for a forward pass that keeps nothing. It is asked of a decoder that packs its samples."""
        raise NotImplementedError

    def count_tokens(self, histories: Histories) -> np.ndarray:
        view = self.record_view()
        return np.minimum(view.whole(histories).lengths, view.context)

    def budgeted_steps(self, config: PhaseConfig) -> int | None:
        """The steps that a FLOP budget pays for, if one sets the length of the phase."""
        if isinstance(config, PretrainConfig) and config.flops and config.max_steps is None:
            return int(config.flops / (self.flops_per_token() * self.record_view().context * config.batch_size))
        return None

    def steps(self, config: PhaseConfig, items_per_epoch: float) -> int:
        if (budgeted := self.budgeted_steps(config)) is None:
            return super().steps(config, items_per_epoch)
        return max(1, min(budgeted, int(MOST_EPOCHS * items_per_epoch / config.batch_size)))

    def footprint(self, phase: Phase) -> Footprint:
        with torch.device("meta"):
            network = self.network_for(phase)
        return Footprint(
            weights=count_weights(network),
            trained=sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
            blocks=[count_weights(block) for block in self.blocks(network)],
            tables=[count_weights(table) for table in self.tables(network)],
            context=self.record_view().context,
            pretraining=phase.pretraining,
            checkpointing=phase.config.activation_checkpointing,
            activation_bytes=lambda tokens, value_bytes: self.activation_bytes(tokens, phase, value_bytes),
        )

    def plan_execution(self, phase: Phase) -> Execution:
        tokens = phase.steps * phase.config.batch_size * phase.tokens_per_item
        count_tokens = self.count_tokens if self.packs_samples and not phase.pretraining else None
        return Execution.fitted(phase.config, phase.devices, self.footprint(phase), tokens, count_tokens)

    def scoring_limit(self, devices: Devices, *, gradients: bool = False) -> MicroBatchLimit:
        if not self.packs_samples:
            return super().scoring_limit(devices, gradients=gradients)
        context, value_bytes = self.record_view().context, 2 if devices.bf16 else 4
        # The weights, and their casts or their gradients.
        weight_bytes = count_weights(self.network) * (8 if gradients else 6)

        def needed_bytes(sequences: int) -> int:
            if gradients:
                phase = Phase(TrainConfig(), steps=1, seed=0, devices=devices)
                return weight_bytes + self.activation_bytes(sequences * context, phase, value_bytes)
            return weight_bytes + self.scoring_bytes(sequences * context, value_bytes)

        return MicroBatchLimit(max(most_sequences(needed_bytes, context, devices), 1) * context, self.count_tokens)

    def network_for(self, phase: Phase) -> nn.Module:
        self.phase = phase
        return self.build_pretraining() if phase.pretraining else super().network_for(phase)

    def loss_and_log_odds(self, inputs: Any, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        assert self.phase
        if self.phase.pretraining:
            return self.network(inputs, targets), None
        return super().loss_and_log_odds(inputs, targets)


def count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
