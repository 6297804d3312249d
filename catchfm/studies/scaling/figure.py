"""The three panels of CATCH-FM's Figure 2."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.figure import Figure

from catchfm.base import storage
from catchfm.report.plotting import styled
from catchfm.studies.scaling.laws import PowerLaw, Valley


@styled
def draw(path: Path, budgets: list[Valley], laws: tuple[PowerLaw, ...], title: str) -> None:
    """With no laws, only the losses are drawn, which show where more sizes are needed."""
    rcParams["text.parse_math"] = True  # log axes write their powers with it
    figure = Figure(figsize=(4 + 4 * len(laws), 3.8), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    losses, *panels = figure.subplots(1, 1 + len(laws), squeeze=False)[0]
    losses.set(xscale="log", xlabel="Weights", ylabel="Loss on tuning")
    for valley, colour in zip(budgets, colormaps["viridis"](np.linspace(0.8, 0.05, len(budgets))), strict=True):
        losses.plot(valley.weights, valley.loss, "o", color=colour, label=f"{valley.flops:.3g} FLOPs")
        if valley.bracketed:
            weights = np.geomspace(valley.weights.min(), valley.weights.max())
            best = valley.best()
            losses.plot(weights, np.polyval(valley.parabola, np.log(weights)), color=colour)
            losses.plot(best[0], np.polyval(valley.parabola, np.log(best[0])), "x", color="black")
            for panel, value in zip(panels, best, strict=False):
                panel.plot(valley.flops, value, "o", color=colour, zorder=3)
    flops = np.geomspace(budgets[0].flops / 2, budgets[-1].flops * 4)
    for panel, law, name in zip(panels, laws, ("Best weights", "Best tokens"), strict=False):
        panel.plot(flops, law(flops), "--", color="grey", label=str(law))
        panel.set(xscale="log", yscale="log", xlabel="FLOPs", ylabel=name)
    for axes in (losses, *panels):
        axes.legend(fontsize=8, frameon=False)
        axes.tick_params(which="both", labelsize=8)
    losses.tick_params("x", which="both", labelrotation=45)
    with storage.atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=130)
