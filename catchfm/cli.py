"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

import typer

from catchfm import load, tools
from catchfm.errors import FULL_DISK, Stopped, UserError, is_full_disk


def _new_app(**settings: Any) -> typer.Typer:
    # Typer's own tracebacks show local variables, which may hold patients' rows.
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **settings)


app = _new_app(help="Find people at high risk of cancer from their coded health records.", no_args_is_help=True)

ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="A YAML file, or a shipped config's name.")
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as cohort.task=liver.")]
TrainedRun = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or its model folder.")]


@app.command()
def run(
    overrides: Overrides = None,
    config: ConfigFile = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print weights, FLOPs, steps and memory, and stop.")
    ] = False,
) -> None:
    """Train a model, evaluate it and write the report. The same command resumes a stopped run."""
    from catchfm.config import load_config

    settings = load_config(config, overrides or ())
    if dry_run:
        from catchfm.planning import print_plan

        return print_plan(settings)

    from catchfm import pipeline
    from catchfm.evaluation.summary import print_summary
    from catchfm.progress import FIRST_RANK

    metrics = pipeline.run(settings)
    if FIRST_RANK:
        print_summary(metrics, Path(settings.out))


@app.command()
def convert(overrides: Overrides = None, config: ConfigFile = None) -> None:
    """Write a source's events as a MEDS dataset: data.source=S data.path=P out=DIR."""
    from catchfm.config import load_config, parse_overrides
    from catchfm.sources import convert
    from catchfm.sources.account import print_account

    if "out" not in parse_overrides(overrides or ()):
        raise UserError("convert needs out=DIR, the folder to write the dataset to.")
    settings = load_config(config, overrides or (), with_model=False)
    print_account(convert.convert(settings.data, Path(settings.out).expanduser()))
    print(f"Results: {settings.out}")


@app.command()
def prepare(overrides: Overrides = None, config: ConfigFile = None) -> None:
    """Build the cohort and the shards, and write out/cohort.parquet. Later runs find them in data.cache."""
    from catchfm import preparation
    from catchfm.config import load_config
    from catchfm.run_folder import RunFolder

    settings = load_config(config, overrides or (), with_model=False)
    folder = RunFolder(Path(settings.out).expanduser())
    with folder.claimed():
        if folder.has_results:
            raise UserError(f"{folder.path} holds a run. Choose another out.")
        data = preparation.prepare(settings)
        folder.write_cohort(data.cohort)
    preparation.print_prepared(data)
    print(f"Results: {folder.path}")


@app.command()
def score(
    run: TrainedRun,
    as_of: Annotated[str, typer.Option(metavar="DATE", help="As 2013-12-31, or `last` for each person's last visit.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The ranked list.")],
    overrides: Overrides = None,
    threshold: Annotated[float | None, typer.Option(metavar="RISK", help="Flag from this risk up, as 0.02.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Flag the N people at highest risk.")] = None,
    reasons: Annotated[int, typer.Option(metavar="N", help="Give N reasons for each flagged person.")] = 0,
) -> None:
    """Rank people who have no label. With no data.source, they come from the run's own source."""
    from catchfm.progress import FIRST_RANK
    from catchfm.ranking import require_replaceable

    require_replaceable(out.expanduser())
    ranking = load(run).score(as_of, overrides or (), threshold=threshold, top=top, reasons=reasons)
    if FIRST_RANK:
        ranking.write(out)
        print(f"{ranking.summary()}\nResults: {out}")


@app.command()
def evaluate(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report and the other results.")],
    overrides: Overrides = None,
    recalibrate: Annotated[
        bool, typer.Option("--recalibrate", help="Fit risk and threshold on the new tuning patients, and save them.")
    ] = False,
    new_patients: Annotated[
        bool, typer.Option("--new-patients", help="For a model folder alone: it was fitted on none of these people.")
    ] = False,
) -> None:
    """Test a trained model on another site, period or design, without the people whom it was fitted on."""
    from catchfm.evaluation.summary import print_summary
    from catchfm.progress import FIRST_RANK

    result = load(run).evaluate(overrides or (), out=out, recalibrate=recalibrate, new_patients=new_patients)
    if FIRST_RANK:
        print_summary(result.metrics, result.path)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Finished runs on one cohort.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for compare.html and compare.csv.")],
) -> None:
    """Put runs side by side, with paired intervals for their differences."""
    from catchfm.evaluation.compare import compare

    compare(runs, out)


@app.command("list")
def list_names() -> None:
    """Show the models, sources, tasks, designs, configs and studies."""
    from catchfm.recipes import shipped
    from catchfm.training.registry import plugin_modules

    names: dict[str, Any] = {"models": plugin_modules(), "sources": shipped("source"), "tasks": shipped("task")}
    names |= {"designs": shipped("design"), "configs": shipped("config"), "studies": shipped("study")}
    for kind, found in names.items():
        print(f"{kind + ':':<9}{', '.join(sorted(found))}")


def main() -> None:
    """`catchfm` and `lightning`. Each module of tools/ is a command too."""
    for module in iter_modules(tools.__path__):
        app.command(module.name)(import_module(f"{tools.__name__}.{module.name}").command)
    _run(app)


def run_tool(command: Callable[..., None]) -> None:
    """For `python tools/NAME.py`."""
    alone = _new_app()
    alone.command()(command)
    _run(alone)


def _run(application: typer.Typer) -> None:
    # torch then asks for huge pages. A CPU step on a large vocabulary otherwise spends much of its time in page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    status = _status_of(application)
    if (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
        if not status:
            distributed.destroy_process_group()
        sys.stdout.flush()
        # gloo's threads may still be letting go of tensors, and abort the process if Python shuts down around them.
        os._exit(status)
    sys.exit(status)


def _status_of(application: typer.Typer) -> int:
    try:
        application()
    except SystemExit as end:
        return int(end.code or 0)
    except Exception as error:
        from catchfm.progress import FIRST_RANK

        if not (is_full_disk(error) or isinstance(error, UserError | OSError)):
            raise
        if isinstance(error, Stopped) and not FIRST_RANK:
            return 0  # a failing rank would make the launcher kill the first one before it has spoken
        cause = FULL_DISK if is_full_disk(error) else error
        print(error if isinstance(error, Stopped) else f"Error: {cause}", file=sys.stderr, flush=True)
        return 1
    return 0
