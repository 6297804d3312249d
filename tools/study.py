"""Run a protocol or one of the papers' studies, and write its table."""

from typing import Annotated

import typer

from catchfm.cli import ConfigFile, OutFolder, run_tool, with_out
from catchfm.errors import UserError


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY] [KEY=VALUE]...", help="A study's file or name, and keys for all its runs."),
    ] = None,
    config: ConfigFile = None,
    out: OutFolder = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Stratified cross-validation by patient.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Repeat training with N seeds.")] = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=[A,B]", help="A line for each value.")] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KEY=[A,B]", help="Keep the best on tuning.")] = None,
    choose_by: Annotated[str | None, typer.Option(metavar="METRIC", help="For --grid; auprc by default.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Tiny models on simulated records, on a CPU.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print a command for each missing run.")] = False,
) -> None:
    """Cross-validate, search, or run a study of the papers.

    It writes one table of all the runs. The same command resumes it.
    """
    from catchfm.base.schema import flat
    from catchfm.config import parse_overrides
    from catchfm.studies.study import run_study

    overrides = list(arguments or ())
    name = overrides.pop(0) if overrides and "=" not in overrides[0] else None
    if not (name or config or overrides or vary):
        raise UserError("Name a study, or a model with --config. `catchfm list` shows both.")
    given = parse_overrides(with_out(overrides, out))
    if config:
        given["config"] = config
    if grid:
        given["grid"] = flat(parse_overrides(grid, as_yaml=True))
    varied: dict[str, object] = {}
    for item in vary or ():
        varied |= flat(parse_overrides([item], as_yaml=True))
    options = {"folds": folds, "seeds": seeds, "choose_by": choose_by, "vary": varied or None}
    given_options = {key: value for key, value in options.items() if value is not None}
    run_study(name, given, given_options, small=small, dry_run=dry_run)


if __name__ == "__main__":
    run_tool(command)
