"""A model trained with members, attributes and values, and a later extract in which something of them has changed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import csv

import catchfm

PEOPLE = 1500
FIRST, END = np.datetime64("2012-01-01"), np.datetime64("2018-01-01")
DAYS = (END - FIRST).astype(int)


def dates(days):
    return pa.array(FIRST + np.minimum(days, DAYS).astype(int), mask=days >= DAYS)


def made_up():
    random = np.random.default_rng(0)
    dies = random.exponential(40 * 365, PEOPLE)
    leaves = (FIRST + random.exponential(10 * 365, PEOPLE).astype(int)).astype("M8[M]") + 1
    leaves = (leaves.astype("M8[D]") - 1 - FIRST).astype(int)
    members = {
        "id": np.arange(PEOPLE),
        "dob": FIRST - random.integers(40 * 365, 80 * 365, PEOPLE),
        "dod": dates(np.where(dies < leaves, dies, DAYS)),
        "enrol_start": np.full(PEOPLE, FIRST),
        "enrol_end": dates(leaves),
        "smoking": random.choice(["never", "former", "current"], PEOPLE),
    }
    who = random.integers(PEOPLE, size=25 * PEOPLE)
    day = random.integers(DAYS, size=len(who))
    code = random.choice(["ICD10CM/I10", "LOINC/777-3", "ICD10CM/C34.90"], len(who), p=[0.495, 0.495, 0.01])
    value = pa.array(random.normal(250, 50, len(who)).round(), mask=code != "LOINC/777-3")
    claims = pa.table({"subject_id": who, "time": dates(day), "code": code, "value": value})
    return pa.table(members), claims.filter(day < np.minimum(dies, leaves)[who])


MEMBERS, CLAIMS = made_up()


def files(folder, members=MEMBERS, claims=CLAIMS):
    csv.write_csv(members, folder / "members.csv")
    csv.write_csv(claims, folder / "claims.csv")
    paths = {"path": folder / "claims.csv", "people": folder / "members.csv", "cache": folder / "cache"}
    return {"data": {"source": "table", "attributes": ["smoking"], **paths}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return catchfm.run("lightgbm", files(folder) | {"evaluation.resamples": 0, "model.rounds": 3}, out=folder / "run")


def changed(table, name, where, value=None):
    column = pc.if_else(where, pa.scalar(None, table[name].type) if value is None else value, table[name])
    return table.set_column(table.column_names.index(name), name, column)


def after(table, name, day):
    return pc.greater(table[name], np.datetime64(day).item())


CHANGES = {
    "cover has lost its ends": ("cover", {"members": MEMBERS.drop_columns("enrol_end")}),
    "the file of members is cut short": ("cover", {"members": MEMBERS.slice(0, 1000)}),
    "deaths come a year late": ("death", {"members": changed(MEMBERS, "dod", after(MEMBERS, "dod", "2016-10-01"))}),
    "an attribute is half empty": (
        "attribute_smoking",
        {"members": changed(MEMBERS, "smoking", np.arange(PEOPLE) % 2 == 0)},
    ),
    "one category is renamed": (
        "values",
        {"members": changed(MEMBERS, "smoking", pc.equal(MEMBERS["smoking"], "current"), "daily")},
    ),
    "results stop": ("values", {"claims": changed(CLAIMS, "value", after(CLAIMS, "time", "2017-06-01"))}),
    "results are in another unit": (
        "values",
        {"claims": changed(CLAIMS, "value", True, pc.multiply(CLAIMS["value"], 1000))},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_would_alter_the_list_is_refused_by_name(run, tmp_path, change):
    name, tables = CHANGES[change]
    with pytest.raises(catchfm.UserError, match=rf"data.accept=\[{name}\]"):
        run.score(None, files(tmp_path, **tables))


def test_members_who_have_not_left_need_no_end_of_cover(run, tmp_path):
    members = MEMBERS.filter(after(MEMBERS, "enrol_end", "2017-12-30").fill_null(True)).drop_columns("enrol_end")
    claims = CLAIMS.filter(pc.field("subject_id").isin(members["id"]))
    assert run.score(None, files(tmp_path, members, claims)).table == run.score().table
