"""The size of a partition changes no result, and a crash loses no finished one."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.base import cache, digests, storage
from catchfm.base.partitions import grouped, resumable
from catchfm.cohort.build import eligible
from catchfm.config import load_config
from catchfm.data.shards import KIND
from catchfm.errors import UserError
from catchfm.runs.prepare import prepare
from catchfm.sources import rows, shuffle
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from tests.partitions.extract import read
from tests.sources.reading import converted, dropped, listed, valued

SMALL = {"data.partition_events": 20_000}


def prepared(*layers):
    return prepare(load_config(None, {key: value for each in layers for key, value in each.items()}, with_model=False))


def records(shards):
    """Each patient's, with the kinds of value by name."""
    found = shards.read(np.arange(len(shards.index)))
    return np.delete(found, KIND, 1).tolist(), shards.kinds.take(found[:, KIND]).to_pydict()


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return round(value, 8) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def keys(extract, tmp_path_factory):
    return extract | {"data.cache": tmp_path_factory.mktemp("cache")}


def test_events_and_shards_are_those_of_one_partition(keys):
    whole, parted = prepared(keys), prepared(keys, SMALL)
    assert len(whole.events.partitions) == 1 and len(parted.events.partitions) > 2
    assert valued(parted.events) == valued(whole.events)
    assert parted.events.codes == whole.events.codes
    assert parted.events.info["account"]["table rows"] == whole.events.info["account"]["table rows"]
    assert parted.events.visits_by_month == whole.events.visits_by_month
    assert records(parted.shards) == records(whole.shards)
    assert whole.cohort.audit["patients_left_silently"]
    today = [eligible(each.events, each.config.data, each.config.cohort, "last") for each in (whole, parted)]
    assert today[0] == today[1]


@pytest.mark.parametrize(
    "rules",
    [
        {"cohort.task": ["lung", "liver"]},
        {"cohort.design": "matched"},
        {"cohort.design": "lumic_paper", "cohort.folds": 3, "cohort.fold": 1},
        {"cohort.labels": "lung.parquet"},
    ],
)
def test_a_cohort_and_its_audit_are_those_of_one_partition(keys, rules, tmp_path, monkeypatch):
    if "cohort.labels" in rules:
        monkeypatch.chdir(tmp_path)
        shutil.copyfile(prepared(keys).cohort.rows_file, rules["cohort.labels"])
    whole, parted = prepared(keys, rules), prepared(keys, rules, SMALL)
    for one, other in zip(whole.cohorts.values(), parted.cohorts.values(), strict=True):
        assert rounded(one.audit) == rounded(other.audit)
        assert len(read(one.rows_file))
        for file in one.path.glob("*.parquet"):
            assert read(file).to_pydict() == read(other.path / file.name).to_pydict()


def test_a_window_in_a_recipe_sees_the_whole_table(tmp_path):
    drop = "{repeated: 'count(*) OVER (PARTITION BY own.code) > 1'}"
    (recipe := tmp_path / "recipe.yaml").write_text(f"extends: table\ntables: {{table: {{drop: {drop}}}}}")
    files = {"a.csv": "subject_id,time,code\n1,2010-01-01,A\n2,2010-01-01,B\n3,2010-01-01,C\n4,2010-01-01,A\n"}
    assert listed(converted(tmp_path, recipe, files, partition_events=1)).keys() == {"2", "3"}


def test_meds_files_that_share_a_patient_or_lack_a_column_are_merged(tmp_path):
    def write(name, subjects, days, codes, **values):
        times = pa.array(np.array(days, "M8[us]"), from_pandas=True)
        pq.write_table(pa.table({"subject_id": subjects, "time": times, "code": codes, **values}), folder / name)

    (folder := tmp_path / "meds" / "data").mkdir(parents=True)
    write("a.parquet", [1, 2], ["2010-01-02", "NaT"], ["LOCAL/a", "LOCAL/b"])
    write("b.parquet", [3, 1], ["2010-01-03", "2010-01-01"], ["LOCAL/b", "LOCAL/c"], numeric_value=[1.5, None])
    events = converted(tmp_path, "meds", folder.parent, partition_events=1)
    assert valued(events) == {"1": ["2010-01-01 LOCAL/c", "2010-01-02 LOCAL/a"], "3": ["2010-01-03 LOCAL/b 1.5"]}
    assert dropped(events) == {"with no date": 1}


