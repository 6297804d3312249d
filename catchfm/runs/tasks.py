"""A run of several tasks: what they share is done once, and each is then an ordinary run in a folder of its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from catchfm.base.ranks import FIRST_RANK
from catchfm.base.schema import merge, typed
from catchfm.cohort.build import task_configs
from catchfm.config import Config, Overrides, parse_overrides
from catchfm.errors import TooFewCases, UserError
from catchfm.evaluation.comparators.loading import files_by_task
from catchfm.evaluation.config import EvaluationConfig
from catchfm.report.overview import write_overview
from catchfm.runs.evaluate import evaluate
from catchfm.runs.fit import pretrains
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import Prepared
from catchfm.training.config import PretrainConfig


def task_runs(data: Prepared, folder: RunFolder) -> dict[str, Config]:
    """The config of each task that has enough cases."""
    config = data.config
    if pretrains(config):
        config = replace(config, pretrain=PretrainConfig(max_steps=0, start_from=str(folder.path)))
    cohorts = task_configs(config.cohort)
    runs = {}
    for name in data.tasks:
        comparators = {each: config.evaluation.comparators[each] for each in data.comparators[name]}
        evaluation = replace(config.evaluation, comparators=comparators)
        runs[name] = replace(config, cohort=cohorts[name], evaluation=evaluation, out=str(folder.task(name).path))
    return runs


def finish_tasks(
    folder: RunFolder, results: dict[str, dict[str, Any]], skipped: dict[str, str], shared: dict[str, Any]
) -> dict[str, Any]:
    """Write the overview, and a metrics.json that holds each task's."""
    if not FIRST_RANK:
        return {}
    first = next(iter(results.values()))
    metrics = {key: first[key] for key in ("model", "source", "simulated")} | shared
    metrics |= {"tasks": results, "skipped": skipped}
    write_overview(folder.path / "report.html", metrics, folder.task(next(iter(results))).settings()["evaluation"])
    return folder.finish(metrics)


def evaluate_tasks(run: Path, overrides: Overrides, out: Path, **options: bool) -> dict[str, Any]:
    """`evaluate`, for a run of one task or of several."""
    tasks = RunFolder(run).task_folders
    if not tasks:
        return evaluate(run, overrides, out, **options)
    given = parse_overrides(overrides)
    if given.get("cohort", {}).keys() & {"task", "labels"}:
        raise UserError(f"{run} has several tasks: to test one on another outcome or labels, give {run}/tasks/NAME.")
    files = files_by_task(typed(EvaluationConfig, given.get("evaluation", {}), "evaluation").comparators, tasks)
    folder = RunFolder(out)
    results = {}
    skipped = {}
    with folder.claimed():
        if folder.config_file.exists():
            raise UserError(f"{out} holds a run. Choose another --out.")
        for name, task in tasks.items():
            own = merge(given, {"evaluation": {"comparators": files[name]}})
            try:
                results[name] = evaluate(task.path, own, folder.task(name).path, **options)
            except TooFewCases as error:
                skipped[name] = str(error)
        if not results:
            raise UserError(f"None of the {len(tasks)} tasks can be tested. {next(iter(skipped.values()))}")
        return finish_tasks(folder, results, skipped, {"evaluated": {"run": str(run)}})
