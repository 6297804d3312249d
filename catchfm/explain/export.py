"""A run's patient embeddings and checkpoints, for use outside catchfm."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.data.samples import Histories
from catchfm.errors import UserError
from catchfm.explain.embeddings import Embedder, write_embeddings
from catchfm.explain.people import ExplainedRun
from catchfm.runs.folder import RunFolder
from catchfm.training.gradient import Decoder, Pretrainable
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device


def export_embeddings(run: ExplainedRun, file: Path, *, as_of: str | None, split: str) -> str:
    """Write them, and say what was written. A model that was only pretrained gives its EOS states."""
    run.results_folder(file.parent)
    if file.suffix != ".parquet" or (file.exists() and "embedding" not in _columns(file)):
        raise UserError(f"--embeddings must be a new .parquet file, or one of earlier embeddings, and not {file}.")
    embed = _embedder(run)
    people = run.eligible(as_of) if as_of else run.of_split(split)
    if not len(people):
        raise UserError(f"The run has nobody in {split}. Choose another --split.")
    write_embeddings(embed, people, file)
    return f"{file}: {len(people):,} embeddings"


def export_checkpoints(run: ExplainedRun, out: Path) -> str:
    """Write out/pretrained and out/fine_tuned, where the run has such weights, and say what they are."""
    run.saved.verify()
    if (out / "model.json").exists() or any(out.glob("*/model.json")):
        raise UserError(f"{out} holds a catchfm model. Give --hugging-face a folder of its own.")
    models = [run.saved]
    pretrained = RunFolder(run.path).pretrained
    if pretrained.is_dir():
        models.insert(0, SavedModel(pretrained))
    lines = []
    for saved in models:
        model = saved.new_model()
        line = model.export_hugging_face(saved.path, out) if isinstance(model, Decoder) else None
        if line is None:
            raise UserError(f"Only a GPT-NeoX decoder has a Hugging Face form, and this run is {saved.card['plugin']}.")
        lines.append(line)
    return "\n".join(lines)


def _embedder(run: ExplainedRun) -> Callable[[Histories], np.ndarray]:
    saved = run.saved.network
    model = saved.new_model()
    if isinstance(model, Pretrainable) and (embed := model.load_pretrained_embedder(saved.path)):
        on_best_device(model, run.trainer)
        return embed
    return Embedder(run.model)


def _columns(file: Path) -> list[str]:
    try:
        return pq.ParquetFile(file).schema_arrow.names
    except (pa.ArrowException, OSError):
        return []
