"""data.html: what an extract holds. Its charts are plain SVG, so that `prepare` need not load a plotting library."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from catchfm.report.pages import write_page
from catchfm.sources.account import findings
from catchfm.sources.checks.activity import ALL
from catchfm.sources.checks.span import Span

_WIDTH, _HEIGHT = 1000, 100  # of a chart's own coordinates
_MARGIN_MONTHS = 24  # that are shown on each side of the complete ones
_MOST_CHARTS, _MOST_TICKS = 24, 12


@dataclass(frozen=True)
class _Chart:
    name: str
    visits: int
    peak: int
    outline: str  # the points of a polygon
    breaks: list[float]


def write_data_page(path: Path, span: Span) -> None:
    info = span.events.info
    start, end = (np.datetime64(day or info[key]) for key, day in (("start", span.start), ("end", span.end)))
    first = max(_month(start) - _MARGIN_MONTHS, _month(info["first_record"]))
    last = min(_month(end) + _MARGIN_MONTHS, _month(info["last_record"]))
    months = np.arange(min(first, last), max(first, last) + 1)

    def place(day: np.datetime64 | date | str) -> float:
        opening, closing = months[0].astype("datetime64[D]"), (months[-1] + 1).astype("datetime64[D]")
        return round(float(np.clip((np.array(day, "datetime64[D]") - opening) / (closing - opening), 0, 1)) * _WIDTH, 1)

    charts = []
    for name, counts in span.events.visits_by_month.items():
        visits = np.array([counts.get(str(month), 0) for month in months])
        breaks = [place(each["day"]) for each in info["breaks"] if each["feed"] == name]
        charts.append(_Chart(name, sum(counts.values()), int(visits.max()), _outline(visits), breaks))
    charts.sort(key=lambda chart: (chart.name != ALL, not chart.breaks, -chart.visits))
    years = np.unique(months.astype("datetime64[Y]"))
    years = years[years >= months[0]]
    write_page(
        path,
        "data.html",
        source=info,
        span=span,
        findings=findings(span.events),
        charts=charts[:_MOST_CHARTS],
        hidden_charts=len(charts[_MOST_CHARTS:]),
        used=(place(start), place(end + 1)),
        ticks=[(place(year), str(year)) for year in years[:: len(years) // _MOST_TICKS + 1]],
        size=(_WIDTH, _HEIGHT),
    )


def _month(day: np.datetime64 | str) -> np.datetime64:
    return np.datetime64(day).astype("datetime64[M]")


def _outline(visits: np.ndarray) -> str:
    """Steps, one for each month."""
    xs = np.repeat(np.linspace(0, _WIDTH, len(visits) + 1), 2)
    ys = _HEIGHT * (1 - np.r_[0, np.repeat(visits, 2), 0] / max(visits.max(), 1))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
