"""A run's patient embeddings and checkpoints, for use outside catchfm."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.explain.embeddings import Embedder, write_embeddings
from catchfm.explain.hugging_face import GptNeoX
from catchfm.explain.people import ExplainedRun
from catchfm.run_folder import RunFolder
from catchfm.training.saved import SavedModel


def export_embeddings(run: ExplainedRun, file: Path, *, as_of: str | None, split: str) -> str:
    """Write them, and say what was written. A model that was only pretrained gives its EOS states."""
    run.results_folder(file.parent)
    if file.suffix != ".parquet" or (file.exists() and "embedding" not in _columns(file)):
        raise UserError(f"--embeddings must be a new .parquet file, or one of earlier embeddings, and not {file}.")
    decoder = GptNeoX(run.saved) if GptNeoX.fits(run.saved) else None
    embed = decoder.embedder(run.trainer) if decoder and decoder.predicts_codes else Embedder(run.model)
    people = run.eligible(as_of) if as_of else run.of_split(split)
    if not len(people):
        raise UserError(f"The run has nobody in {split}. Choose another --split.")
    write_embeddings(embed, people, file)
    return f"{file}: {len(people):,} embeddings"


def export_checkpoints(run: ExplainedRun, out: Path) -> str:
    """Write out/pretrained and out/fine_tuned, where the run has such weights, and say what they are."""
    if not GptNeoX.fits(run.saved):
        raise UserError(f"Only a GPT-NeoX decoder has a Hugging Face form, and this run is {run.saved.card['plugin']}.")
    if (out / "model.json").exists() or any(out.glob("*/model.json")):
        raise UserError(f"{out} holds a catchfm model. Give --hugging-face a folder of its own.")
    earlier, lines = RunFolder(run.path).pretrained, []
    for decoder in map(GptNeoX, [SavedModel(earlier), run.saved] if earlier.is_dir() else [run.saved]):
        folder = out / ("pretrained" if decoder.predicts_codes else "fine_tuned")
        decoder.write(folder)
        head = "an adaptive output layer" if decoder.predicts_codes else "the risk head"
        note = f" (hidden states only: Hugging Face has no form for {head})" * (decoder.architecture == "GPTNeoXModel")
        lines.append(f"{folder}: {decoder.architecture}{note}")
    return "\n".join(lines)


def _columns(file: Path) -> list[str]:
    try:
        return pq.ParquetFile(file).schema_arrow.names
    except (pa.ArrowException, OSError):
        return []
