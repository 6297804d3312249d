"""A study, from its definition to its page."""

from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Any

import yaml

from catchfm.base import digests, storage
from catchfm.base.outputs import require_writable
from catchfm.base.progress import console
from catchfm.config import Overrides, parse_overrides, recorded, without_extensions
from catchfm.errors import Stopped, UserError
from catchfm.report.wording import SIMULATED
from catchfm.sources.convert import load_events
from catchfm.studies.definition import Cell, StudyDefinition, cells, load_study
from catchfm.studies.describing import describe
from catchfm.studies.losses import compare_losses
from catchfm.studies.measuring import Measured, measure, suppress
from catchfm.studies.output import Output
from catchfm.studies.runner import Runner
from catchfm.studies.stand_in import write_stand_in
from catchfm.studies.tabulating import tabulate


def run_study(
    name: str | None,
    overrides: Overrides = (),
    options: dict[str, Any] | None = None,
    *,
    small: bool = False,
    dry_run: bool = False,
) -> Path:
    """Do whatever runs are missing under out/runs, and return the folder of the study's page and CSV files.

    `options` are keys of a study's file, and `overrides` are keys of its runs.
    """
    given = parse_overrides(overrides)
    root = Path(given.pop("out", "runs/studies")).expanduser().resolve()
    require_writable(root)
    study = load_study(name, options or {}, small)
    stand_in = root / "tiny-language-model"
    lines = cells(study, given, stand_in)
    runner = Runner(study, root / "runs")
    changed = given or options or small or (name and Path(name).suffix)
    folder = root / f"{Path(name or 'study').stem}{f'-{digests.digest(asdict(study), given)[:6]}' if changed else ''}"
    if folder.is_dir() and any(folder.glob("[!.]*")) and not (folder / "study.yaml").exists():
        raise UserError(f"{folder} holds files that no study wrote. Choose another out.")
    if not dry_run:
        _require_one_device(given.get("trainer", {}))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    trainer = {"trainer": without_extensions(given["trainer"])} if "trainer" in given else {}
    _write_yaml(folder / "study.yaml", {"study": asdict(study), "given": given | trainer})
    if any(cell.config.model.get("path") == str(stand_in) for cell in lines):
        write_stand_in(stand_in)
    if dry_run:
        _print_runs(study, lines, runner, folder)
        return folder

    output = _output(study, lines, runner)
    sources = [load_events(cell.config.data).info for cell in lines]
    output.write(folder, study, sources)
    output.print()
    if any(source["simulated"] for source in sources):
        print(SIMULATED)
    print(f"Report:  {folder / 'study.html'}\nResults: {folder}")
    return folder


def _output(study: StudyDefinition, lines: list[Cell], runner: Runner) -> Output:
    if study.kind == "describe":
        return describe(lines)
    if study.kind == "pretraining":
        return compare_losses(lines, runner)
    results: list[Measured] = []
    for number, cell in enumerate(lines, start=1):
        console.print(f"{number} of {len(lines)}: {cell.name}")
        try:
            results.append(measure(cell, runner.runs(cell), study.seeds))
        except Stopped:
            raise
        except UserError as error:
            raise UserError(f"{cell.name}: {error}") from None
    return tabulate(study, suppress(results))


def _require_one_device(trainer: dict[str, Any]) -> None:
    devices = trainer.get("devices", 1)
    if (len(devices) if isinstance(devices, list) else devices) != 1 or trainer.get("num_nodes", 1) != 1:
        raise UserError("A study runs on one device. Add --dry-run for commands that do its runs on several.")


def _print_runs(study: StudyDefinition, lines: list[Cell], runner: Runner, folder: Path) -> None:
    """A command for each missing run, in an order that works. A search's candidates are left to the study."""
    groups = [group for cell in lines for group in runner.plans(cell)] if study.kind != "describe" else []
    configs = [plan.pretraining for group in groups for plan in group if plan.pretraining]
    configs += [group[0].training for group in groups if len(group) == 1 and study.kind == "runs"]
    distinct = {Path(config.out): config for config in configs}
    missing = {out: config for out, config in distinct.items() if not (out / "metrics.json").exists()}
    for out, config in missing.items():
        _write_yaml(file := folder / "configs" / f"{out.name}.yaml", recorded(config))
        print(f"catchfm run --config {quote(str(file))}")
    searched = {plan.training.out for group in groups if len(group) > 1 for plan in group}
    further = f" The study itself fits {len(searched):,} candidates of its grid." if searched else ""
    console.print(f"{len(missing):,} of {len(distinct):,} runs are still to do.{further}")


def _write_yaml(file: Path, values: dict[str, Any]) -> None:
    with storage.atomic(file) as partial:
        partial.write_text(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), "utf-8")
