"""A decoder whose backbone is `gpt_neox`, as a Hugging Face checkpoint. Writing one does not need transformers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from catchfm import storage
from catchfm.data.samples import Histories
from catchfm.data.views import tokens
from catchfm.data.views.descriptions import described
from catchfm.data.vocabulary import Vocabulary
from catchfm.evaluation.tables import write_csv
from catchfm.training.gradient import WEIGHTS, Decoder
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device

_BACKBONE, _OUTPUT = "gpt_neox.", "embed_out.weight"


class GptNeoX:
    """The backbone of a saved model, pretrained or fine-tuned."""

    def __init__(self, saved: SavedModel) -> None:
        plugin: Any = plugin_class(saved.card["plugin"])(saved.config, saved.vocabulary)
        self._vocabulary, self._view, self._weights = saved.vocabulary, plugin.view(), load_file(saved.path / WEIGHTS)
        self._others = {name: weight for name, weight in self._weights.items() if not name.startswith(_BACKBONE)}
        self._own = {name.removeprefix(_BACKBONE): w for name, w in self._weights.items() if name not in self._others}
        self._backbone = plugin.build_pretraining().gpt_neox.eval()
        self._backbone.load_state_dict(self._own, assign=True)
        plugin.network = self._backbone
        self._plugin = plugin

    @staticmethod
    def fits(saved: SavedModel) -> bool:
        if not issubclass(plugin_class(saved.card["plugin"]), Decoder):
            return False
        with safe_open(saved.path / WEIGHTS, "pt") as weights:
            return f"{_BACKBONE}embed_in.weight" in set(weights.keys())

    @property
    def predicts_codes(self) -> bool:
        """Whether these are pretrained weights, which predict the next code and not a risk."""
        return _OUTPUT in self._others

    @property
    def architecture(self) -> str:
        """An adaptive softmax or a risk head has no form in Hugging Face, so only the backbone is exported then."""
        output = [name for name in self._others if name.startswith("embed_out.")]
        return "GPTNeoXForCausalLM" if output == [_OUTPUT] else "GPTNeoXModel"

    def embedder(self, trainer: dict[str, Any]) -> Callable[[Histories], np.ndarray]:
        """From histories to their EOS states, on the device that the `trainer` settings give."""
        plugin: Any = on_best_device(self._plugin, trainer)

        @torch.no_grad()
        def eos_states(histories: Histories) -> np.ndarray:
            inputs = (plugin.on_device(self._view(batch)) for _, batch in plugin.micro_batches(histories))
            return torch.cat([self._backbone(tokens, only_last=True) for tokens in inputs]).cpu().numpy()

        return eos_states

    def write(self, folder: Path) -> None:
        """config.json, model.safetensors and tokens.csv. Weights that have no place there go to head.safetensors."""
        model, head = self._own, self._others
        if self.architecture == "GPTNeoXForCausalLM":
            head = {name: weight for name, weight in head.items() if name != _OUTPUT}
            model = {name: weight for name, weight in self._weights.items() if name not in head}
        files = {"model": model, "head": head} if head else {"model": model}
        storage.remove(folder / "head.safetensors")
        for name, weights in files.items():
            with storage.atomic(folder / f"{name}.safetensors") as partial:
                save_file(weights, partial, {"format": "pt"})
        write_csv(folder / "tokens.csv", _token_table(self._vocabulary))
        storage.write_json(folder / "config.json", self._config())

    def _config(self) -> dict[str, Any]:
        backbone, block = self._backbone, self._backbone.layers[0]
        size, width = backbone.embed_in.weight.shape
        return {
            "architectures": [self.architecture],
            "model_type": "gpt_neox",
            "vocab_size": size,
            "hidden_size": width,
            "intermediate_size": block.mlp.dense_h_to_4h.out_features,
            "num_hidden_layers": len(backbone.layers),
            "num_attention_heads": block.attention.heads,
            "max_position_embeddings": backbone.context,
            "rotary_pct": backbone.rotary_width / (width // block.attention.heads),
            "layer_norm_eps": backbone.final_layer_norm.eps,
            "tie_word_embeddings": False,
            "bos_token_id": None,
            "eos_token_id": tokens.EOS,
        }


def _token_table(vocabulary: Vocabulary) -> pa.Table:
    def bands(kind: str, edges: np.ndarray, unit: str) -> list[tuple[str, str]]:
        ends = [*(f"to {edge - 1} {unit}" for edge in edges), f"{unit} or more"]
        return [(f"{kind}/{low}", f"{low} {end}") for low, end in zip([0, *edges], ends, strict=True)]

    special = [
        ("EOS", "the end of a history"),
        *((f"SEX/{sex}", sex) for sex in ("unknown", "female", "male")),
        ("AGE/unknown", "unknown"),
        *bands("AGE", tokens.AGE_EDGES_YEARS, "years"),
        *bands("GAP", tokens.GAP_EDGES_DAYS, "days"),
    ]
    assert len(special) == tokens.FIRST_CODE
    names = ["code", "description"]
    table = pa.concat_tables([pa.table(list(zip(*special, strict=True)), names), described(vocabulary)])
    return table.add_column(0, "id", pa.array(np.arange(len(table))))