@pytest.mark.parametrize("source", ["meds", "table"])
def test_a_patient_with_too_many_events_is_refused(tmp_path, monkeypatch, source):
    monkeypatch.setattr(rows, "EVENTS_PER_PATIENT", 5)
    monkeypatch.setattr(shuffle, "BATCH_ROWS", 1)
    (folder := tmp_path / "in" / "data").mkdir(parents=True)
    for number in range(2):
        days = np.datetime64("2010-01-01", "us") + np.arange(3 * number, 3 * number + 3) * np.timedelta64(1, "D")
        pq.write_table(pa.table({"subject_id": [7] * 3, "time": days, "code": ["A"] * 3}), folder / f"{number}.parquet")
    with pytest.raises(UserError, match="limit of 5 events"):
        converted(tmp_path, source, folder.parent, partition_events=3)


def test_every_stage_goes_on_from_its_finished_partitions(extract, keys, tmp_path, monkeypatch):
    finished = []
    seal = storage.seal

    def seal_or_crash(folder, source=""):
        if folder.parent.name == "files":
            finished.append(folder)
            if len(finished) % 3 == 0:
                raise KeyboardInterrupt
        seal(folder, source)

    expected = prepared(keys, SMALL)
    monkeypatch.setattr(pa, "cpu_count", lambda: 1)
    monkeypatch.setattr(storage, "seal", seal_or_crash)
    crashes = []
    for _ in range(30):  # each try finishes two jobs, and a stage has more
        try:
            data = prepared(extract, SMALL, {"data.cache": tmp_path})
            break
        except KeyboardInterrupt:
            crashes += [entry.path.name for entry in cache.held(tmp_path) if "unfinished" in entry.path.name]
    assert len(set(crashes)) == 3  # events, cohort and shards
    assert data.digest == expected.digest
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == ["cohort", "events", "shards"]


def test_work_is_taken_up_only_where_it_was_left_and_for_the_same_key(tmp_path):
    def calls(folder, key):
        called = []
        with pytest.raises(KeyboardInterrupt), resumable(folder, key, None) as work:
            work.map("Working", lambda item, _: called.append(item), [1, 2])
            raise KeyboardInterrupt
        return called

    assert calls(tmp_path / "work", "a") == [1, 2]
    assert calls(tmp_path / "work", "a") == []
    assert calls(shutil.copytree(tmp_path / "work", tmp_path / "copy"), "a") == [1, 2]
    assert calls(tmp_path / "work", "b") == [1, 2]


def test_parts_of_a_file_that_was_touched_since_are_read_again(tmp_path, monkeypatch):
    file = tmp_path / "a.csv"
    text = "subject_id,time,code\n1,2010-01-01,A\n"
    file.write_text(text)
    data = DataConfig(source="table", path=str(file), cache=str(tmp_path / "cache"))
    digest = digests.content_digest
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(digests, "content_digest", lambda *a: (digest(*a), file.write_text(text.replace("A", "B")))[0])
        patch.setattr("catchfm.sources.dataset.Dataset.finish", lambda _: 1 / 0)
        load_events(data)
    file.write_text(text)
    assert listed(load_events(data)) == {"1": ["2010-01-01 A"]}


def test_groups_end_as_soon_as_they_are_full():
    assert grouped([3, 3, 9, 1], 5) == [range(2), range(2, 3), range(3, 4)]
    assert grouped([], 5) == []
