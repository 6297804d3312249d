"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

import typer

from catchfm import tools
from catchfm.errors import Stopped, UserError


def _new_app(**settings: Any) -> typer.Typer:
    # Typer's own tracebacks show local variables, which may hold patients' rows.
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **settings)


app = _new_app(help="Find people at high risk of cancer from their coded health records.", no_args_is_help=True)

ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="A YAML file, or a shipped config's name.")
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as cohort.task=liver.")]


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
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or its model folder.")],
    as_of: Annotated[str, typer.Option(metavar="DATE", help="As 2013-12-31, or `last` for each person's last visit.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The ranked list.")],
    overrides: Overrides = None,
) -> None:
    """Rank people who have no label. With no data.source, they come from the run's own source."""
    from catchfm.evaluation.tables import write_csv
    from catchfm.progress import FIRST_RANK
    from catchfm.screening import Screener, parse_as_of, scoring_config

    day, settings = parse_as_of(as_of), scoring_config(run, overrides or ())
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise UserError(f"--out must be a .csv file, not {out}.")
    ranking = Screener.load(run).rank(settings.data, day, settings.trainer)
    if FIRST_RANK:
        write_csv(out, ranking.table)
        print(f"{ranking.summary()}\nResults: {out}")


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
    """Show the models, sources, tasks, designs and configs."""
    from catchfm.recipes import shipped
    from catchfm.training.registry import plugin_modules

    names = {"model": plugin_modules(), **{kind: shipped(kind) for kind in ("source", "task", "design", "config")}}  # type: ignore[arg-type]
    for kind, found in names.items():
        print(f"{kind + 's:':<9}{', '.join(sorted(found))}")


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
    try:
        application()
    except (UserError, OSError) as error:
        from catchfm.progress import FIRST_RANK

        if isinstance(error, Stopped) and not FIRST_RANK:
            return  # a failing rank would make the launcher kill the first one before it has spoken
        sys.exit(str(error) if isinstance(error, Stopped) else f"Error: {error}")
