"""The top report.html, model_card.md and summary of a run of several tasks, with a line for each."""

from functools import partial
from pathlib import Path
from typing import Any

from catchfm.evaluation.disclosure import any_small
from catchfm.report.pages import write_page
from catchfm.report.summary import plain_console, plain_table, print_summary
from catchfm.report.wording import SIMULATED, interval, number, versus_sentence


def write_overview(path: Path, metrics: dict[str, Any], evaluation: dict[str, Any]) -> None:
    write_page(path.with_name("model_card.md"), "model_cards.md", m=metrics)
    write_page(
        path,
        "overview.html",
        m=metrics,
        resamples=evaluation["resamples"],
        small=partial(any_small, min_count=evaluation["min_count"]),
    )


def print_results(metrics: dict[str, Any], out: Path) -> None:
    """The closing summary of a run of one task or of several."""
    if "tasks" not in metrics:
        return print_summary(metrics, out)
    table = plain_table(["Cases", "AUROC", "Age, sex, visits", "AUPRC"])
    for name, task in metrics["tasks"].items():
        figures = (("held_out", "auroc"), ("demographics", "auroc"), ("held_out", "auprc"))
        cells = (f"{number(task[part][key]['value'], key)}\n{interval(task[part][key], key)}" for part, key in figures)
        table.add_row(name, f"{task['counts']['cases']:,}", *cells)
    console = plain_console()
    console.print(f"\n{metrics['model']} on {metrics['source']}, held-out patients (95% intervals)")
    console.print(table)
    lines = [f"Skipped {name}. {reason}" for name, reason in metrics["skipped"].items()]
    lines += [
        f"Do not rely on the model of {name}: it showed no signal on the tuning patients."
        for name, task in metrics["tasks"].items()
        if task.get("weak_on_tuning")
    ]
    for name, task in metrics["tasks"].items():
        lines += [f"{name} against {rule}: {versus_sentence(each)}" for rule, each in task.get("versus", {}).items()]
    if metrics["simulated"]:
        lines.append(SIMULATED)
    console.print("\n".join([*lines, f"Report:  {out / 'report.html'}", f"Results: {out}"]), soft_wrap=True)
