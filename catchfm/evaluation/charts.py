"""The report's charts, as SVG text."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from io import StringIO
from typing import Any, Literal

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from catchfm.evaluation.evidence import Risks
from catchfm.evaluation.intervals import wilson
from catchfm.evaluation.wording import percent
from catchfm.metrics.formulas import confusion_at, net_benefit, screening

# Safe for colour-blind readers; the dashes tell them apart in grey print.
_COLOURS = ("#0b5fa5", "#c8610a", "#6b7280", "#0a8560", "#a3478f", "#56a5d9", "#8a7400", "#111827")
_DASHES = ("-", "--", ":", "-.")
_GUIDE: dict[str, Any] = {"color": "#b6bcc6", "linewidth": 0.9, "zorder": 1}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "catchfm",
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "grid.color": "#eceef1",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.fontsize": 9,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.8,
}
_Corner = Literal["upper right", "lower right", "center left", "best"]
_styled = style.context(["default", _STYLE])


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: str


@_styled
def ranking_charts(series: Mapping[str, Risks], labels: np.ndarray) -> list[Chart]:
    """Charts of the order alone. A dot marks each series' own threshold."""
    roc = _axes("False positive rate", "Sensitivity")
    precision = _axes("Sensitivity", "PPV")
    relative = _axes("Share of people flagged", "Relative risk", log_x=True, percent_y=False)
    roc.plot([0, 1], [0, 1], **_GUIDE)
    precision.axhline(labels.mean(), **_GUIDE)
    relative.axhline(1, **_GUIDE)
    for index, (name, risks) in enumerate(series.items()):
        cuts = _cuts(risks, labels)
        curve, chosen = screening(confusion_at(risks.risk, labels, cuts)), int(np.searchsorted(cuts, risks.threshold))
        # The PPV of the first few rows is noise that would set the scale.
        steady = np.where(curve["flagged_share"] >= min(10 / len(labels), 0.1), 1.0, np.nan)
        line = {"label": name, "marker": "o", "markersize": 5, "markevery": [chosen], **_pen(index)}
        roc.plot(1 - curve["specificity"], curve["sensitivity"], **line)
        precision.plot(curve["sensitivity"], curve["ppv"] * steady, **line)
        relative.plot(curve["flagged_share"] * steady, curve["relative_risk"], **line)
    for axes in (precision, relative):
        axes.set_ylim(bottom=0)
    return [
        _chart(roc, "ROC curve", "A dot marks the threshold, and the diagonal is chance.", "lower right"),
        _chart(precision, "Precision and recall", "The flat line is the prevalence, which chance would give."),
        _chart(relative, "Relative risk", "How many times the average risk the people at the top of the list have."),
    ]


@_styled
def risk_charts(series: Mapping[str, Risks], labels: np.ndarray) -> list[Chart]:
    """Charts that take the risks at face value. The first series is the model."""
    model = next(iter(series.values()))
    return [_calibration(model.risk, labels), _decision(series, labels, model), _threshold(model, labels)]


@_styled
def training_charts(curves: Mapping[str, Mapping[str, list]]) -> list[Chart]:
    charts = []
    for phase, title in {"pretrain": "Pretraining", "train": "Training"}.items():
        logged = curves.get(phase) or {}
        lines = {name: logged.get(key) for key, name in {"loss": "Training", "tuning_loss": "Tuning"}.items()}
        if not any(lines.values()):
            continue
        axes = _axes("Step", "Loss", percent_x=False, percent_y=False)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        for index, (name, points) in enumerate(lines.items()):
            if points:
                parts = np.array_split(np.array(points, np.float64), min(len(points), 200))
                steps, losses = np.transpose([part.mean(axis=0) for part in parts])
                axes.plot(steps, losses, label=name, marker="o" if len(parts) < 30 else "", markersize=3, **_pen(index))
        charts.append(_chart(axes, title, "Loss on the training and the tuning patients."))
    return charts


