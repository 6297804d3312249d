"""A study's charts, in the report's style."""

from collections.abc import Mapping, Sequence

import numpy as np

from catchfm.report.plotting import Chart, chart_of, new_axes, pen_for, styled


@styled
def line_chart(title: str, caption: str, lines: Mapping[str, Sequence], x: str, y: str, **scales: bool) -> Chart:
    """Each line is points of x and y, and perhaps the low and high bounds of y."""
    axes = new_axes(x, y, **{"percent_x": False, "percent_y": False} | scales)
    for index, (name, points) in enumerate(lines.items()):
        if not len(points):
            continue
        along, values, *bounds = np.array(sorted(points, key=lambda point: point[0]), float).T
        axes.plot(
            along, values, marker="o" if len(along) < 15 else "", markersize=4, label=name or None, **pen_for(index)
        )
        if bounds:
            axes.fill_between(along, *bounds, color=pen_for(index)["color"], alpha=0.1, linewidth=0)
    if scales.get("log_x"):
        low, high = axes.get_xlim()
        if high < 100 * low:  # too narrow for the powers of ten alone
            steps = np.outer(10.0 ** np.arange(-7, 10), [1, 2, 5]).ravel()
            ticks = steps[(steps >= low) & (steps <= high)]
            axes.set_xticks(ticks if len(ticks) > 1 else [float(f"{end:.2g}") for end in (low, high)])
    elif all(float(point[0]).is_integer() for points in lines.values() for point in points):
        axes.locator_params("x", integer=True)
    return chart_of(axes, title, caption, "best")


@styled
def histogram(title: str, caption: str, counts: np.ndarray, edges: np.ndarray, x: str, y: str) -> Chart:
    axes = new_axes(x, y, percent_x=False, percent_y=False)
    axes.stairs(counts, edges, fill=True, color=pen_for(0)["color"], zorder=3)
    return chart_of(axes, title, caption)
