"""The report's charts, as SVG text."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from catchfm.evaluation.evidence import Risks
from catchfm.evaluation.intervals import wilson
from catchfm.metrics.formulas import confusion_at, net_benefit, screening_at
from catchfm.report.plotting import COLOURS, DASHES, GUIDE, Chart, chart_of, new_axes, pen_for, styled


@styled
def ranking_charts(series: Mapping[str, Risks], labels: np.ndarray, weights: np.ndarray) -> list[Chart]:
    """Charts of the order alone. A dot marks each series' own threshold."""
    roc = new_axes("False positive rate", "Sensitivity")
    precision = new_axes("Sensitivity", "PPV")
    relative = new_axes("Share flagged", "Relative risk", log_x=True, percent_y=False)
    roc.plot([0, 1], [0, 1], **GUIDE)
    precision.axhline(np.average(labels, weights=weights), **GUIDE)
    relative.axhline(1, **GUIDE)
    for index, (name, risks) in enumerate(series.items()):
        cuts = _cuts(risks, labels)
        curve = screening_at(risks.risk, labels, cuts, weights)
        chosen = int(np.searchsorted(cuts, risks.threshold))
        # The PPV of the first few rows is noise that would set the scale.
        steady = np.where(curve["flagged_share"] >= min(10 / len(labels), 0.1), 1.0, np.nan)
        line = {"label": name, "marker": "o", "markersize": 5, "markevery": [chosen], **pen_for(index)}
        roc.plot(1 - curve["specificity"], curve["sensitivity"], **line)
        precision.plot(curve["sensitivity"], curve["ppv"] * steady, **line)
        relative.plot(curve["flagged_share"] * steady, curve["relative_risk"], **line)
    for axes in (precision, relative):
        axes.set_ylim(bottom=0)
    return [
        chart_of(roc, "ROC curve", "A dot marks the threshold, and the diagonal is chance.", "lower right"),
        chart_of(precision, "Precision and recall", "The flat line is the prevalence, which chance would give."),
        chart_of(relative, "Relative risk", "How many times the average risk the people at the top of the list have."),
    ]


@styled
def risk_charts(series: Mapping[str, Risks], labels: np.ndarray, weights: np.ndarray) -> list[Chart]:
    """Charts that take the risks at face value. The first series is the model."""
    model = next(iter(series.values()))
    known = weights > 0
    return [
        _calibration(model.risk[known], labels[known], weights[known]),
        _decision(series, labels, weights, model),
        _threshold(model, labels, weights),
    ]


@styled
def training_charts(curves: Mapping[str, Mapping[str, list]]) -> list[Chart]:
    losses = {"loss": "Training", "tuning_loss": "Tuning"}
    metrics = {"tuning_auroc": "AUROC", "tuning_auprc": "Average precision"}
    metrics["tuning_sensitivity_at_specificity"] = "Sensitivity"
    about_loss = "Loss on the training and the tuning patients."
    about_metrics = "As training went on. Sensitivity is at the set specificity."
    charts = []
    for phase, names, quantity, title, caption in [
        ("pretrain", losses, "Loss", "Pretraining", about_loss),
        ("train", losses, "Loss", "Training", about_loss),
        ("train", metrics, "Score", "Screening on tuning", about_metrics),
    ]:
        logged = curves.get(phase) or {}
        if lines := {name: logged[key] for key, name in names.items() if logged.get(key)}:
            charts.append(chart_of(_by_step(lines, quantity), title, caption))
    return charts


def _by_step(lines: Mapping[str, list], quantity: str) -> Axes:
    axes = new_axes("Step", quantity, percent_x=False, percent_y=False)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for index, (name, points) in enumerate(lines.items()):
        parts = np.array_split(np.array(points, np.float64), min(len(points), 200))
        steps, values = np.transpose([part.mean(axis=0) for part in parts])
        axes.plot(steps, values, label=name, marker="o" if len(parts) < 30 else "", markersize=3, **pen_for(index))
    return axes


def _calibration(risk: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Chart:
    axes = new_axes("Predicted risk", "Share diagnosed")
    # Groups of equal expected cases: deciles of rows would put nearly every case in the last.
    order = np.sort(risk)
    expected = order.cumsum()
    groups = int(np.clip(labels.sum() // 15, 3, 10))
    edges = order[np.searchsorted(expected, expected[-1] * np.arange(1, groups) / groups)]
    group = np.unique(np.searchsorted(edges, risk), return_inverse=True)[1]
    rows = np.bincount(group)
    stands_for = np.bincount(group, weights)
    observed = np.bincount(group, weights * labels) / stands_for
    predicted = np.bincount(group, weights * risk) / stands_for
    low, high = wilson(observed * rows, (1 - observed) * rows)
    axes.axline((0, 0), slope=1, **GUIDE)
    axes.vlines(predicted, low, high, color=COLOURS[0], linewidth=1)
    axes.plot(predicted, observed, "o", markersize=5, color=COLOURS[0])
    top = 1.05 * max(high.max(), predicted.max())
    axes.set(xlim=(-top / 40, top), ylim=(-top / 40, top))
    return chart_of(axes, "Calibration", "Rows grouped by risk. On the line, predicted risk is what happened.")


def _decision(series: Mapping[str, Risks], labels: np.ndarray, weights: np.ndarray, model: Risks) -> Chart:
    axes = new_axes("Risk at which screening is worthwhile", "Net cases per 100,000", percent_y=False)
    prevalence = float(np.average(labels, weights=weights))
    cuts = np.linspace(0, min(0.99, max(1.5 * model.threshold if model.flagged.any() else 0, 3 * prevalence)), 100)
    for index, (name, risks) in enumerate(series.items()):
        axes.plot(
            cuts, 1e5 * net_benefit(confusion_at(risks.risk, labels, cuts, weights), cuts), label=name, **pen_for(index)
        )
    everyone = net_benefit(confusion_at(np.ones(len(labels)), labels, cuts, weights), cuts)
    axes.plot(cuts, 1e5 * everyone, label="Screen everyone", **GUIDE)
    axes.axhline(0, **GUIDE)
    axes.set_ylim(-1e4 * prevalence, 1.05e5 * prevalence)
    return chart_of(axes, "Decision curve", "Cases found, less the cost of false alarms. Screening nobody scores 0.")


def _threshold(model: Risks, labels: np.ndarray, weights: np.ndarray) -> Chart:
    cuts = _cuts(model, labels)
    lowest, highest = np.quantile(model.risk, [0.01, 1])
    cuts = cuts[(cuts >= lowest) & (cuts <= highest)]
    axes = new_axes("Threshold", "Share", log_x=highest > 100 * lowest)
    curve = screening_at(model.risk, labels, cuts, weights)
    for index, name in enumerate(("sensitivity", "specificity")):
        axes.plot(cuts, curve[name], label=name.capitalize(), color=COLOURS[3 + index], linestyle=DASHES[index])
    axes.axvline(model.threshold, **GUIDE)
    return chart_of(axes, "Choice of threshold", "The upright line is the threshold in use.", "center left")


def _cuts(risks: Risks, labels: np.ndarray) -> np.ndarray:
    """A few hundred thresholds, closest together at the top of the list."""
    shares = np.concatenate([np.linspace(0, 1, 101), np.geomspace(1 / len(labels), 1, 100)])
    rows = np.quantile(risks.risk, 1 - shares, method="nearest")
    cases = np.quantile(risks.risk[labels], np.linspace(0, 1, 101), method="nearest")
    return np.unique(np.concatenate([rows, cases, np.nextafter(cases, 2), [risks.threshold, 2.0]]))
