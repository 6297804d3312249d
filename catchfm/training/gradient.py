"""The bases of models that learn by gradients. They own the loss, optimiser, schedule, saving and loading."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, isfinite
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import default_convert

from catchfm.data.module import Step
from catchfm.data.samples import Samples
from catchfm.data.streams import BlockStream, RecordView, Stream
from catchfm.errors import UserError
from catchfm.training import sharding
from catchfm.training.config import PhaseConfig, PretrainConfig
from catchfm.training.plugin import Plugin

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Phase:
    """One spell of training."""

    config: PhaseConfig
    steps: int
    seed: int
    start_from: Path | None = None  # a model folder, whose weights are taken wherever names match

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

    def summed_loss(self, inputs: Any, targets: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self.network(inputs).float(), targets, reduction="sum")

    def log_odds(self, inputs: Any) -> np.ndarray:
        with torch.inference_mode():
            return self.network(default_convert(inputs)).cpu().double().numpy()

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

    def configure_model(self) -> None:
        if self.phase is None or hasattr(self, "network"):
            return
        torch.manual_seed(self.phase.seed)
        self.network = self.network_for(self.phase)
        sharding.lay_out(
            self.network,
            blocks=list(self.blocks(self.network)),
            tables=list(self.tables(self.network)),
            initialise=self.initialise,
            weights=self.phase.start_from and self.phase.start_from / WEIGHTS,
            config=self.phase.config,
            mesh=self.device_mesh["data_parallel"] if self.device_mesh else None,
            device=self.trainer.strategy.root_device,
            bf16=self.trainer.precision == "bf16-mixed",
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
        assert self.phase
        config, optimizer = self.phase.config, self.trainer.optimizers[0]
        # Dropout then depends on the step alone, and a resumed run repeats it.
        torch.manual_seed(hash((self.phase.seed, step.number, self.global_rank)))
        loss = torch.zeros((), device=self.device)
        for part in step.parts:
            share = self.summed_loss(part.inputs, part.targets) * (not part.spare) / step.targets
            self.manual_backward(share * self.trainer.world_size)  # sharding averages the ranks' gradients
            loss += share.detach()
        norm = sharding.clip_gradients(self.network, config.clip_norm)
        mean_loss = float(self.trainer.strategy.reduce(loss, reduce_op="sum"))
        if not isfinite(mean_loss + norm):
            raise self.phase.diverged(step.number + 1)
        rate = config.rate(step.number, self.phase.steps)
        for group in optimizer.param_groups:
            group["lr"] = rate * group["scale"]
        optimizer.step()
        optimizer.zero_grad()
        return {"mean_loss": mean_loss, "learning_rate": rate, "gradient_norm": norm}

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

    def steps(self, config: PhaseConfig, items_per_epoch: float) -> int:
        if isinstance(config, PretrainConfig) and config.flops and config.max_steps is None:
            return max(1, int(config.flops / (self.flops_per_token() * self.record_view().context * config.batch_size)))
        return super().steps(config, items_per_epoch)

    def network_for(self, phase: Phase) -> nn.Module:
        self.phase = phase
        return self.build_pretraining() if phase.pretraining else super().network_for(phase)

    def summed_loss(self, inputs: Any, targets: Tensor) -> Tensor:
        assert self.phase
        return self.network(inputs, targets) if self.phase.pretraining else super().summed_loss(inputs, targets)
