"""The closing summary of a run or a comparison, on standard output."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from catchfm.report.wording import (
    MAIN,
    METRICS,
    SERIES,
    SIMULATED,
    interval,
    number,
    overlap_sentence,
    percent,
    threshold_rule,
    tie_sentence,
    versus_sentence,
)

_SHORT = {name: METRICS[name][0] for name in MAIN} | {"auprc": "AUPRC"}


def print_summary(metrics: dict[str, Any], out: Path) -> None:
    console = plain_console()
    lines = []
    if pretrain := metrics.get("pretrain"):
        figures = {
            "loss": "loss {:.3f}",
            "tokens_per_second": "{:,.0f} tokens/s",
            "vocabulary_size": "{:,} tokens known",
        }
        known = (text.format(pretrain[key]) for key, text in figures.items() if pretrain.get(key) is not None)
        lines.append(f"Pretraining: {', '.join(known)}.")
    if metrics.get("resumed_from_step"):
        lines.append(f"Resumed from step {metrics['resumed_from_step']:,}.")
    if "held_out" in metrics:
        counts = metrics["counts"]
        console.print(
            f"\n{metrics['model']} on {metrics['source']}, task {metrics['task']}: {counts['cases']:,} cases in "
            f"{counts['rows']:,} held-out rows of {counts['patients']:,} patients (95% intervals)",
            soft_wrap=True,
        )
        console.print(_beside_floor(metrics))
        lines = _notes(metrics) + lines + [f"Report:  {out / 'report.html'}"]
    console.print("\n".join([*lines, f"Results: {out}"]), soft_wrap=True)


def print_comparison(
    estimates: dict[str, Any], differences: dict[str, Any], versus: dict[str, Any], simulated: bool, out: Path
) -> None:
    names = MAIN[:3]
    table = plain_table(_SHORT[name] for name in names)
    for run, values in estimates.items():
        table.add_row(run, *(_cell(values[name], name) for name in names))
        if run in differences:
            cells = (_cell(differences[run][name], name, "+").replace(" (", "\n(") for name in names)
            table.add_row("  difference", *cells)
    console = plain_console()
    console.print(table)
    lines = [f"Differences are from {next(iter(estimates))}, with paired 95% intervals."] if differences else []
    for name, results in versus.items():
        lines += [f"{run} against {name}: {versus_sentence(result)}" for run, result in results.items()]
    if simulated:
        lines.append(SIMULATED)
    console.print("\n".join([*lines, f"Results: {out / 'compare.html'} and compare.csv"]), soft_wrap=True)


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _beside_floor(metrics: dict[str, Any]) -> Table:
    series = [key for key in SERIES if metrics.get(key)]
    table = plain_table(SERIES[key] for key in series)
    for name in MAIN:
        table.add_row(_SHORT[name], *(_cell(metrics[key][name], name) for key in series))
    return table


def plain_table(headers: Iterable[str]) -> Table:
    columns = (Column(header, overflow="fold") for header in ("", *headers))
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))


def _cell(estimate: dict[str, float | None], name: str, sign: str = "") -> str:
    bounds = interval(estimate, name, sign).replace(" to ", ", ")
    return f"{number(estimate['value'], name, sign)} {bounds}".strip()


def _notes(metrics: dict[str, Any]) -> list[str]:
    notes = [
        f"People are flagged at a risk of {percent(metrics['threshold'])} or more, which {threshold_rule(metrics)}."
    ]
    if listed := metrics.get("listed"):
        notes.append(
            f"The real list has {listed['flagged']:,} flags: {listed['found']:,} cases found, "
            f"{listed['found_in_gap']:,} diagnosed inside the gap, {listed['false_alarms']:,} false alarms and "
            f"{listed['flagged_censored']:,} lost to follow-up."
        )
    notes += [f"Against {name}: {versus_sentence(result)}" for name, result in metrics.get("versus", {}).items()]
    for months, horizon in metrics.get("horizons", {}).items():
        auroc, expected = (_cell(horizon[name], name) for name in ("auroc", "expected_to_observed"))
        notes.append(f"Within {months} months: AUROC {auroc}, expected over observed {expected}.")
    if tie_share := metrics.get("tie_share"):
        notes.append(f"{tie_sentence(tie_share)}.")
    if design := metrics.get("design_held_out"):
        auroc = _cell(design["auroc"], "auroc")
        notes.append(
            f"The table is for the population. On the {metrics['design']} design's own test set: AUROC {auroc}."
        )
    if evaluated := metrics.get("evaluated"):
        if not evaluated["recalibrated"]:
            notes.append("Risks and threshold are as the earlier run fixed them.")
        if (overlap := evaluated.get("overlap")) and overlap["share"]:
            notes.append(overlap_sentence(overlap))
        notes += evaluated["differences"]
    if left_out := metrics.get("left_out_as_fitted_on"):
        notes.append(f"{left_out:,} patients were left out, as the model was fitted on them.")
    if metrics.get("weak_on_tuning"):
        notes.append("The model's output did not rise with risk on the tuning patients: do not rely on its ranking.")
    if metrics["simulated"]:
        notes.append(SIMULATED)
    return notes
