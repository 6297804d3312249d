import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events
from catchfm.sources.simulator.config import SimulatorConfig
from catchfm.sources.simulator.population import descriptions, simulate
from catchfm.sources.simulator.truth import true_risk

OUTCOMES = {"lung": "162", "liver": "155", "pancreatic": "157", "heart_attack": "410", "stroke": r"43[34]\.\d1"}
RECORD = "ICD9|NHI"
NEVER = np.datetime64("2200-01-01")
SPARSE = {"patients": 30_000, "visit_rate": 0.05, "background_codes": 20}  # many outcomes for little time


def chunks(patients=200, seed=0, **settings):
    return simulate(DataConfig(patients=patients, seed=seed, simulator=SimulatorConfig(**settings)))


def events_of(**settings):
    return pa.concat_tables(chunk.events for chunk in chunks(**settings))


@cache
def population(patients=4000, **settings):
    made = list(chunks(patients, **settings))
    events = pa.concat_tables(chunk.events for chunk in made).combine_chunks()
    code = events["code"].chunk(0)
    return SimpleNamespace(
        size=patients,
        truth=pa.concat_tables(chunk.truth for chunk in made),
        person=events["subject_id"].to_numpy() - 1,
        day=events["time"].to_numpy().astype("datetime64[D]"),
        code=code.indices.to_numpy(),
        names=code.dictionary.to_pylist(),
    )


def matches(people, pattern):
    return np.array([re.match(pattern, name) is not None for name in people.names])[people.code]


def first(people, pattern):
    found, days = matches(people, pattern), np.full(people.size, NEVER)
    days[people.person[found][::-1]] = people.day[found][::-1]
    return days


def count(people, pattern, after=None, until=None):
    found = matches(people, pattern)
    if after is not None:
        found &= (people.day > after[people.person]) & (people.day <= until[people.person])
    return np.bincount(people.person[found], minlength=people.size)


def cohort(people, task, gap=12, horizon=12):
    """Labels from the written events alone: everyone covered on a 31 December and undiagnosed until after the gap."""
    diagnosis, start = first(people, f"ICD9CM/{OUTCOMES[task]}"), first(people, "COVERAGE/start")
    end = first(people, "COVERAGE/end")
    januaries = np.arange("2005-01", "2012-02", 12, dtype="datetime64[M]")[:, None]
    t, opens, closes = ((januaries + months).astype("datetime64[D]") - 1 for months in (0, gap, gap + horizon))
    year, person = np.nonzero((start <= t) & (end > t) & (diagnosis > opens))
    rows = pa.table({"subject_id": person + 1, "prediction_time": t[year, 0].astype("datetime64[us]")})
    return rows, diagnosis[person] <= closes[year, 0]


def ages(people, rows):
    born = first(people, "MEDS_BIRTH")[rows["subject_id"].to_numpy() - 1]
    return (rows["prediction_time"].to_numpy() - born) / np.timedelta64(365, "D")


def stored(truth, folder):
    (folder / "metadata").mkdir(exist_ok=True)
    pq.write_table(truth, folder / "metadata" / "true_risk.parquet")
    return Events(folder)


def test_the_seed_and_the_world_decide_the_events():
    assert events_of().equals(events_of())
    assert not events_of().equals(events_of(seed=1))
    assert not events_of().equals(events_of(world=1))


def test_chunks_hold_whole_patients_in_order_and_do_not_grow_with_the_population():
    people = population()
    step = np.diff(people.person)
    assert set(step) == {0, 1}
    assert not (people.day[1:] < people.day[:-1])[step == 0].any()
    assert len(next(chunks(patients=10**9)).events) == len(next(chunks(patients=4000)).events) < 1_000_000


def test_records_lie_within_life_cover_and_the_calendar():
    people = population()
    for status in ("MEDS_BIRTH", "Gender/", "COVERAGE/start"):
        assert (count(people, status) == 1).all()
    birth, start, end, death = (first(people, s) for s in ("MEDS_BIRTH", "COVERAGE/s", "COVERAGE/e", "MEDS_DEATH"))
    assert (birth <= start).all()
    assert (end == death)[death < NEVER].all()
    assert 0 < (death < NEVER).sum() < (end < NEVER).sum()
    record = matches(people, f"{RECORD}|REGISTRY")
    day, person = people.day[record], people.person[record]
    assert ((start[person] <= day) & (day <= end[person])).all()
    assert (str(day.min()), str(day.max())) == ("2004-01-01", "2013-12-31")


