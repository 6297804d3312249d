"""The closing summary of a run, on standard output."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from catchfm.evaluation.wording import MAIN, METRICS, SERIES, interval, number, percent


def print_summary(metrics: dict[str, Any], out: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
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
        console.print(_table(metrics))
        lines = _notes(metrics) + lines + [f"Report:  {out / 'report.html'}"]
    console.print("\n".join([*lines, f"Results: {out}"]), soft_wrap=True)


def _table(metrics: dict[str, Any]) -> Table:
    series = [key for key in SERIES if metrics.get(key)]
    columns = (Column(SERIES[key], overflow="fold") for key in series)
    table = Table("", *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for name in MAIN:
        estimates = (metrics[key][name] for key in series)
        cells = (
            f"{number(e['value'], name)} {interval(e, name).replace(' to ', '-').replace('%', '')}" for e in estimates
        )
        table.add_row("AUPRC" if name == "auprc" else METRICS[name][0], *cells)
    return table


def _notes(metrics: dict[str, Any]) -> list[str]:
    notes = [
        f"People are flagged at a risk of {percent(metrics['threshold'])} or more, "
        f"which gave {100 * metrics['target_specificity']:g}% specificity or better on the tuning patients."
    ]
    if design := metrics.get("design_held_out"):
        auroc = f"{number(design['auroc']['value'], 'auroc')} {interval(design['auroc'], 'auroc')}".strip()
        notes.append(
            f"The table is for the population. On the {metrics['design']} design's own test set: AUROC {auroc}."
        )
    if metrics.get("weak_on_tuning"):
        notes.append("The model's output did not rise with risk on the tuning patients: do not rely on its ranking.")
    if metrics["simulated"]:
        notes.append("The data are simulated, so these figures are not clinical evidence.")
    return notes
