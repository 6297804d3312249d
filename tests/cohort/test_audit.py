from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.stats import mannwhitneyu

from catchfm.cohort.build import load_cohort
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from tests.cohort.clinic import LUNG, Clinic, design, person


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    data = DataConfig(patients=4000, cache=str(tmp_path_factory.mktemp("simulated")))
    events = load_events(data)
    return lambda name, **settings: load_cohort(events, data, design(name, **settings))


@pytest.mark.parametrize("name", ["population", "matched"])
def test_an_honest_cohort_is_usable_and_gives_nothing_away(simulated, name):
    cohort = simulated(name)
    cohort.require_cases()
    assert cohort.audit["shortcuts"] == cohort.audit["giveaways"] == []


def test_matching_balances_what_the_population_does_not(simulated):
    differences = {
        name: {row["name"]: abs(row["standardised_difference"]) for row in simulated(name).audit["balance"]}
        for name in ("population", "matched")
    }
    assert differences["population"]["age"] > 0.7
    assert max(differences["matched"].values()) < 0.3
    sets = defaultdict(set)
    for row in pq.read_table(simulated("matched").rows_file).to_pylist():
        sets[row["match_id"]].add((row["split"], row["sex"], row["prediction_time"]))
    assert set(map(len, sets.values())) == {1}


def test_balance_equals_numpy(simulated):
    rows = pq.read_table(simulated("population").rows_file)
    label, visits = rows["boolean_value"].to_numpy(), rows["visits"].to_numpy()
    cases, controls = visits[label], visits[~label]
    difference = (cases.mean() - controls.mean()) / np.sqrt((cases.var(ddof=1) + controls.var(ddof=1)) / 2)
    assert simulated("population").audit["balance"][-1] == pytest.approx(
        {"name": "visits", "cases": cases.mean(), "controls": controls.mean(), "standardised_difference": difference}
    )


def test_the_neoplasm_shortcut_of_catchfm_paper_is_found(simulated):
    audit = simulated("catchfm_paper", pretrain_fraction=0).audit
    top = audit["shortcuts"][0]
    assert (top["description"], top["controls"]) == ("Neoplasms", 0)
    assert audit["giveaways"][0]["share"] >= top["case_share"] - 1e-9 > 0.1


def test_the_work_up_and_index_dates_of_lumic_paper_are_measured(simulated):
    cohort = simulated("lumic_paper")
    found = {row["name"]: row for row in cohort.audit["giveaways"]}
    assert found["work_up"]["auroc"] > 0.55
    rows = cohort.rows("train").to_pylist() + cohort.rows("tuning").to_pylist()
    cases, controls = (
        [row["index_date"].toordinal() for row in rows if row["boolean_value"] is c] for c in (True, False)
    )
    assert found["index_date"]["auroc"] == pytest.approx(mannwhitneyu(controls, cases)[0] / len(cases) / len(controls))


def test_a_shortcut_is_in_the_input_of_one_class_only_and_not_owed_to_age(tmp_path):
    def case(number):
        events = [f"2008-02-02 ICD9CM/786.{number % 10}", "2008-02-02 NHIORDER/A", "2008-02-02 NHIORDER/B"]
        return person(*events, "2009-02-02 NHIORDER/IN_GAP", f"2010-02-02 {LUNG}", since="2007-06-01")

    patients = {f"case {number}": case(number) for number in range(30)}
    patients |= {f"well {number}": person(since="2007-06-01") for number in range(1500)}
    patients |= {f"young {n}": person("2008-02-02 ICD9CM/650", born="1985-01-01") for n in range(1500)}
    patients |= {"also B": person("2008-02-02 NHIORDER/B"), "held out": person("2008-02-02 NHIORDER/A")}
    audit = (
        Clinic(tmp_path, patients, splits=dict.fromkeys(patients, "train") | {"held out": "held_out"}).cohort().audit
    )
    whole = {(row["level"], row["code"]) for row in audit["shortcuts"] if row["case_share"] == 1}
    assert whole == {("code", "NHIORDER/A"), ("heading", "ICD9CM/786"), ("chapter", "ICD 780-799, R00-R99")}
    assert {row["controls"] for row in audit["shortcuts"]} == {0}
    assert [(row["name"], row["share"]) for row in audit["giveaways"]] == [("shortcuts", 1)]
