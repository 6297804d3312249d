"""CATCH-FM's language-model baselines: any Hugging Face causal model, fine-tuned on the codes' descriptions.

Input: the `text` view. The paper concatenates descriptions alone. Here the text also has age, sex and the gaps between
visits, and the head reads the mean state as well as the last. No code from a model's repository is ever run.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from catchfm.base.ranks import FIRST_RANK
from catchfm.data.views.text import TextView, phrases
from catchfm.data.views.tokens import EOS, Tokens
from catchfm.errors import UserError, require_at_least
from catchfm.training.gradient import Decoder, count_weights
from catchfm.training.layers import LogOdds
from catchfm.training.steps import Phase

_PHRASES = "phrases.safetensors"
_CHUNK_TOKENS = 512


class TextLLMNetwork(nn.Module):
    """Gives the summed next-token loss if `pretraining`, and otherwise one log-odds for each sample."""

    def __init__(self, language_model: Any, pretraining: bool) -> None:
        super().__init__()
        self.decoder = language_model.base_model
        output = language_model.get_output_embeddings()
        if pretraining:
            self.output = output
        else:
            self.score = LogOdds(output.in_features, 2)
            nn.init.zeros_(self.score.weight)

    def forward(self, tokens: Tokens, targets: Tensor | None = None) -> Tensor:
        # Padding is on the right, where no causal model's real tokens can see it, so no mask is needed.
        real = torch.arange(int(tokens.lengths.max()), device=tokens.ids.device) < tokens.lengths[:, None]
        ids = tokens.ids.new_zeros(real.shape).masked_scatter(real, tokens.ids)  # (samples, longest)
        states = self.decoder(input_ids=ids, use_cache=False).last_hidden_state[real]  # (tokens, width)
        if targets is not None:
            chunks = zip(states.split(_CHUNK_TOKENS), targets.split(_CHUNK_TOKENS), strict=True)
            return torch.stack([checkpoint(self._loss, *chunk, use_reentrant=False) for chunk in chunks]).sum()
        for_last, for_mean = self.score(states).T
        last = tokens.lengths.cumsum(0) - 1
        return for_last[last] + torch.segment_reduce(for_mean, "mean", lengths=tokens.lengths)

    def _loss(self, states: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.output(states).float(), targets, reduction="sum")


class TextLLM(Decoder):
    @dataclass
    class Config:
        path: str = "EleutherAI/pythia-160m"  # a name on the Hugging Face hub, or a folder
        pretrained: bool = True  # false takes only its architecture and tokenizer
        context: int = 2048
        demographics_only: bool = False

        def __post_init__(self) -> None:
            require_at_least(self, 16, "context")

    architecture = ("path",)
    defaults: ClassVar = {
        "pretrain": {"epochs": 0, "batch_size": 32, "micro_batch_size": 1, "learning_rate": 1e-4, "compile": False},
        "train": {
            "epochs": 10,
            "batch_size": 32,
            "micro_batch_size": 2,
            "learning_rate": 2e-5,
            "negatives_per_case": 4,
            "compile": False,
        },
    }
    scoring_batch_size = 4
    code_input = None  # what the network does with IDs depends on the model in `path`

    def view(self) -> TextView:
        return TextView(
            self._phrases["ids"], self._phrases["sizes"], self.config.context, self.config.demographics_only
        )

    record_view = view

    def build(self) -> nn.Module:
        return TextLLMNetwork(self._language_model(), pretraining=False)

    def build_pretraining(self) -> nn.Module:
        return TextLLMNetwork(self._language_model(), pretraining=True)

    def network_for(self, phase: Phase) -> nn.Module:
        """Published weights are read only where they are the ones that training starts from."""
        only_sizing = torch.get_default_device().type == "meta"
        published = self.config.pretrained and not phase.start_from and not only_sizing
        return TextLLMNetwork(self._language_model(published=published), phase.pretraining)

    def head(self, network: Any) -> nn.Linear:
        return network.score

    def blocks(self, network: nn.Module) -> Iterable[nn.Module]:
        lists = (module for module in network.modules() if isinstance(module, nn.ModuleList))
        return max(lists, key=count_weights, default=())

    def save(self, folder: Path) -> None:
        super().save(folder)
        if FIRST_RANK:
            self._architecture.to_json_file(folder / "config.json", use_diff=False)
            save_file(self._phrases, folder / _PHRASES)

    def load(self, folder: Path) -> None:
        self._architecture = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self._phrases = load_file(folder / _PHRASES)
        super().load(folder)

    def flops_per_token(self) -> float:
        return self._flops(1, self.config.context)

    def flops(self, inputs: Tokens, targets: Tensor) -> float:
        return self._flops(len(targets), int((inputs.lengths * (inputs.lengths + 1)).sum()) // 2)

    def activation_bytes(self, tokens: int, phase: Phase, value_bytes: int) -> int:
        shape = self._architecture
        state = tokens * shape.hidden_size * value_bytes
        states_per_layer = 1 if phase.config.activation_checkpointing else 20
        needed = state * (20 + shape.num_hidden_layers * states_per_layer)
        if phase.pretraining:
            needed += _CHUNK_TOKENS * shape.vocab_size * 12  # a chunk's logits, softmax and gradient, in fp32
        return needed

    def _flops(self, tokens: int, pairs: int) -> float:
        shape = self._architecture
        products = self._block_weights + shape.vocab_size * shape.hidden_size
        return 6 * products * tokens + 12 * shape.num_hidden_layers * shape.hidden_size * pairs

    @cached_property
    def _block_weights(self) -> int:
        with torch.device("meta"):
            return sum(map(count_weights, self.blocks(self._language_model())))

    def _language_model(self, *, published: bool = False) -> Any:
        """With random weights, or with the published ones."""
        options = {
            "trust_remote_code": False,
            "dtype": torch.float32,
            # A config.json could otherwise name a kernel on a hub, which is code.
            "attn_implementation": None,
            "experts_implementation": None,
        }
        architecture = deepcopy(self._architecture)
        with self._reading() as path:
            if published:
                return transformers.AutoModelForCausalLM.from_pretrained(path, **options).train()
            return transformers.AutoModelForCausalLM.from_config(architecture, **options)

    @cached_property
    def _architecture(self) -> Any:
        with self._reading() as path:
            shape = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
        limit = getattr(shape, "max_position_embeddings", self.config.context)
        if self.config.context > limit:
            raise UserError(f"{self.config.path} reads {limit:,} tokens at most. Set model.context={limit}.")
        return shape

    @cached_property
    def _phrases(self) -> dict[str, np.ndarray]:
        with self._reading() as path:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                path, config=self._architecture, trust_remote_code=False
            )
        pieces = tokenizer(phrases(self.vocabulary), add_special_tokens=False, split_special_tokens=True)["input_ids"]
        pieces[EOS] = [tokenizer.eos_token_id or 0]
        if not pieces[-1]:
            raise UserError(f"{self.config.path} has no tokenizer. Save one there, beside the model.")
        return {"ids": np.concatenate([piece for piece in pieces if piece]), "sizes": np.array([*map(len, pieces)])}

    @contextmanager
    def _reading(self) -> Iterator[str]:
        # Otherwise the library asks a web service to convert weights that are not safetensors.
        os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
        try:
            yield os.path.expanduser(self.config.path)  # noqa: PTH111 (a hub name is not a path)
        except (OSError, ValueError, ImportError) as error:
            advice = "Set model.path to a causal language model's folder, or to its name on a hub that can be reached."
            raise UserError(
                f"{self.config.path} cannot be loaded: {str(error).strip().splitlines()[0]} {advice}"
            ) from None
