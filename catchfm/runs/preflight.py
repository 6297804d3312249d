"""Finds what mistakes it can before torch is imported, which takes seconds."""

from pathlib import Path

from catchfm.base import urls
from catchfm.base.outputs import require_writable
from catchfm.base.ranks import FIRST_RANK
from catchfm.cohort.config import as_list
from catchfm.cohort.tasks import expand, read_task
from catchfm.config import Config, Overrides, load_config
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.sources.inputs import input_files, people_files, source_kind
from catchfm.training.registry import plugin_module


def checked_config(file: str | None, overrides: Overrides) -> Config:
    """A run's config. The model's own keys are checked last, as they need its plugin."""
    if FIRST_RANK:
        config = load_config(file, overrides, with_model=False)
        plugin_module(config.model.get("name"))
        for task in expand(as_list(config.cohort.task)):
            read_task(task)
        require_writable(Path(config.out))
        _check_records(config.data)
    return load_config(file, overrides)


def _check_records(data: DataConfig) -> None:
    if data.source == PREPARED or urls.scheme(data.path) or urls.scheme(data.people):
        return
    files = input_files(data)
    if source_kind(data) not in ("simulated", "meds"):
        from catchfm.sources.tables.source import check_openings

        check_openings(data, Path(data.path or "").expanduser(), files, people_files(data))
