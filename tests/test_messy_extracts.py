"""One population as a table, spoilt in the ways that real extracts are: the list is the clean one's, or a refusal."""

import os
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from catchfm import UserError
from catchfm.config import load_config
from catchfm.runs.prepare import prepare
from catchfm.sources.convert import load_events
from catchfm.sources.simulator.config import MessConfig
from catchfm.sources.simulator.mess import add_mess
from tests.small_runs import small_settings, trained
from tests.sources.reading import table_of

LAST_DAY = "2013-12-31"
CODE, TIME = pc.field("code"), pc.field("time")
IS_FACT = pc.match_substring_regex(CODE, "^(MEDS_|Gender/|COVERAGE/)")


class Population:
    def __init__(self, folder):
        self.run = trained(folder)
        self.events = table_of(load_events(load_config("lightgbm", small_settings(folder)).data))
        self.list = self.run.score(LAST_DAY).table

    def settings(self, events, folder, **data):
        pq.write_table(events, folder / "events.parquet")
        return {"data": {"source": "table", "path": folder / "events.parquet", "cache": folder / "cache", **data}}

    def score(self, events, folder, as_of=LAST_DAY, **data):
        return self.run.score(as_of, self.settings(events, folder, **data))

    def cohort(self, events, folder, cohort=None, **data):
        config = load_config(None, self.settings(events, folder, **data) | {"cohort": cohort or {}}, with_model=False)
        return pq.read_table(prepare(config, page=folder / "data.html").cohort.rows_file)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return Population(tmp_path_factory.getbasetemp())


def during(first, last=None):
    days = datetime.fromisoformat(first), datetime.fromisoformat(last or "2100-01-01")
    return ~IS_FACT & (days[0] <= TIME) & (days[1] > TIME)


def thinned(events, which, share):
    """Only this share of those visits is left."""
    visit = events["subject_id"].to_numpy() * 7919 + events["time"].cast(pa.int64()).fill_null(0).to_numpy() // 10**9
    marked = events.append_column("kept", pa.array(visit * 2654435761 % 1009 < share * 1009))
    return marked.filter(~which | pc.field("kept")).drop_columns("kept")


def of_system(system):
    return pc.starts_with(CODE, f"{system}/")


def harmless(events, random):
    mess = MessConfig(
        run_out_months=int(random.integers(0, 12)),
        run_out_share=random.uniform(0.02, 0.3),
        repeats=random.choice([0, 0.1, 1]),
        strays=random.choice([0, 0.001]),
        renamed_from=random.choice([None, "2010-03-15", "2013-07-01"]),
        renamed_to=str(random.choice(["9", "ICD-9-CM", "http://hl7.org/fhir/sid/icd-9-cm"])),
    )
    messy = add_mess(events, mess, seed=int(random.integers(1000)))
    return messy.take(random.permutation(len(messy)))


def harmful(events, random, kind):
    day = f"2013-{random.integers(2, 12):02}-{random.choice([1, 14]):02}"
    system = of_system(random.choice(["ICD9CM", "NHIDRUG", "NHIORDER"]))
    return [
        lambda: thinned(events, during(day), random.uniform(0, 0.4)),
        lambda: events.filter(~(system & during(day))),
        lambda: events.filter(~(system & during("1900-01-01", day))),
        lambda: events.filter(~system),
        lambda: events.filter(~during("2012-03-01", "2012-06-01")),
        lambda: events.filter(~during("1900-01-01", "2011-06-01")),
        lambda: events.filter(~pc.starts_with(CODE, str(random.choice(["MEDS_BIRTH", "MEDS_DEATH"])))),
        lambda: events.filter(~of_system(random.choice(["Gender", "COVERAGE"]))),
        lambda: add_mess(events, MessConfig(renamed_from=day, renamed_to="DX2")),
        lambda: add_mess(events, MessConfig(renamed_from=day, renamed_system="NHIDRUG", renamed_to="RX")),
    ][kind]()


@pytest.mark.parametrize("seed", range(20))
def test_a_harmless_variation_gives_the_clean_list(clean, tmp_path, seed):
    messy = harmless(clean.events, np.random.default_rng(seed))
    assert clean.score(messy, tmp_path, as_of=None).table == clean.list


@pytest.mark.parametrize("seed", range(20))
def test_a_mess_that_would_change_the_list_is_refused(clean, tmp_path, seed):
    random = np.random.default_rng(seed)
    messy = add_mess(harmful(clean.events, random, seed % 10), MessConfig(repeats=0.1, strays=0.001), seed=seed)
    with pytest.raises(UserError, match=r"data\.(accept|end|systems)"):
        clean.score(messy, tmp_path)


def test_a_run_out_is_scored_on_its_last_complete_day(clean, tmp_path):
    messy = thinned(clean.events, during("2013-07-01"), 0.08)
    ranking = clean.score(messy, tmp_path, as_of=None)
    assert (ranking.as_of, ranking.table) == (date(2013, 6, 30), clean.run.score("2013-06-30").table)
    with pytest.raises(UserError, match="complete only up to 2013-06-30"):
        clean.score(messy, tmp_path)
    assert clean.score(messy, tmp_path, end=LAST_DAY).as_of == date(2013, 12, 31)


