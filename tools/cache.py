"""Shows the copies of patient data in data.cache, and deletes those that no run uses."""

from typing import Annotated

import typer

from catchfm.cli import ConfigFile, run_tool


def command(
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="data.cache=DIR.")] = None,
    config: ConfigFile = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what no run and no process uses.")] = False,
) -> None:
    """Show what the cache holds, or prune it."""
    from catchfm.base import cache
    from catchfm.config import load_config

    folder = load_config(config, overrides or (), with_model=False).cache
    if prune:
        print(f"Deleted {cache.amount(cache.prune(folder))}.")
    held = cache.held(folder)
    rows = [("Entry", "Size", "Last use", "Source", "Used by")] if held else []
    for entry in held:
        users = [*map(str, entry.runs), *(["a running process"] if entry.is_open else [])]
        used = f"{entry.last_use:%Y-%m-%d %H:%M}"
        rows.append((entry.path.name, cache.megabytes(entry.size), used, entry.source or "-", ", ".join(users) or "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"{folder} holds {cache.amount(held)}.")
    if unused := [entry for entry in held if entry.is_unused]:
        print(f"--prune would delete {cache.amount(unused)}.")


if __name__ == "__main__":
    run_tool(command)
