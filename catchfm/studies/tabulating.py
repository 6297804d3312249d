"""Measured cells as a table and charts."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from catchfm.report.plotting import Chart
from catchfm.studies.charts import line_chart
from catchfm.studies.definition import StudyDefinition
from catchfm.studies.measuring import Measured
from catchfm.studies.output import SUPPRESSED, Output, ResultRow, ResultTable, Text
from catchfm.studies.wording import QUANTITIES, formatted


def tabulate(study: StudyDefinition, results: list[Measured]) -> Output:
    """The first of several things that vary divides the table into groups."""
    axes = list(results[0].cell.labels)
    shown = list(dict.fromkeys([*study.metrics, *study.plot]))
    grouped = len(axes) > 1
    first_shown = 1 if grouped else 0
    rows = []
    for result in results:
        labels = list(result.cell.labels.values())
        counts = Text("{:,} / {:,}".format(*result.counts)) if result.counts else SUPPRESSED
        cells = [counts, *(_text(result, name) for name in study.metrics)]
        rows.append(ResultRow(labels[0] if grouped else "", ", ".join(labels[first_shown:]) or result.cell.name, cells))
    heading = ", ".join(axis.rpartition(".")[2].replace("_", " ") for axis in axes[first_shown:]).capitalize()
    columns = [heading or "Model", "Cases / others", *(QUANTITIES[m][0] for m in study.metrics)]
    tables = [ResultTable("", columns, rows, _method(study, results)), *_choices(study, results)]
    charts = [chart for name in study.plot for chart in _charts(results, str(study.against), name)]
    return Output(tables, charts, {"study.csv": _cell_records(results), "runs.csv": _run_records(results, shown)})


def _text(result: Measured, name: str) -> Text:
    if not (estimate := result.estimates.get(name)):
        return SUPPRESSED
    value, low, high, sd = (formatted(estimate[key], name) for key in ("value", "low", "high", "sd"))
    bounds = f"({low} to {high})".replace("%", "") if estimate["low"] is not None else ""
    return Text(value if estimate["sd"] is None else f"{value} ± {sd.rstrip('%')}", bounds)


def _method(study: StudyDefinition, results: list[Measured]) -> str:
    settings = results[0].cell.config.evaluation
    runs = len(results[0].runs)
    rows = "the case-control design's own rows, with the model's uncalibrated output"
    sentences = [
        f"Measured on held-out patients: {rows if any(r.cell.design for r in results) else 'the whole population'}.",
        f"Each run's threshold was fixed on its tuning rows, for {100 * settings.specificity:g}% specificity.",
    ]
    if runs > 1:
        repeats = {"folds": study.folds or 1, "seeds": study.seeds}
        parts = " and ".join(f"{count} {name}" for name, count in repeats.items() if count > 1)
        sentences.append(f"Each figure is the mean of {runs} runs ({parts}) ± their standard deviation.")
    if settings.resamples:
        sentences.append(f"Ranges are 95% intervals from {settings.resamples:,} resamples of patients.")
    return " ".join(sentences)


def _choices(study: StudyDefinition, results: list[Measured]) -> list[ResultTable]:
    rows = []
    for result in (result for result in results if len(result.cell.candidates) > 1):
        chosen = [run.point for run in result.runs]
        rows += [
            ResultRow(
                result.cell.name, ", ".join(f"{k}={v}" for k, v in point.items()), [Text(str(chosen.count(point)))]
            )
            for point, _ in result.cell.candidates
            if point in chosen
        ]
    note = f"Each run has the candidate with the best {study.choose_by} on its own tuning patients."
    return [ResultTable("What the grid search chose", ["Settings", "Runs"], rows, note)] if rows else []


def _charts(results: list[Measured], x: str, y: str) -> list[Chart]:
    """The last thing that varies runs along each line. Of three or more, the first has a chart for each level."""
    panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        labels = list(result.cell.labels.values())[:-1]
        panel = labels.pop(0) if len(labels) > 1 else ""
        point = [
            result.estimates.get(x, {}).get("value"),
            *map(result.estimates.get(y, {}).get, ("value", "low", "high")),
        ]
        if None not in point[:2]:
            panels[panel][", ".join(labels)].append(point)
    x_name, x_format = QUANTITIES[x]
    y_name, y_format = QUANTITIES[y]
    along = [point[0] for lines in panels.values() for points in lines.values() for point in points]
    wide = 0 < 4 * min(along, default=0) <= max(along, default=0)
    scales = {"log_x": wide, "percent_x": "%" in x_format, "percent_y": "%" in y_format}
    return [
        line_chart(
            ", ".join(filter(None, [y_name, panel])), "Bands are 95% intervals.", lines, x_name, y_name, **scales
        )
        for panel, lines in panels.items()
    ]


def _cell_records(results: list[Measured]) -> list[dict[str, Any]]:
    return [
        result.cell.labels
        | {"metric": name, **estimate, "runs": len(result.runs)}
        | dict(zip(("cases", "others"), result.counts or (), strict=False))
        for result in results
        for name, estimate in (result.estimates or {"suppressed": {}}).items()
    ]


def _run_records(results: list[Measured], metrics: list[str]) -> list[dict[str, Any]]:
    return [
        result.cell.labels
        | {"fold": run.config.cohort.fold, "run_seed": run.config.seed}
        | {name: values.get(name) for name in metrics}
        | {"chosen": json.dumps(run.point) if run.point else None, "folder": Path(run.tested).name}
        for result in results
        for run, values in zip(result.runs, result.each, strict=True)
    ]
