"""The decoder as a Hugging Face GPT-NeoX checkpoint. Writing one does not need transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.torch import save_file
from torch import Tensor

from catchfm.base import storage
from catchfm.data.views import tokens
from catchfm.data.views.descriptions import described
from catchfm.data.vocabulary import Vocabulary
from catchfm.plugins.fm.backbone import LAYER_NORM_EPS, MLP_RATIO, ROTARY_SHARE
from catchfm.report.tables import write_csv

_BACKBONE = "gpt_neox."
_OUTPUT = "embed_out.weight"
_CLUSTERS = "embed_out.clusters"


def is_pretrained(weights: dict[str, Tensor]) -> bool:
    """Whether these weights predict the next code, and not a risk."""
    return _OUTPUT in weights


def backbone_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(_BACKBONE): weight for name, weight in weights.items() if name.startswith(_BACKBONE)}


def write_checkpoint(weights: dict[str, Tensor], config: Any, vocabulary: Vocabulary, out: Path) -> str:
    """Write config.json, model.safetensors and tokens.csv in out/pretrained or out/fine_tuned, and say what they are.

    Weights that have no place in Hugging Face's model go to head.safetensors.
    """
    folder = out / ("pretrained" if is_pretrained(weights) else "fine_tuned")
    head = {name: weight for name, weight in weights.items() if not name.startswith(_BACKBONE)}
    if is_pretrained(weights) and _CLUSTERS not in weights:
        architecture = "GPTNeoXForCausalLM"
        note = ""
        del head[_OUTPUT]
        model = {name: weight for name, weight in weights.items() if name not in head}
    else:
        architecture = "GPTNeoXModel"
        left_out = "an adaptive output layer" if is_pretrained(weights) else "the risk head"
        note = f" (hidden states only: Hugging Face has no form for {left_out})"
        model = backbone_weights(weights)

    storage.remove(folder / "head.safetensors")
    _write_weights(model, folder / "model.safetensors")
    if head:
        _write_weights(head, folder / "head.safetensors")
    write_csv(folder / "tokens.csv", _token_table(vocabulary))
    storage.write_json(folder / "config.json", _hugging_face_config(architecture, config, vocabulary))
    return f"{folder}: {architecture}{note}"


def _write_weights(weights: dict[str, Tensor], file: Path) -> None:
    with storage.atomic(file) as partial:
        save_file(weights, partial, {"format": "pt"})


def _hugging_face_config(architecture: str, config: Any, vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "architectures": [architecture],
        "model_type": "gpt_neox",
        "vocab_size": tokens.FIRST_CODE + len(vocabulary),
        "hidden_size": config.width,
        "intermediate_size": MLP_RATIO * config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.context,
        "rotary_pct": ROTARY_SHARE,
        "layer_norm_eps": LAYER_NORM_EPS,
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
    names = ["code", "description"]
    table = pa.concat_tables([pa.table(list(zip(*special, strict=True)), names), described(vocabulary)])
    return table.add_column(0, "id", pa.array(np.arange(len(table))))