@pytest.mark.parametrize("settings", [{}, {"patients": 50, "world": 3, "background_codes": 20_000}])
def test_every_code_is_well_spelt_and_described(settings):
    spelling = r"(REGISTRY/)?ICD9CM/[V\d]\d\d(\.\d\d?)?|ICD9Proc/\d\d\.\d\d?|NHIDRUG/\w{10}|NHIORDER/\d{5}[A-Z]"
    names = [name for name in population(**settings).names if not re.match("MEDS|Gender|COVERAGE", name)]
    assert len(names) > settings.get("background_codes", 6000)
    assert all(re.fullmatch(spelling, name) for name in names)
    assert set(names) <= descriptions().keys()
    assert descriptions()["ICD9CM/162.9"] == "Malignant neoplasm of bronchus and lung, unspecified"


def test_lengths_and_frequencies_have_long_tails():
    people = population()
    lengths, born = count(people, RECORD), first(people, "MEDS_BIRTH")
    assert 300 < lengths.mean() < 370
    assert np.quantile(lengths, 0.99) > 4 * np.median(lengths)
    young = (born > np.datetime64("1975")) & (born < np.datetime64("1995"))
    assert lengths[born < np.datetime64("1950")].mean() > 1.5 * lengths[young].mean()
    frequency = np.sort(np.bincount(people.code))[::-1]
    assert 0.7 < np.log10(frequency[200] / frequency[2000]) < 1.6


def test_settings_scale_visits_years_and_incidence():
    assert 2.5 < len(events_of(visit_rate=3)) / len(events_of()) < 3.5
    assert str(first(population(patients=100, years=3), RECORD).min()).startswith("2011")
    assert not count(population(patients=500, incidence_scale=0), f"ICD9CM/({'|'.join(OUTCOMES.values())})").any()


def test_a_cancer_has_a_prodrome_a_work_up_a_certificate_and_a_toll():
    people, days = population(), np.timedelta64(1, "D")
    diagnosis = first(people, "ICD9CM/162")
    case = (diagnosis < NEVER) & (diagnosis > first(people, "COVERAGE/start") + 1500 * days)

    def before(pattern, since, until):
        return count(people, pattern, diagnosis - since * days, diagnosis - until * days)[case]

    assert before("ICD9CM/786.2", 730, 365).mean() > 3 * before("ICD9CM/786.2", 1495, 1130).mean() > 0
    work_up = r"ICD9CM/(793\.11|786\.6|518\.89|511\.9)"
    assert (before(work_up, 95, 0) > 0).mean() > 0.9
    assert count(people, work_up)[diagnosis == NEVER].any()
    certificate = first(people, "REGISTRY/ICD9CM/162")
    assert (certificate >= diagnosis).all()
    assert 0.75 < (certificate[case] < NEVER).mean() < 1
    died = first(people, "MEDS_DEATH") < NEVER
    assert died[case].mean() > 2 * died[~case].mean()
    assert (first(people, "ICD9CM/(14|15[34]|174)") < diagnosis)[case].any()


@pytest.mark.parametrize(
    ("task", "gap", "horizon", "settings"),
    [
        *((task, 12, 12, {}) for task in OUTCOMES),
        ("lung", 0, 2, {}),
        ("pancreatic", 6, 18, {}),
        ("liver", 12, 12, {"world": 1, "signal_strength": 1.5}),
        ("lung", 12, 12, {"null_outcomes": True}),
    ],
)
def test_true_risk_is_calibrated(tmp_path, task, gap, horizon, settings):
    people = population(**SPARSE, **settings)
    rows, label = cohort(people, task, gap, horizon)
    risk = true_risk(stored(people.truth, tmp_path), task, rows, gap, horizon)
    band = np.digitize(risk, [0.003, 0.01, 0.03, 0.1, 0.3])
    observed, expected, variance = (np.bincount(band, weights) for weights in (label, risk, risk * (1 - risk)))
    assert (abs(observed - expected) <= 3.5 * np.sqrt(variance)).all()
    assert abs(observed.sum() - expected.sum()) < 3 * np.sqrt(variance.sum())


