"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import gc
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from textwrap import fill
from typing import Annotated, Any

import typer

from catchfm import __version__, api, tools
from catchfm.base.outputs import require_writable
from catchfm.base.readings import one_reading
from catchfm.errors import FULL_DISK, Stopped, UserError, is_full_disk


def _new_app(**settings: Any) -> typer.Typer:
    # Typer's own tracebacks show local variables, which may hold patients' rows.
    plain: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
    return typer.Typer(context_settings={"help_option_names": ["-h", "--help"]}, **plain, **settings)


app = _new_app(no_args_is_help=True, epilog="To try it on simulated records: catchfm run --config demo")

ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="NAME", help="A config from `catchfm list`, or a YAML file.")
]
OutFolder = Annotated[str | None, typer.Option("--out", metavar="DIR", help="The same as out=DIR.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as cohort.task=liver.")]
DataOverrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as data.path=PATH.")]
TrainedRun = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or its model folder.")]

# \b keeps the lines as they are.
_USUAL_KEYS = """\b
The usual keys:
  data.source=table data.path=FILE  Your records; by default, simulated ones.
  data.columns.subject_id=NAME      Your name for it; also time and code.
  data.system=ICD10CM               For bare codes; or ICD9CM, or ICD for both.
  cohort.task=lung                  The outcome, [lung,liver], or cancers.
  cohort.gap_months=12              How long before the diagnosis to predict.
"""


def with_out(overrides: list[str] | None, out: str | None) -> list[str]:
    """For commands whose folder is a key of the config, so that --out works as it does in the others."""
    return [*(overrides or ()), *([] if out is None else [f"out={out}"])]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"catchfm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find people at high risk of cancer from their coded health records."""


@app.command(epilog=_USUAL_KEYS)
def run(
    overrides: Overrides = None,
    config: ConfigFile = None,
    out: OutFolder = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print weights, FLOPs, steps and memory, and stop.")
    ] = False,
) -> None:
    """Train a model, evaluate it and write the report.

    The same command resumes a stopped run.
    """
    if dry_run:
        from catchfm.config import load_config
        from catchfm.runs.plan import print_plan

        return print_plan(load_config(config, with_out(overrides, out)))

    from catchfm.runs.preflight import checked_config

    settings = checked_config(config, with_out(overrides, out))

    from catchfm import pipeline
    from catchfm.base.ranks import FIRST_RANK
    from catchfm.report.overview import print_results

    gc.freeze()  # each phase starts with a collection, which then need not walk all that was imported
    metrics = pipeline.run(settings)
    if FIRST_RANK:
        print_results(metrics, Path(settings.out))


@app.command()
def convert(overrides: DataOverrides = None, config: ConfigFile = None, out: OutFolder = None) -> None:
    """Write a source's events as a MEDS dataset.

    Give data.source=NAME data.path=PATH out=DIR.
    """
    from catchfm.config import load_config, parse_overrides
    from catchfm.sources import convert
    from catchfm.sources.account import print_account

    overrides = with_out(overrides, out)
    if "out" not in parse_overrides(overrides):
        raise UserError("convert needs out=DIR, the folder to write the dataset to.")
    settings = load_config(config, overrides, with_model=False)
    require_writable(Path(settings.out).expanduser().resolve().parent)  # it is built beside its place
    print_account(convert.convert(settings.data, Path(settings.out).expanduser()))
    print(f"Results: {settings.out}")


@app.command(epilog=_USUAL_KEYS)
def prepare(
    overrides: Overrides = None,
    config: ConfigFile = None,
    out: OutFolder = None,
    export: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also copy the prepared data here, or to s3://bucket/prefix.")
    ] = None,
) -> None:
    """Check the records and count the cases, with no training.

    It builds the cohort and the shards, which later runs find in data.cache, and writes out/data.html and
    out/cohort.parquet.
    """
    from catchfm.config import load_config
    from catchfm.runs import prepare as preparation
    from catchfm.runs.export import Exporter
    from catchfm.runs.folder import RunFolder

    settings = load_config(config, with_out(overrides, out), with_model=False)
    folder = RunFolder(Path(settings.out).expanduser())
    require_writable(folder.path)
    exporter = Exporter(settings, export) if export else None
    with folder.claimed():
        if folder.has_results:
            raise UserError(f"{folder.path} holds a run. Choose another out.")
        data = preparation.prepare(settings, page=folder.data_page)
        folder.write_cohort(data.cohort)
        folder.write_id_map(data.events)
        if not data.cohort:
            for name, cohort in data.cohorts.items():
                folder.task(name).write_cohort(cohort)
        if exporter:
            exporter.write(data, folder)
    preparation.print_prepared(data)
    if exporter:
        print(f"To train on the export, give: data.source=prepared data.path={exporter.target}")
    print(f"Results: {folder.path}")


