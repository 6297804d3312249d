"""CATCH-FM ("Intercept Cancer", arXiv 2506.00209): a GPT-NeoX decoder over a patient's codes.

Input: the `tokens` view, packed with no padding. It departs from the paper in that a long record keeps its newest
tokens, and age is taken at the prediction time. The paper's text does not list its categories of gap, so the steps are
ours. `readout=eos`, `output_layer=exact` and `forecast_records=0` are the paper's. With `forecast_records`, whole
records are read, and the decoder's states also feed the hazard head.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import sqrt
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import Stream, View, record_lengths
from catchfm.data.views.tokens import FIRST_CODE, Tokens, TokenView
from catchfm.errors import UserError, require_at_least, require_one_of
from catchfm.explain.embeddings import Embedder
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.forecasting import (
    CausalView,
    ForecastingNetwork,
    ForecastRiskNetwork,
    ReadRecords,
    RecordBlocks,
)
from catchfm.plugins.fm.format1 import VisitPool
from catchfm.plugins.fm.heads import NextCodeNetwork, RiskNetwork
from catchfm.plugins.fm.hugging_face import backbone_weights, is_pretrained, write_checkpoint
from catchfm.plugins.fm.kernels.loss import Softmaxes, chunk_tokens
from catchfm.plugins.fm.kernels.varlen import varlen_kernel
from catchfm.training.forecaster import Forecaster
from catchfm.training.gradient import WEIGHTS, Decoder
from catchfm.training.outcomes import FollowUp, Reads
from catchfm.training.saved import SavedModel
from catchfm.training.steps import Phase
from catchfm.training.visit_encoder import EncoderConfig, VisitEncoder, choose_measurements

# With no dropout, a step does not depend on how its records are shared among ranks.
_ENCODER = EncoderConfig(dropout=0, code_dropout=0)


class CatchFM(Decoder, Forecaster):
    @dataclass
    class Config:
        layers: int = 2
        width: int = 96
        heads: int = 3
        context: int = 2048
        positions: str = "visit"
        gap_tokens: bool = True
        demographics_only: bool = False
        output_layer: str = "adaptive"
        forecast_records: int = 0
        readout: str = "pooled"
        pool_days: list[int] = field(default_factory=lambda: [60, 240, 960])
        backbone_rate: float = 0.1
        embedding_rate: float = 0.0

        def __post_init__(self) -> None:
            require_at_least(self, 1, "layers", "width", "heads")
            require_at_least(self, 8, "context")
            require_at_least(self, 0, "forecast_records", "backbone_rate", "embedding_rate")
            require_one_of(
                self, positions=("visit", "token"), output_layer=("exact", "adaptive"), readout=("pooled", "eos")
            )
            if self.width % (8 * self.heads):
                raise UserError(f"width must be a multiple of 8 times heads, here {8 * self.heads}, not {self.width}.")
            if min(self.pool_days, default=0) < 1:
                raise UserError("pool_days must list one or more positive numbers of days.")

    architecture = ("layers", "width", "heads", "positions", "gap_tokens")
    fine_tuning_only = ("readout", "pool_days", "backbone_rate", "embedding_rate")
    packs_samples = True
    code_input = "embeddings"
    next_token_only: ClassVar = {"forecast_records": 0}
    defaults: ClassVar = {
        "pretrain": {
            "batch_size": 2,
            "learning_rate": 4e-3,
            "betas": [0.9, 0.95],
            "decay": 0.4,
            "warmup": 0.03,
            "final_rate": 0.05,
            "eval_batches": 16,
        },
        "train": {
            "batch_size": 64,
            "learning_rate": 1e-3,
            "negatives_per_case": 4,
            "warmup": 0.02,
        },
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        is_wide = self.config.width >= 256
        self.bf16_on_cpu = is_wide
        self.best_on = "all_gpus" if is_wide else "one_gpu"
        self._has_visit_pool = False  # as stored weights of format 1 may

    @classmethod
    def forecasts(cls, config: Any) -> bool:
        return config.forecast_records > 0 and not config.demographics_only

    @property
    def _reads_out_forecast(self) -> bool:
        """Whether a task's network reads the hazard head's state, and not the decoder's alone."""
        return self.forecasts(self.config) and self.config.readout == "pooled" and not self._has_visit_pool

    @property
    def vocabulary_size(self) -> int:
        return FIRST_CODE + len(self.vocabulary)

    @property
    def cluster_size(self) -> int:
        """The tokens that share one softmax in the output layer."""
        if self.config.output_layer == "exact":
            return self.vocabulary_size
        return min(self.vocabulary_size, 4 * self.config.width)

    def view(self) -> View:
        return super().view() if self._reads_out_forecast else self._tokens(TokenView)

    def record_view(self) -> TokenView:
        return self._tokens(CausalView if self.forecasts(self.config) else TokenView)

    def read(self, records: Histories, reads: Reads) -> ReadRecords:
        return self._tokens(CausalView).read(records, reads)

    def _tokens(self, view: Any) -> Any:
        config = self.config
        return view(config.context, config.positions == "visit", config.gap_tokens, config.demographics_only)

    def count_tokens(self, histories: Histories) -> np.ndarray:
        if self._reads_out_forecast:
            return self.record_view().whole(histories).lengths
        return np.minimum(self._tokens(TokenView).whole(histories).lengths, self.config.context)

    def pretraining_blocks(self, records: Samples) -> tuple[float, float]:
        if not self.forecasts(self.config):
            return super().pretraining_blocks(records)
        tokens, per_block = self._record_blocks(records)
        return len(records) / per_block, float(tokens.mean()) * per_block

    def forecasting_stream(self, follow_up: FollowUp, seed: int) -> Stream:
        return RecordBlocks(self.outcome_stream(follow_up, seed), *self._record_blocks(follow_up.records))

    def _record_blocks(self, records: Samples) -> tuple[np.ndarray, int]:
        """Each record's tokens, and the records in a block: as many as fit on average, up to `forecast_records`."""
        tokens = record_lengths(records, self.record_view()) - 1
        return tokens, int(np.clip(self.config.context / tokens.mean(), 1, self.config.forecast_records))

    def fit_inputs(self, samples: Samples, start_from: Path | None) -> None:
        measured = SavedModel(start_from).card["features"].get("measured") if start_from else None
        if measured is None:
            self.features = {"measured": choose_measurements(samples, self.vocabulary, _ENCODER.measurements)}
        else:
            self.features = {"measured": measured, "has_learnt_encoder": True}

    def fit_features(self, train: Samples, start_from: Path | None = None) -> None:
        if start_from:
            self._note_visit_pool(start_from)
        if self._reads_out_forecast:
            super().fit_features(train, start_from)

    def load(self, folder: Path) -> None:
        self._note_visit_pool(folder)
        super().load(folder)

    def load_with_zero_head(self, folder: Path) -> None:
        self._note_visit_pool(folder)
        super().load_with_zero_head(folder)

    def _note_visit_pool(self, folder: Path) -> None:
        with safe_open(folder / WEIGHTS, "pt") as saved:
            self._has_visit_pool = self.forecasts(self.config) and "outlook.mix.weight" in set(saved.keys())

    def build(self) -> nn.Module:
        if self._reads_out_forecast:
            return ForecastRiskNetwork(self._backbone(), self._encoder(), self.task_head(_ENCODER.width))
        with torch.device("meta"):
            if self.config.readout == "eos":
                return RiskNetwork(self._backbone(), [])
            visit_pool = VisitPool(self.config.width) if self._has_visit_pool else None
            return RiskNetwork(self._backbone(), self.config.pool_days, visit_pool)

    def build_pretraining(self) -> nn.Module:
        if not self.forecasts(self.config):
            with torch.device("meta"):
                return NextCodeNetwork(self._backbone(), self.cluster_size)
        encoder = self._encoder()
        hazards = self.hazard_head(_ENCODER.width)
        with torch.device("meta"):
            records = self.features.get("records", 1)
            return ForecastingNetwork(self._backbone(), self.cluster_size, encoder, hazards, records)

    def _encoder(self) -> VisitEncoder:
        return VisitEncoder(_ENCODER, self.vocabulary, self.features.get("measured", []), self.config.width)

    def _backbone(self) -> Backbone:
        config = self.config
        with torch.device("meta"):
            return Backbone(self.vocabulary_size, config.layers, config.width, config.heads, config.context)

    def blocks(self, network: Any) -> Iterable[nn.Module]:
        return network.gpt_neox.layers

    def tables(self, network: Any) -> Iterable[nn.Module]:
        if isinstance(network, NextCodeNetwork):
            return [network.gpt_neox.embed_in, network.embed_out]
        return [network.gpt_neox.embed_in]

    def head(self, network: Any) -> nn.Linear:
        return network.score

    def value_tables(self, network: Any) -> Iterable[Tensor]:
        return network.encoder.value_tables if self._reads_out_forecast else ()

    def export_hugging_face(self, folder: Path, out: Path) -> str:
        return write_checkpoint(load_file(folder / WEIGHTS), self.config, self.vocabulary, out)

    def load_pretrained_embedder(self, folder: Path) -> Callable[[Histories], np.ndarray] | None:
        weights = load_file(folder / WEIGHTS)
        if not is_pretrained(weights):
            return None
        self._note_visit_pool(folder)
        if self._reads_out_forecast:
            self.load_with_zero_head(folder)
            return Embedder(self)
        self.network = self._backbone().eval()
        self.network.load_state_dict(backbone_weights(weights), assign=True)
        return self._eos_states

    @torch.no_grad()
    def _eos_states(self, histories: Histories) -> np.ndarray:
        view = self.view()
        inputs = (self.on_device(view(batch)) for _, batch in self.micro_batches(histories))
        return torch.cat([self.network(tokens, only_last=True) for tokens in inputs]).cpu().numpy()

    def compile_parts(self, compiler: Callable[[Any], Any]) -> None:
        super().compile_parts(compiler)
        if isinstance(self.network, NextCodeNetwork):
            self.network.embed_out.softmaxes = Softmaxes.compiled(compiler)

    def describe_execution(self) -> dict[str, Any]:
        dtype = torch.bfloat16 if self.phase.devices.bf16 else torch.float32
        attention_kernel, _ = varlen_kernel(self.device, dtype, self.config.width // self.config.heads)
        kernels = {"attention": attention_kernel}
        if self.phase.pretraining:
            layer = "adaptive" if self.cluster_size < self.vocabulary_size else "exact"
            kernels["loss"] = f"{layer}-{'fused' if self.execution.compiled else 'eager'}"
        return super().describe_execution() | kernels

    def initialise(self, name: str, module: nn.Module) -> None:
        """Pythia's: small weights, and smaller ones where a block writes to the residual stream."""
        if isinstance(module, nn.LayerNorm):
            module.reset_parameters()
            return
        gain = sqrt(0.4)
        if name.endswith((".dense", ".dense_4h_to_h")):
            gain = min(2 / self.config.layers, gain)
        for weight in module.parameters(recurse=False):
            if weight.ndim == 1 or name == "score":
                nn.init.zeros_(weight)
            else:
                nn.init.normal_(weight, std=gain / sqrt(self.config.width))

    def lr_multiplier(self, name: str, phase: Phase) -> float:
        """Fine-tuning moves pretrained weights gently. Weights that start from nothing learn at the full rate."""
        if phase.pretraining or not phase.start_from or name.startswith("score"):
            return 1.0
        if name.startswith("encoder") and not self.features.get("has_learnt_encoder"):
            return 1.0
        is_embedding = name.startswith(("gpt_neox.embed_in", "encoder.codes", "encoder.groups"))
        return self.config.embedding_rate if is_embedding else self.config.backbone_rate

    def flops_per_token(self) -> float:
        """The paper's count: 6 (12 L d^2 + V d) + 12 L d T, with V the logits that a token needs."""
        return self._flops(tokens=1, pairs=self.config.context, logits=min(self.vocabulary_size, 2 * self.cluster_size))

    def flops(self, inputs: Tokens | ReadRecords, targets: Any) -> float:
        tokens, targets = (inputs, targets) if isinstance(inputs, Tokens) else (inputs.tokens, inputs.next_ids)
        attended_pairs = int((tokens.lengths * (tokens.lengths + 1)).sum()) // 2
        # Every token gets the top softmax's logits. One whose target is in a later cluster also gets that cluster's.
        size = self.cluster_size
        later_clusters = (self.vocabulary_size - 1) // size
        top_logits = len(targets) * (size + later_clusters)
        cluster_starts = targets[targets >= size] // size * size
        cluster_logits = int((self.vocabulary_size - cluster_starts).clamp(max=size).sum())
        return self._flops(len(targets), attended_pairs, top_logits + cluster_logits)

    def _flops(self, tokens: int, pairs: int, logits: int) -> float:
        layers = self.config.layers
        width = self.config.width
        return 72 * layers * width**2 * tokens + 12 * layers * width * pairs + 6 * width * logits

    def activation_bytes(self, tokens: int, phase: Phase, value_bytes: int) -> int:
        layers = self.config.layers
        width = self.config.width
        block = tokens * width * 16 * value_bytes
        if phase.config.activation_checkpointing:
            kept = block + layers * tokens * width * value_bytes  # one block's activations, and each block's input
        else:
            kept = layers * block
        if not phase.pretraining:
            return kept + block // 2
        on_cpu = phase.devices.is_cpu
        size = self.cluster_size
        # A chunk's logits, on a GPU their gradient beside them, and the cast of the matrix.
        chunk = min(tokens, chunk_tokens(size, on_cpu))
        buffers = 1 if on_cpu else 2
        loss = size * (chunk * buffers + width) * value_bytes
        if size < self.vocabulary_size:
            # Each token's logits in its own cluster and their gradients, and the clusters' cast and its gradient.
            loss += tokens * size * (8 + value_bytes) + 2 * self.vocabulary_size * width * value_bytes
        return kept + max(loss, block // 2)

    def scoring_bytes(self, tokens: int, value_bytes: int) -> int:
        return tokens * self.config.width * 24 * value_bytes
