import json
import shutil

import pyarrow.compute as pc
import pytest
from pyarrow import csv

import catchfm
from catchfm import UserError
from catchfm.config import load_config
from catchfm.sources.convert import load_events
from tests.small_runs import read, small_settings, trained
from tests.sources.reading import table_of

BEFORE, NOW = "2012-12-31", "2013-12-31"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.getbasetemp())


def flagged(ranking):
    return set(ranking.table.filter(ranking.table["flagged"])["subject_id"].to_pylist())


def test_the_second_list_says_who_is_new_still_there_or_dropped_and_why(run, tmp_path):
    first, file = run.score(BEFORE, top=60), tmp_path / "list.csv"
    first.write(file)
    second = run.score(NOW, top=60, previous=file, reasons=1)
    before, now = flagged(first), flagged(run.score(NOW, top=60))
    rows = second.table.to_pylist()
    with_status = {
        status: {row["subject_id"] for row in rows if row["status"] == status} for status in ("new", "still", "dropped")
    }
    assert with_status == {"new": now - before, "still": now & before, "dropped": before - now}
    why = {(row["why_dropped"], row["rank"] is None) for row in rows if row["status"] == "dropped"}
    assert {("risk below the cut", False), ("died", True), ("already diagnosed", True)} <= why
    second.write(file)
    assert run.score(NOW, top=60, previous=file).counts.items() >= {"new": 0, "still": 60, "dropped": 0}.items()
    record = json.loads((tmp_path / "list.csv.json").read_text())
    assert (record["as_of"], record["model"]["plugin"], record["extract"]["patients"]) == (NOW, "lightgbm", 2000)
    assert record["dropped"] == len(before - now)


@pytest.mark.parametrize(
    "form", ["subject_id\n{0}\n{1}\n", "Screened so far\nMember ID;Date\n{0}.0;x\n\n{1}.0;y\nleft;z\n"]
)
def test_people_who_were_screened_give_their_places_to_the_next(run, tmp_path, form):
    people = run.score(NOW).table["subject_id"].to_pylist()
    (tmp_path / "screened.csv").write_text(form.format(*people))
    ranking = run.score(NOW, top=10, exclude=tmp_path / "screened.csv")
    assert ranking.table["subject_id"].to_pylist() == people[2:]
    assert (flagged(ranking), ranking.ineligible["in the file of --exclude"]) == (set(people[2:12]), 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("subject_id,note\nA1,x\nA2,y\n", "None of the 2 people"),
        ("subject_id,task\n5,liver\n", "none of this run's tasks"),
        ("subject_id,flagged\n5,maybe\n", "neither true nor false"),
        ("name,date\nA,B\n", "no header with the columns subject_id"),
    ],
)
def test_a_file_that_cannot_mean_these_people_is_refused(run, tmp_path, content, cause):
    (tmp_path / "file.csv").write_text(content)
    with pytest.raises(UserError, match=cause):
        run.score(NOW, exclude=tmp_path / "file.csv")


def test_a_model_folder_alone_reads_new_records_by_its_own_recipe(tmp_path, tmp_path_factory):
    settings = small_settings(tmp_path_factory.getbasetemp())
    events = table_of(load_events(load_config("lightgbm", settings).data))
    ids = pc.utf8_lpad(events["subject_id"].cast("string"), 6, "0")
    csv.write_csv(events.set_column(0, "member", ids), tmp_path / "claims.csv")
    (tmp_path / "ours.yaml").write_text("extends: table\ncolumns: {subject_id: member}")
    records = {"data.path": tmp_path / "claims.csv", "data.cache": tmp_path / "cache"}
    source = {"data.source": tmp_path / "ours.yaml", "model.rounds": 3, "evaluation.resamples": 0}
    run = catchfm.run("lightgbm", records | source, out=tmp_path / "run")
    expected = run.score().table
    (tmp_path / "ours.yaml").unlink()
    alone = catchfm.load(shutil.copytree(run.path / "model", tmp_path / "handed over"))
    assert alone.score(settings=records).table == run.score().table == expected

    source_ids = read(run.path / "subject_ids.parquet")
    assert pc.all(pc.is_in(read(run.path / "predictions.parquet")["subject_id"], source_ids["subject_id"])).as_py()
    (tmp_path / "screened.csv").write_text("subject_id,note\n7,x\n")
    with pytest.raises(UserError, match="lost their leading zeros"):
        run.score(exclude=tmp_path / "screened.csv")