@pytest.mark.parametrize(("first_thin_day", "share"), [("2013-02-01", 0.08), ("2013-12-04", 0)])
def test_an_outcome_window_that_is_not_complete_is_not_used(clean, tmp_path, first_thin_day, share):
    thin = thinned(clean.events, during(first_thin_day), share)
    follow_up = ["days_to_outcome", "days_to_death", "days_to_end", "weight"]
    whole, rows = (clean.cohort(events, tmp_path).drop_columns(follow_up) for events in (clean.events, thin))
    assert rows.to_pylist() == whole.filter(pc.field("last_day") < date(2011, 12, 31)).to_pylist() != whole.to_pylist()


def test_strays_leave_the_outcome_windows_and_labels(clean, tmp_path):
    strays = add_mess(clean.events, MessConfig(strays=0.005))
    columns = ["subject_id", "prediction_time", "boolean_value", "history_days"]
    rows, whole = (clean.cohort(events.filter(~of_system("COVERAGE")), tmp_path) for events in (strays, clean.events))
    assert rows.select(columns).to_pylist() == whole.select(columns).to_pylist()


def test_a_feed_that_stops_is_drawn_and_then_refused_until_a_key_settles_it(clean, tmp_path):
    messy = clean.events.filter(~(of_system("NHIORDER") & during("2013-03-01")))
    with pytest.raises(UserError, match=r"NHIORDER codes stop in March 2013.*data.end=2013-02-28.*=\[nhiorder\]"):
        clean.cohort(messy, tmp_path)
    assert "The NHIORDER codes stop in March 2013." in (tmp_path / "data.html").read_text()
    assert (
        0
        < len(clean.cohort(messy, tmp_path, end="2013-02-28"))
        < len(clean.cohort(messy, tmp_path, accept=["NHIORDER"]))
    )


@pytest.mark.parametrize(("code", "fact"), [("MEDS_DEATH", "death"), ("Gender/", "sex"), ("NHIDRUG/", "nhidrug")])
def test_a_missing_fact_is_named_and_can_be_accepted(clean, tmp_path, code, fact):
    messy = clean.events.filter(~pc.starts_with(CODE, code))
    with pytest.raises(UserError, match=rf"data.accept=\[{fact}\]"):
        clean.score(messy, tmp_path)
    assert len(clean.score(messy, tmp_path, accept=[fact]).table) > 0.9 * len(clean.list)


def test_ten_people_get_their_own_risks(clean, tmp_path):
    chosen = clean.list.slice(0, 10).select(["subject_id", "risk"])
    few = clean.events.filter(pc.field("subject_id").isin(chosen["subject_id"].cast(pa.int64())))
    assert clean.score(few, tmp_path).table.select(["subject_id", "risk"]) == chosen


def test_a_run_writes_the_page_on_its_extract(clean):
    page = (clean.run.path / "data.html").read_text()
    assert "The records are complete from 2008-01-01 to 2013-12-31." in page


def test_leavers_with_no_record_of_leaving_are_not_kept_for_five_years(clean, tmp_path):
    messy = add_mess(clean.events, MessConfig(leavers=0.1, cover=False))
    rows, earlier = clean.cohort(messy, tmp_path), clean.cohort(messy, tmp_path, cohort={"seen_within_months": 60})
    assert pc.max(rows["days_since_visit"]).as_py() <= 731 < pc.max(earlier["days_since_visit"]).as_py()


def test_an_input_replaced_under_the_same_size_and_time_gives_the_new_list(clean, tmp_path):
    first = clean.list["subject_id"][0].as_py()
    file = tmp_path / "events.csv"
    settings = {"data": {"source": "table", "path": file, "cache": tmp_path / "cache"}}
    listed = []
    for code in ("401.9", "162.9"):
        csv.write_csv(clean.events, file)
        file.write_text(f"{file.read_text()}{first},2013-06-01,ICD9CM/{code}\n")
        os.utime(file, ns=(0, 0))
        listed.append(first in clean.run.score(LAST_DAY, settings).table["subject_id"].to_pylist())
    assert listed == [True, False]


def test_what_most_people_have_from_before_the_start_is_history_and_no_stray(clean, tmp_path):
    people = clean.events["subject_id"].unique()
    days = np.datetime64("1995-01-01", "us") + np.arange(len(people)) * np.timedelta64(2, "D")
    old = pa.table({"subject_id": people, "time": days, "code": pa.repeat("ICD9CM/401.9", len(people))})
    with_old = pa.concat_tables([clean.events, old.cast(clean.events.schema)])
    read = [clean.score(events, tmp_path).codes["events"] for events in (clean.events, with_old)]
    assert read[1] - read[0] > 0.9 * len(clean.list)
