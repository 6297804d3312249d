"""The charts of the explanation pages, in the report's style."""

from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from catchfm.data.views.descriptions import described
from catchfm.data.views.grid import NO_CODE, GridView
from catchfm.data.vocabulary import Vocabulary
from catchfm.report.plotting import GUIDE, Chart, chart_of, new_axes, pen_for, styled, svg_of

_RAISES = "#b2182b"
_LOWERS = "#2166ac"
_LANES = 10
_LABEL_LETTERS = 34


@styled
def heat_maps(grid: np.ndarray, view: GridView, vocabulary: Vocabulary) -> str:
    """LUMIC's Figure 2: a map of codes by months for each channel. A row of NaN is hidden."""
    channels, codes, months = grid.shape
    names = described(vocabulary)
    rows = ceil(channels / 2)
    figure = Figure(figsize=(11.5, 0.8 + (0.19 * codes + 0.5) * rows), layout="constrained")
    sizes = np.abs(grid[np.abs(grid) > 0])
    limit = np.quantile(sizes, 0.995) if len(sizes) else 1  # a few cells would otherwise set the scale for all
    colours = colormaps["RdBu_r"].with_extremes(bad="#d5d9df")
    for number, (ids, values) in enumerate(zip(view.channels, grid, strict=True), start=1):
        axes = figure.add_subplot(rows, 2, number)
        shown = np.array(ids) != NO_CODE
        cells = np.where(shown[:, None], values, np.nan)
        image = axes.pcolormesh(np.arange(months, -1, -1), np.arange(codes + 1), cells, cmap=colours)
        image.set_clim(-limit, limit)
        labels = _labels(names.take(np.array(ids)[shown]))
        axes.set_yticks(np.flatnonzero(shown) + 0.5, labels, fontsize=8)
        axes.set(xlim=(months, 0), ylim=(codes, 0), xticks=range(0, months + 1, 6))
        modalities = ", ".join(dict.fromkeys(vocabulary.modalities[np.array(ids)[shown]])) or "no codes"
        axes.set_title(f"Channel {number}: {modalities}", fontsize=10, loc="left")
        axes.grid(visible=False)
    figure.supxlabel("Months before the prediction time", fontsize=10)
    figure.colorbar(image, ax=figure.axes, shrink=0.5, extend="both", label="Mean contribution to the log-odds")
    return svg_of(figure)


@styled
def timeline(days: np.ndarray, values: np.ndarray, named: pa.Table) -> str:
    """Each visit's contribution, above a lane for each code that matters most. `named` has a row for each event."""
    _, first, code = np.unique(named["code"].to_numpy(), return_index=True, return_inverse=True)
    totals = np.bincount(code, values)
    lanes = np.argsort(-np.abs(totals))[:_LANES]
    lanes = lanes[np.argsort(-totals[lanes])]
    figure = Figure(figsize=(11.5, 2.6 + 0.27 * len(lanes)), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 0.27 * len(lanes)])

    visits, visit = np.unique(days, return_inverse=True)
    sums = np.bincount(visit, values)
    above.axhline(0, **GUIDE)
    above.vlines(visits, 0, sums, _colours(sums), linewidth=2.5, zorder=3)
    above.set_ylabel("Each visit's log-odds")
    for lane, chosen in enumerate(lanes):
        own = code == chosen
        areas = 6 + 170 * np.abs(values[own]) / (np.abs(values).max() or 1)
        below.scatter(days[own], np.full(own.sum(), lane), areas, _colours(values[own]), alpha=0.8, lw=0, zorder=3)
    below.set_yticks(range(len(lanes)), _labels(named.take(first[lanes])))
    below.set_ylim(len(lanes) - 0.4, -0.6)
    locator = AutoDateLocator()
    below.xaxis.set_major_locator(locator)
    below.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return svg_of(figure)


@styled
def sparsity_charts(sweep: pa.Table) -> list[Chart]:
    """CATCH-FM's Figure 10, and the share of dead features."""
    panels = {
        "sensitivity": ("Sensitivity", "Scored from rebuilt embeddings. The flat line is the model's own."),
        "unexplained_variance": ("Reconstruction error", "Mean squared error, as a share of the embeddings' variance."),
        "dead_share": ("Dead features", "The share of features that no training sample activates."),
    }
    charts = []
    counts = sweep["k"].to_pylist()
    for column, (title, caption) in panels.items():
        axes = new_axes("Active features, k", title, log_x=True, percent_x=False)
        axes.plot(counts, sweep[column].to_numpy(), marker="o", markersize=5, **pen_for(0))
        if column == "sensitivity":
            axes.axhline(sweep["model_sensitivity"][0].as_py(), **GUIDE)
        axes.set(xticks=counts, ylim=(0, 1.1 * max(axes.get_ylim()[1], 0.01)))
        charts.append(chart_of(axes, title, caption))
    return charts


def _labels(named: pa.Table) -> list[str]:
    texts = (row["description"] or row["code"] for row in named.to_pylist())
    return [text if len(text) <= _LABEL_LETTERS else f"{text[: _LABEL_LETTERS - 1]}…" for text in texts]


def _colours(values: np.ndarray) -> Any:
    return np.where(values > 0, _RAISES, _LOWERS)
