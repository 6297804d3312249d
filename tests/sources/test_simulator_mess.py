from collections import Counter
from datetime import datetime
from functools import cache

import pyarrow as pa
import pytest

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.simulator.claims import STATUS_CODES
from catchfm.sources.simulator.config import MessConfig, SimulatorConfig
from catchfm.sources.simulator.mess import add_mess
from catchfm.sources.simulator.population import simulate


@cache
def events(**mess):
    (chunk,) = simulate(DataConfig(patients=400, simulator=SimulatorConfig(years=3, mess=MessConfig(**mess))))
    return chunk.events


def rows(table):
    return Counter(zip(*table.to_pydict().values(), strict=True))


def records(table):
    return Counter({row: count for row, count in rows(table).items() if row[2] not in STATUS_CODES})


def added(**mess):
    assert rows(events()) <= rows(events(**mess))
    return rows(events(**mess)) - rows(events())


def test_a_run_out_is_thin_months_after_the_end():
    run_out = added(run_out_months=6, run_out_share=0.2)
    assert {(time.year, time.month) for _, time, _ in run_out} == {(2014, month) for month in range(1, 7)}
    usual = {row[:2] for row in records(events()) if row[1] >= datetime(2013, 7, 1)}
    assert len({row[:2] for row in run_out}) / len(usual) == pytest.approx(0.2, abs=0.04)
    assert not {row[0] for row in run_out} & {row[0] for row in rows(events()) if row[2] == "MEDS_DEATH"}


def test_repeats_strays_and_rule_outs_only_add_rows():
    assert added(repeats=1) == records(events())
    years = {time.year for _, time, _ in added(strays=0.01)}
    assert min(years) < 1990 and max(years) > 2016 and not years & set(range(2010, 2015))
    rule_outs = added(rule_outs=0.25)
    assert 70 < len({row[0] for row in rule_outs}) == len(rule_outs) < 130
    assert {row[:2] for row in rule_outs} <= {row[:2] for row in records(events())}
    assert {row[2] for row in rule_outs} == {MessConfig.rule_out_code}


def test_leavers_lose_all_their_later_rows():
    kept = rows(events(leavers=0.2))
    lost = rows(events()) - kept
    assert kept <= rows(events())
    assert len({row[0] for row in lost}) / 400 == pytest.approx(1 - 0.8**3, abs=0.09)
    left = {person: time for person, time, _ in sorted(lost, reverse=True)}
    assert all(time < left.get(person, datetime.max) for person, time, _ in kept if time)
    assert {row[2] for row in rows(events()) - rows(events(cover=False))} == {"COVERAGE/start", "COVERAGE/end"}


def test_a_system_is_renamed_from_a_day_on():
    def renamed(person, time, code):
        return person, time, "DX" + code[6:] if code.startswith("ICD9CM/") and time.year == 2013 else code

    assert rows(events(renamed_from="2013-01-01", renamed_to="DX")) == Counter(renamed(*row) for row in rows(events()))


def test_any_table_of_events_can_be_messed_and_stays_in_order():
    plain = events().set_column(2, "code", events()["code"].cast(pa.string()))
    mess = MessConfig(run_out_months=3, repeats=0.1, strays=0.01, leavers=0.1, rule_outs=0.1)
    messy = add_mess(plain, mess, seed=1)
    assert messy.schema == plain.schema
    assert messy == add_mess(plain, mess, seed=1) != add_mess(plain, mess, seed=2)
    order = [(person, time or datetime.min) for person, time, _ in zip(*messy.to_pydict().values(), strict=True)]
    assert order == sorted(order)
    with pytest.raises(UserError, match=r"mess\.repeats must be from 0 to 1"):
        MessConfig(repeats=2)
