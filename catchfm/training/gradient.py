"""The bases of models that learn by gradients. Their hooks say how a network is built, sharded and explained."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.checkpoint import checkpoint
from torch.utils.data import default_convert

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import BlockStream, RecordView
from catchfm.training import sharding
from catchfm.training.config import MAX_EPOCHS, PhaseConfig, PretrainConfig, TrainConfig
from catchfm.training.execution import Execution
from catchfm.training.footprint import Footprint, max_sequences
from catchfm.training.hardware import Devices
from catchfm.training.layers import LogOdds
from catchfm.training.steps import Phase, TrainingSteps

WEIGHTS = "weights.safetensors"


class GradientPlugin(TrainingSteps):
    """Supply `view` and `build`."""

    # How codes reach the network, which decides how its scores are attributed:
    #   "embeddings": IDs stay 64-bit, and are only shifted, rearranged and looked up
    #   "counts": the view gives one array of counts
    #   "other": neither, so that only its scores can be used
    # With None, attribution tries the first two on a made-up batch.
    code_input: ClassVar[Literal["embeddings", "counts", "other"] | None] = None

    def build(self) -> nn.Module:
        """A network from the view's output to one log-odds for each sample. It may be built on the meta device."""
        raise NotImplementedError

    def blocks(self, network: nn.Module) -> Iterable[nn.Module]:
        """The repeated parts, which are each sharded, checkpointed and compiled on their own."""
        return ()

    def tables(self, network: nn.Module) -> Iterable[nn.Module]:
        """Other large parts to shard on their own, such as embeddings."""
        return ()

    def value_tables(self, network: Any) -> Iterable[Tensor]:
        """The tables whose rows are multiplied by an event's value. Attribution fades them to 0, not to a mean row."""
        return ()

    def initialise(self, name: str, module: nn.Module) -> None:
        """Fill the module's own weights, if it was built on the meta device."""
        module.reset_parameters()  # type: ignore[operator]

    def head(self, network: Any) -> nn.Linear | None:
        """The prediction layer, whose input is a patient's embedding.

        By default it is the LogOdds layer, or else a linear one. Of several, it is the last with the fewest outputs.
        """
        linear = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
        candidates = [layer for layer in linear if isinstance(layer, LogOdds)] or linear
        return min(reversed(candidates), key=lambda layer: layer.out_features, default=None)

    def lr_multiplier(self, name: str, phase: Phase) -> float:
        """The named weight's share of the learning rate. 0 freezes it."""
        return 1.0

    def on_device(self, inputs: Any) -> Any:
        """A view's output as tensors beside the network."""
        return move_data_to_device(default_convert(inputs), self.device)

    def log_odds(self, inputs: Any) -> np.ndarray:
        with torch.inference_mode():
            return self.network(self.on_device(inputs)).cpu().double().numpy()

    def steps(self, config: PhaseConfig, items_per_epoch: float) -> int:
        """How many steps a phase takes, unless it stops early."""
        if config.max_steps is not None:
            return config.max_steps
        return ceil(config.epochs * items_per_epoch / config.batch_size)

    def network_for(self, phase: Phase) -> nn.Module:
        """That phase's network, with its frozen weights marked."""
        return self._with_frozen(self.build(), phase)

    def _with_frozen(self, network: nn.Module, phase: Phase) -> nn.Module:
        for name, weight in network.named_parameters():
            if self.lr_multiplier(name, phase) <= 0:
                weight.requires_grad = False
        return network

    def plan_execution(self, phase: Phase) -> Execution:
        return Execution.plain(phase.config, phase.devices)

    def compile_parts(self, compiler: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """Pass what gains from compiling through `compiler`."""
        for block in self.blocks(self.network):
            block.forward = compiler(block.forward)

    def describe_execution(self) -> dict[str, Any]:
        """For the log and metrics.json."""
        devices = self.phase.devices
        limit = self.execution.limit
        limit_key = "micro_batch_tokens" if limit.count_tokens else "micro_batch_size"
        choices = {
            "accelerator": devices.accelerator,
            "devices": devices.count,
            "precision": "bf16" if devices.bf16 else "fp32",
            limit_key: limit.size,
            "compile": self.execution.compiled,
        }
        if devices.count > 1:
            choices["shards"] = devices.shards
            choices["defer_gradient_sync"] = self.execution.defers_sync
        choices["workers"] = self.execution.workers
        return choices

    def configure_model(self) -> None:
        if hasattr(self, "network"):  # it was loaded or trained, and is now to score
            return
        strategy = self.trainer.strategy
        # Ranks must agree on their micro-batches, even if their devices differ.
        memory = torch.tensor(self.phase.devices.memory_bytes, device=strategy.root_device)
        devices = replace(self.phase.devices, memory_bytes=int(strategy.all_gather(memory).min()))
        mesh = strategy.fsdp_mesh if isinstance(strategy, sharding.ShardingStrategy) else None
        self.set_up(replace(self.phase, devices=devices), mesh)

    def set_up(self, phase: Phase, mesh: DeviceMesh | None = None) -> None:
        """Build, fill and shard the phase's network."""
        self.begin_phase(phase)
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
        sharding.initialise_and_apply_fsdp(
            self.network,
            blocks=blocks,
            tables=list(self.tables(self.network)),
            initialise=self.initialise,
            weights=phase.start_from / WEIGHTS if phase.start_from else None,
            mesh=mesh,
            bf16=phase.devices.bf16,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        config = self.phase.config
        weights_by_group: dict[tuple[float, float | None], list[Tensor]] = {}
        for name, weight in self.network.named_parameters():
            if weight.requires_grad:
                decay = config.weight_decay if weight.ndim > 1 else None  # biases and norms have none
                weights_by_group.setdefault((self.lr_multiplier(name, self.phase), decay), []).append(weight)
        groups = [
            {"params": weights, "scale": multiplier, "weight_decay": decay or 0.0}
            for (multiplier, decay), weights in weights_by_group.items()
        ]
        return torch.optim.AdamW(groups, betas=(config.betas[0], config.betas[1]), fused=True)

    def save(self, folder: Path) -> None:
        """Every rank must call this, and the first one writes."""
        if weights := sharding.gather_weights(self.network):
            save_file(weights, folder / WEIGHTS)

    def load(self, folder: Path) -> None:
        self.network = self.build()
        self.network.load_state_dict(load_file(folder / WEIGHTS), assign=True)


class Pretrainable(GradientPlugin):
    """A model that also pretrains on whole records. Its two networks share weights by name."""

    # The config keys that a model must share with one whose weights it starts from.
    architecture: ClassVar[tuple[str, ...]] = ()

    def build_pretraining(self) -> nn.Module:
        """A network from a batch's inputs and targets to the summed loss."""
        raise NotImplementedError

    def network_for(self, phase: Phase) -> nn.Module:
        return self._with_frozen(self.build_pretraining() if phase.pretraining else self.build(), phase)

    def load_pretrained_embedder(self, folder: Path) -> Callable[[Histories], np.ndarray] | None:
        """If `folder` was only pretrained, load its backbone and return a function to (samples, width) embeddings."""
        return None

    def load_with_zero_head(self, folder: Path) -> None:
        """Load the fine-tuning network. Weights that `folder` lacks, as pretrained ones lack a head, are zeros."""
        saved = load_file(folder / WEIGHTS)
        self.network = self.build()
        state = {name: saved.get(name, torch.zeros(value.shape)) for name, value in self.network.state_dict().items()}
        self.network.load_state_dict(state, assign=True)


class Decoder(Pretrainable):
    """A model that pretrains on the next token."""

    # The config keys that pretraining never reads, so that runs which differ only in them can share it.
    fine_tuning_only: ClassVar[tuple[str, ...]] = ()
    # Whether samples lie end to end with no padding, so that micro-batches can be filled by tokens.
    packs_samples: ClassVar[bool] = False

    def record_view(self) -> RecordView:
        raise NotImplementedError

    def pretraining_blocks(self, records: Samples) -> tuple[float, float]:
        """The blocks in an epoch, and the tokens in a block on average."""
        view = self.record_view()
        return BlockStream(records, view, seed=0).items_per_epoch, view.context

    def flops(self, inputs: Any, targets: Any) -> float:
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

    def export_hugging_face(self, folder: Path, out: Path) -> str | None:
        """Write the model in `folder` under `out`, and say what was written. None if it has no Hugging Face form."""
        return None

    def count_tokens(self, histories: Histories) -> np.ndarray:
        view = self.record_view()
        return np.minimum(view.whole(histories).lengths, view.context)

    def budgeted_steps(self, config: PhaseConfig) -> int | None:
        """The steps that a FLOP budget pays for, if one sets the length of the phase."""
        if isinstance(config, PretrainConfig) and config.flops and config.max_steps is None:
            return int(config.flops / (self.flops_per_token() * self.record_view().context * config.batch_size))
        return None

    def steps(self, config: PhaseConfig, items_per_epoch: float) -> int:
        budgeted = self.budgeted_steps(config)
        if budgeted is None:
            return super().steps(config, items_per_epoch)
        return max(1, min(budgeted, int(MAX_EPOCHS * items_per_epoch / config.batch_size)))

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
        context = self.record_view().context
        # The weights, and their casts or their gradients.
        weight_bytes = count_weights(self.network) * (8 if gradients else 6)

        def needed_bytes(sequences: int) -> int:
            if gradients:
                phase = Phase(TrainConfig(), steps=1, seed=0, devices=devices)
                return weight_bytes + self.activation_bytes(sequences * context, phase, devices.value_bytes)
            return weight_bytes + self.scoring_bytes(sequences * context, devices.value_bytes)

        sequences = max(max_sequences(needed_bytes, context, devices), 1)
        return MicroBatchLimit(sequences * context, self.count_tokens)


def count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