@app.command()
def score(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The ranked list.")],
    overrides: DataOverrides = None,
    as_of: Annotated[
        str | None,
        typer.Option(
            metavar="DATE", help="As 2013-12-31, or `last` for each one's last visit. By default, the data's end."
        ),
    ] = None,
    threshold: Annotated[float | None, typer.Option(metavar="RISK", help="Flag from this risk up, as 0.02.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Flag the N people at highest risk.")] = None,
    reasons: Annotated[int, typer.Option(metavar="N", help="Give N reasons for each flagged person.")] = 0,
    previous: Annotated[
        Path | None, typer.Option(metavar="LIST", help="Mark who is new or dropped since this list.")
    ] = None,
    exclude: Annotated[Path | None, typer.Option(metavar="FILE", help="Leave out these people, by subject_id.")] = None,
) -> None:
    """Rank people by their risk on a given day.

    They need no label. With no data.source or data.path, they come from the run's own records.
    """
    from catchfm.base.ranks import FIRST_RANK
    from catchfm.scoring.ranking import require_replaceable

    require_writable(out.parent)
    require_replaceable(out.expanduser())
    ranking = api.load(run).score(
        as_of, overrides or (), threshold=threshold, top=top, reasons=reasons, previous=previous, exclude=exclude
    )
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
    """Test a trained model on another site, period or design.

    The people whom it was fitted on are left out.
    """
    from catchfm.base.ranks import FIRST_RANK
    from catchfm.report.overview import print_results

    result = api.load(run).evaluate(overrides or (), out=out, recalibrate=recalibrate, new_patients=new_patients)
    if FIRST_RANK:
        print_results(result.metrics, result.path)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Finished runs on one cohort.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for compare.html and compare.csv.")],
    comparator: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="Today's scores or rule. It may be repeated.")
    ] = None,
) -> None:
    """Put runs side by side.

    Differences are from the first run, with paired intervals.
    """
    comparators = {}
    for each in comparator or ():
        name, file = each.split("=", 1) if "=" in each else (Path(each).name.partition(".")[0], each)
        if name in comparators:
            raise UserError(f"Two comparators are called {name}: give each its own name, as --comparator NAME=FILE.")
        comparators[name] = file
    api.compare(runs, out=out, comparators=comparators)


@app.command("list")
def list_names() -> None:
    """Name the configs, sources, tasks and the like."""
    from catchfm.base.recipes import shipped
    from catchfm.training.registry import plugin_modules

    names: dict[str, Any] = {
        "models": plugin_modules(),
        "sources": shipped("source"),
        "tasks": [*shipped("task"), "cancers"],
    }
    names |= {"designs": shipped("design"), "configs": shipped("config"), "studies": shipped("study")}
    names |= {"rules": shipped("rule")}
    for kind, found in names.items():
        print(fill(", ".join(sorted(found)), 80, initial_indent=f"{kind + ':':<9}", subsequent_indent=" " * 9))


@cache
def app_with_tools() -> typer.Typer:
    """Each module of tools/ is a command too. They import this module, so they join it only now."""
    for module in iter_modules(tools.__path__):
        app.command(module.name)(import_module(f"{tools.__name__}.{module.name}").command)
    return app


def main() -> None:
    """`catchfm` and `lightning`."""
    _run(app_with_tools())


def run_tool(command: Callable[..., None]) -> None:
    """For `python tools/NAME.py`."""
    alone = _new_app()
    alone.command()(command)
    _run(alone)


def _run(application: typer.Typer) -> None:
    # torch then asks for huge pages. A CPU step on a large vocabulary otherwise spends much of its time in page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # A spinning thread keeps a core from the thread that it waits for, when other programs are busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Full garbage collections would take a third of a short command's time. Each training phase starts with one.
    gc.set_threshold(*gc.get_threshold()[:2], 10**6)
    status = _status_of(application)
    gc.freeze()
    if (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
        if not status:
            distributed.destroy_process_group()
        sys.stdout.flush()
        # gloo's threads may still be letting go of tensors, and abort the process if Python shuts down around them.
        os._exit(status)
    sys.exit(status)


def _status_of(application: typer.Typer) -> int:
    try:
        with one_reading():
            application()
    except SystemExit as end:
        return int(end.code or 0)
    except Exception as error:
        from catchfm.base.rank_watch import exit_for_lost_rank, is_lost_rank
        from catchfm.base.ranks import FIRST_RANK

        if is_lost_rank(error):
            exit_for_lost_rank()
        if not (is_full_disk(error) or isinstance(error, UserError | OSError)):
            raise
        if isinstance(error, Stopped) and not FIRST_RANK:
            return 0  # a failing rank would make the launcher kill the first one before it has spoken
        cause = FULL_DISK if is_full_disk(error) else error
        print(error if isinstance(error, Stopped) else f"Error: {cause}", file=sys.stderr, flush=True)
        return 1
    return 0
