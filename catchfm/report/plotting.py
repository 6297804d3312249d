"""The style and the parts that all charts share."""

import warnings
from dataclasses import dataclass
from io import StringIO
from typing import Any, Literal

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from catchfm.report.wording import percent

# Safe for colour-blind readers; the dashes tell them apart in grey print.
COLOURS = ("#0b5fa5", "#c8610a", "#6b7280", "#0a8560", "#a3478f", "#56a5d9", "#8a7400", "#111827")
DASHES = ("-", "--", ":", "-.")
GUIDE: dict[str, Any] = {"color": "#b6bcc6", "linewidth": 0.9, "zorder": 1}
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
styled = style.context(["default", _STYLE])


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: str


def pen_for(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % 4], "zorder": 3 - index / 100}


def new_axes(x: str, y: str, *, log_x: bool = False, percent_x: bool = True, percent_y: bool = True) -> Axes:
    axes = Figure(figsize=(3.9, 3.1)).add_axes((0.17, 0.14, 0.78, 0.83), xlabel=x, ylabel=y)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    for axis, log, share in ((axes.xaxis, log_x, percent_x), (axes.yaxis, False, percent_y)):
        axis.set_major_locator(LogLocator(numticks=6) if log else MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda v, _, share=share: percent(v) if share else f"{v:,g}"))
    return axes


def chart_of(axes: Axes, title: str, caption: str, legend: _Corner = "upper right") -> Chart:
    # Passed by hand, since matplotlib would drop a name that starts with an underscore.
    named = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if named:
        axes.legend(named, [str(line.get_label()) for line in named], loc=legend)
    return Chart(title, caption, svg_of(axes.figure))


def svg_of(figure: Figure | SubFigure) -> str:
    text = StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure.canvas.print_figure(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
