from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.cohort import assemble
from catchfm.cohort.build import load_cohort, load_cohorts, task_configs
from catchfm.cohort.config import CohortConfig
from catchfm.config import load_config, portable
from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from tests.cohort.clinic import DEATH, LUNG, Clinic, design, person


@pytest.mark.parametrize("name", ["population", "matched"])
def test_tasks_are_built_together_as_each_would_be_alone(tmp_path, monkeypatch, name):
    data = DataConfig(cache=str(tmp_path / "together"), patients=600)
    events = load_events(data)
    config = design(name, task=["lung", "stroke", "ovarian"])
    together = load_cohorts(events, data, config)
    assert list(together) == ["lung", "stroke", "ovarian"]
    with pytest.raises(UserError, match="Each split needs cases"):
        together["ovarian"].require_cases()

    for task, single in task_configs(config).items():
        alone = load_cohort(events, replace(data, cache=str(tmp_path / task)), single)
        assert alone.audit == together[task].audit
        for file in alone.path.glob("*.parquet"):
            assert pq.read_table(file) == pq.read_table(together[task].path / file.name)
    monkeypatch.delattr(assemble, "write_cohorts")
    assert {task: load_cohort(events, data, single) for task, single in task_configs(config).items()} == together


def test_each_label_file_is_a_task_with_follow_up_from_the_records(tmp_path):
    clinic = Clinic(tmp_path, {"ill": person(f"2009-01-10 {LUNG}", f"2009-01-20 {DEATH}"), "well": person()})
    files = [tmp_path / "first.parquet", tmp_path / "second.parquet"]
    for file, labels in zip(files, ([True, False], [False, True]), strict=True):
        times = [datetime(2008, 12, 31)] * 2
        pq.write_table(pa.table({"subject_id": clinic.names, "prediction_time": times, "boolean_value": labels}), file)
    columns = ["boolean_value", "weight", "days_to_outcome", "days_to_death", "days_to_end"]

    def rows(**settings):
        cohorts = load_cohorts(clinic.events, clinic.data, CohortConfig(labels=files, **settings))
        tables = {name: cohort.rows("held_out").select(columns) for name, cohort in cohorts.items()}
        return {name: [tuple(row.values()) for row in table.to_pylist()] for name, table in tables.items()}

    assert rows() == {
        "first": [(True, 1, None, 20, 730), (False, 1, None, None, 730)],
        "second": [(False, 1, None, 20, 730), (True, 1, None, None, 730)],
    }
    assert rows(task="lung")["first"][0] == (True, 1, 10, 20, 730)


def test_lists_on_the_command_line():
    def config(*overrides):
        return load_config(None, overrides, with_model=False)

    assert config("cohort.task=[Liver]").cohort == config("cohort.task=liver").cohort
    cancers = task_configs(config("cohort.task=[cancers,lung]").cohort)
    assert len(cancers) == 12
    assert not cancers.keys() & {"any_cancer", "stroke"}
    recorded = portable(config("cohort.labels=[a.parquet,b.parquet]"))["cohort"]
    assert (recorded["task"], recorded["labels"]) == (None, [str(Path(f"{name}.parquet").resolve()) for name in "ab"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["a/x.parquet", "b/x.parquet"]}, "named x"),
        ({"labels": "x.parquet", "task": "cancers"}, "only one outcome"),
        ({"task": "cancers", "folds": 2, "fold": 1}, "one task at a time"),
    ],
)
def test_tasks_that_cannot_share_a_run_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        task_configs(CohortConfig(**settings))
