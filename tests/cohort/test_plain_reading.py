"""The population's SQL against the rules written out as a loop."""

import calendar
import random
from datetime import date, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cohort.clinic import BREAST, COLD, DEATH, JOINS, LEAVES, LUNG, Clinic, person

END = date(2010, 12, 31)


def shifted(day, months):
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def invent(rng):
    def day():
        """On or beside the end of a month, and most often of December."""
        first = date(rng.randint(2003, 2011), rng.choice([1, 1, 1, 1, 3, 7, rng.randint(1, 12)]), 1)
        return first - timedelta(rng.randint(0, 2))

    records = [(day(), rng.choices([COLD, LUNG, BREAST], [10, 2, 1])[0]) for _ in range(rng.randint(1, 7))]
    edges = sorted({date(2003, 1, 1) + timedelta(3 * ((day() - date(2003, 1, 1)).days // 3)) for _ in range(4)})
    return {
        "born": shifted(day(), -12 * rng.choice([18, 60, 60])),
        "records": records,
        "death": rng.choice([None, None, max(max(records)[0], edges[-1], day())]),
        "cover": rng.choice([[(date(2002, 1, 1), None)], list(zip(edges[::2], [*edges[1::2], None], strict=False))]),
    }


def events_of(life):
    dated = [*life["records"], (life["death"], DEATH)]
    dated += [event for start, stop in life["cover"] for event in ((start, JOINS), (stop, LEAVES))]
    return person(*(f"{day} {code}" for day, code in dated if day), born=str(life["born"]), since=None)


def expected_row(life, t, gap_months, horizon_months, history_months, min_history_months, prior_cancer):
    days = {day for day, _ in life["records"]}
    lung, breast = (min((day for day, c in life["records"] if c == code), default=date.max) for code in (LUNG, BREAST))
    death, window_end = life["death"] or date.max, shifted(t, gap_months + horizon_months)
    covered_to = [stop or date.max for start, stop in life["cover"] if start <= t <= (stop or date.max)]
    visits = sum(shifted(t, -history_months) < day <= t for day in days)
    first_record = min((day for day in days if day >= life["cover"][0][0]), default=date.max)
    leaves = min(covered_to, default=t)
    end = min(END, death if life["death"] and 0 < (death - leaves).days <= 31 else leaves)
    if not (
        window_end <= END
        and shifted(life["born"], 18 * 12) <= t < death
        and covered_to
        and first_record <= shifted(t, -min_history_months)
        and visits
        and lung > min(end, shifted(t, gap_months))
        and (prior_cancer or breast > t)
    ):
        return None
    case = lung <= min(end, window_end)
    return {
        "boolean_value": case,
        "last_day": t,
        "visits": visits,
        "history_days": (t - first_record).days,
        "days_since_visit": (t - max(day for day in days if day <= t)).days,
        "prior_cancer": breast <= t,
        "censored": end < min(lung, death, window_end),
        "days_to_outcome": (lung - t).days if lung <= end else None,
        "days_to_death": (death - t).days if death <= end else None,
        "days_to_end": (end - t).days,
        "days_to_diagnosis": (lung - t).days if case else None,
    }


@settings(max_examples=10)
@given(
    st.integers(0, 1000),
    st.fixed_dictionaries(
        {
            "gap_months": st.sampled_from([12, 0, 2, 6]),
            "horizon_months": st.sampled_from([12, 2, 6, 36]),
            "history_months": st.sampled_from([60, 6, 10, 24]),
            "min_history_months": st.sampled_from([12, 0, 10]),
            "prior_cancer": st.booleans(),
        }
    ),
)
def test_the_population_follows_the_rules(tmp_path_factory, seed, rules):
    rng = random.Random(seed)
    lives = {str(number): invent(rng) for number in range(300)}
    clinic = Clinic(
        tmp_path_factory.mktemp("clinic"),
        {name: events_of(life) for name, life in lives.items()},
        start="2000-01-01",
        inferred_cover=False,
        accept=["all"],
    )
    expected = {
        (name, f"{year}-12-31"): row
        for name, life in lives.items()
        for year in range(2001, 2013)
        if (row := expected_row(life, date(year, 12, 31), **rules))
    }
    columns = next(iter(expected.values()))
    rows = clinic.rows(**rules, censoring="recorded")
    assert {key: {column: row[column] for column in columns} for key, row in rows.items()} == expected
    order = [(row["subject_id"], row["prediction_time"]) for row in rows.values()]
    assert order == sorted(order)
    last = clinic.cohort(**rules, censoring="recorded").audit["attrition"][-1]
    assert (last["rows"], last["patients"]) == (len(expected), len({name for name, _ in expected}))