def _calibration(risk: np.ndarray, labels: np.ndarray) -> Chart:
    axes = _axes("Predicted risk", "Share diagnosed")
    # Groups of equal expected cases: deciles of rows would put nearly every case in the last.
    order = np.sort(risk)
    expected, groups = order.cumsum(), int(np.clip(labels.sum() // 15, 3, 10))
    edges = order[np.searchsorted(expected, expected[-1] * np.arange(1, groups) / groups)]
    group = np.unique(np.searchsorted(edges, risk), return_inverse=True)[1]
    rows, cases = np.bincount(group), np.bincount(group, labels)
    predicted, (low, high) = np.bincount(group, risk) / rows, wilson(cases, rows - cases)
    axes.axline((0, 0), slope=1, **_GUIDE)
    axes.vlines(predicted, low, high, color=_COLOURS[0], linewidth=1)
    axes.plot(predicted, cases / rows, "o", markersize=5, color=_COLOURS[0])
    top = 1.05 * max(high.max(), predicted.max())
    axes.set(xlim=(-top / 40, top), ylim=(-top / 40, top))
    return _chart(axes, "Calibration", "People grouped by risk. On the line, predicted risk is what happened.")


def _decision(series: Mapping[str, Risks], labels: np.ndarray, model: Risks) -> Chart:
    axes = _axes("Risk at which screening is worthwhile", "Net cases per 100,000", percent_y=False)
    cuts = np.linspace(0, min(0.99, max(1.5 * model.threshold if model.flagged.any() else 0, 3 * labels.mean())), 100)
    for index, (name, risks) in enumerate(series.items()):
        axes.plot(cuts, 1e5 * net_benefit(confusion_at(risks.risk, labels, cuts), cuts), label=name, **_pen(index))
    everyone = net_benefit(confusion_at(np.ones(len(labels)), labels, cuts), cuts)
    axes.plot(cuts, 1e5 * everyone, label="Screen everyone", **_GUIDE)
    axes.axhline(0, **_GUIDE)
    axes.set_ylim(-1e4 * labels.mean(), 1.05e5 * labels.mean())
    return _chart(axes, "Decision curve", "Cases found, less the cost of false alarms. Screening nobody scores 0.")


def _threshold(model: Risks, labels: np.ndarray) -> Chart:
    cuts, (lowest, highest) = _cuts(model, labels), np.quantile(model.risk, [0.01, 1])
    cuts = cuts[(cuts >= lowest) & (cuts <= highest)]
    axes = _axes("Threshold", "Share", log_x=highest > 100 * lowest)
    curve = screening(confusion_at(model.risk, labels, cuts))
    for index, name in enumerate(("sensitivity", "specificity")):
        axes.plot(cuts, curve[name], label=name.capitalize(), color=_COLOURS[3 + index], linestyle=_DASHES[index])
    axes.axvline(model.threshold, **_GUIDE)
    return _chart(axes, "Choice of threshold", "The upright line is the threshold in use.", "center left")


def _cuts(risks: Risks, labels: np.ndarray) -> np.ndarray:
    """A few hundred thresholds, closest together at the top of the list."""
    shares = np.concatenate([np.linspace(0, 1, 101), np.geomspace(1 / len(labels), 1, 100)])
    rows = np.quantile(risks.risk, 1 - shares, method="nearest")
    cases = np.quantile(risks.risk[labels], np.linspace(0, 1, 101), method="nearest")
    return np.unique(np.concatenate([rows, cases, np.nextafter(cases, 2), [risks.threshold, 2.0]]))


def _pen(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % 4], "zorder": 3 - index / 100}


def _axes(x: str, y: str, *, log_x: bool = False, percent_x: bool = True, percent_y: bool = True) -> Axes:
    axes = Figure(figsize=(3.9, 3.1)).add_axes((0.17, 0.14, 0.78, 0.83), xlabel=x, ylabel=y)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    for axis, log, share in ((axes.xaxis, log_x, percent_x), (axes.yaxis, False, percent_y)):
        axis.set_major_locator(LogLocator(numticks=6) if log else MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda v, _, share=share: percent(v) if share else f"{v:,g}"))
    return axes


def _chart(axes: Axes, title: str, caption: str, legend: _Corner = "upper right") -> Chart:
    # Passed by hand, since matplotlib would drop a name that starts with an underscore.
    named = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if named:
        axes.legend(named, [str(line.get_label()) for line in named], loc=legend)
    text = StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        axes.figure.canvas.print_figure(text, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(title, caption, text.getvalue())