def test_true_risk_ranks_far_better_than_age(tmp_path):
    people = population(**SPARSE)
    rows, label = cohort(people, "lung")
    risk = true_risk(stored(people.truth, tmp_path), "lung", rows, 12, 12)
    assert average_precision_score(label, risk) > 5 * average_precision_score(label, ages(people, rows))


def test_true_risk_ignores_what_happens_after_the_prediction_time(tmp_path):
    truth, now = population().truth, 60
    rows = pa.table({"subject_id": truth["subject_id"], "prediction_time": np.full(len(truth), "2008-12-31", "M8[us]")})
    risk = true_risk(stored(truth, tmp_path), "lung", rows, 6, 30)

    def so_far(episode):
        elapsed = now - episode["start"]
        return episode | {part: int(min(episode[part], elapsed)) for part in ("prodrome", "months")}

    censored = truth.to_pylist()
    for person in censored:
        person["onsets"] = [onset if onset < now else 30_000 for onset in person["onsets"]]
        person["episodes"] = [so_far(episode) for episode in person["episodes"] if episode["start"] < now]
    blind = stored(pa.Table.from_pylist(censored, truth.schema), tmp_path)
    assert np.array_equal(true_risk(blind, "lung", rows[::-1], 6, 30)[::-1], risk)


def test_true_risk_is_none_where_it_is_not_known(tmp_path):
    def ask(events, task="lung", subject=1, day="2008-12-31"):
        rows = pa.table({"subject_id": [subject], "prediction_time": np.array([day], "M8[us]")})
        return true_risk(events, task, rows, 12, 12)

    assert ask(Events(tmp_path)) is None
    events = stored(population().truth, tmp_path)
    assert ask(events).shape == (1,)
    for other in ({"task": "breast"}, {"subject": 10**6}, {"day": "2008-06-30"}, {"day": "2020-12-31"}):
        assert ask(events, **other) is None


@pytest.mark.parametrize("task", ["lung", "stroke"])
def test_null_outcomes_are_foretold_by_nothing_but_the_work_up(tmp_path, task):
    people = population(**SPARSE, null_outcomes=True)
    rows, label = cohort(people, task)
    person = rows["subject_id"].to_numpy() - 1
    t = rows["prediction_time"].to_numpy()
    scores = [ages(people, rows), count(people, "Gender/M")[person]]
    scores += [first(people, pattern)[person] <= t for pattern in ("ICD9CM/(786|780)", "ICD9CM/(401|496)", "REGISTRY")]
    for score in scores:
        assert abs(roc_auc_score(label, score) - 0.5) < 3 * np.sqrt(1 / 12 / label.sum())
    risk = true_risk(stored(people.truth, tmp_path), task, rows, 12, 12)
    assert risk.max() < 1.02 * risk.min()

    diagnosis = first(people, f"ICD9CM/{OUTCOMES[task]}")
    tested = count(people, r"ICD9CM/(793\.11|786\.[56]|518\.89|511\.9|43[357]|784\.5)", diagnosis - 95, diagnosis - 1)
    assert (tested[diagnosis < NEVER] > 0).mean() > 0.9


@pytest.mark.parametrize("setting", [{"years": 14}, {"visit_rate": 0}, {"signal_strength": float("nan")}])
def test_a_setting_out_of_range_is_refused(setting):
    with pytest.raises(UserError, match=f"data.simulator.{next(iter(setting))} must be from"):
        next(chunks(**setting))


def test_the_smallest_populations_work():
    data = DataConfig(patients=1, simulator=SimulatorConfig(years=1, visit_rate=0.05, background_codes=20))
    for seed in range(20):
        (chunk,) = simulate(replace(data, seed=seed))
        assert len(chunk.events) >= 3
        assert len(chunk.truth) == 1
