"""Messages and progress bars, on standard error. They hold counts, never a patient's ID or row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from catchfm.base.ranks import FIRST_RANK

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, quiet=not FIRST_RANK)


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar while the block runs, and yield the function that advances it."""
    columns = TextColumn("{task.description:<26}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
        bar.update(task, total=1, completed=1)
