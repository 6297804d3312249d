"""Pretraining compared: CATCH-FM's Figure 5."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.utils.data import default_convert

from catchfm.config import Config
from catchfm.data.ragged import ragged_range
from catchfm.data.views.text import TextView
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.errors import UserError
from catchfm.runs.fit import new_model
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.studies.charts import line_chart
from catchfm.studies.definition import Cell
from catchfm.studies.output import Output, ResultRow, ResultTable, Text
from catchfm.studies.runner import Runner
from catchfm.studies.wording import FACTS, formatted
from catchfm.training.gradient import WEIGHTS, Decoder
from catchfm.training.saved import SavedModel

_PLACES = 10
_PATIENTS = 32
_CURVE_POINTS = 200
_IGNORED = -100  # torch's cross-entropy skips this target


def compare_losses(cells: list[Cell], runner: Runner) -> Output:
    rows = []
    curves = {}
    places = {}
    for cell in cells:
        plan = next(runner.plans(cell))[0]
        if not plan.pretraining:
            raise UserError(f"{cell.name} does not pretrain, so it has no loss to compare.")
        summary = runner.pretrain(plan)
        saved = SavedModel(RunFolder(Path(plan.pretraining.out)).model)
        rows.append(
            ResultRow("", cell.name, [Text(formatted(summary[k], f"pretrain_{k}")) for k in ("tokens", "loss")])
        )
        points = np.array(saved.card["training"]["curves"]["loss"])
        curves[cell.name] = [part.mean(axis=0) for part in np.array_split(points, min(len(points), _CURVE_POINTS))]
        places[cell.name] = _loss_by_place(plan.pretraining, saved)
    columns = ["Model", FACTS["pretrain_tokens"][0], FACTS["pretrain_loss"][0]]
    charts = [line_chart("Pretraining loss", "On the training batches.", curves, "Step", "Loss")]
    if any(places.values()):
        caption = f"After pretraining, on the records of up to {_PATIENTS} tuning patients."
        charts.append(line_chart("Loss within a code's name", caption, places, "Place of the token", "Loss"))
    records = [
        {"model": name, "against": against, "x": float(x), "loss": float(loss)}
        for against, lines in {"step": curves, "place": places}.items()
        for name, line in lines.items()
        for x, loss in line
    ]
    return Output([ResultTable("", columns, rows, "The loss is on tuning patients.")], charts, {"study.csv": records})


def _loss_by_place(config: Config, saved: SavedModel) -> list[tuple[int, float]]:
    """A text model's mean loss on the first, second and later tokens of the codes' names."""
    model = new_model(config, saved.vocabulary)
    assert isinstance(model, Decoder)
    if not isinstance(view := model.record_view(), TextView):
        return []
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = model.build_pretraining()
    network.load_state_dict(load_file(saved.path / WEIGHTS))
    network.to(device).eval()
    records = prepare(config).records("tuning", saved.vocabulary)
    sums = np.zeros(_PLACES)
    counts = np.zeros(_PLACES)
    for row in range(min(len(records), _PATIENTS)):
        history = records.cut(np.array([row]))
        text = view.whole(history)
        phrases = TokenView(view.context, demographics_only=view.demographics_only)
        ids = phrases.whole(history).ids
        sizes = view.sizes[ids]
        length = min(len(text.ids) - 1, view.context)
        places = np.where(np.repeat(ids >= FIRST_CODE, sizes), ragged_range(0 * sizes, sizes), -1)[1 : length + 1]
        inputs = default_convert(text.pieces(np.array([0]), np.array([length])))
        inputs = type(inputs)(*(part.to(device) for part in inputs))
        for place in np.intersect1d(places, range(_PLACES)):
            targets = torch.tensor(np.where(places == place, text.ids[1 : length + 1], _IGNORED), device=device)
            with torch.inference_mode():
                sums[place] += float(network(inputs, targets))
            counts[place] += (places == place).sum()
    return [(int(place) + 1, sums[place] / counts[place]) for place in np.flatnonzero(counts)]
