"""Shortens histories to their newest events, and the lasting facts from before those."""

from dataclasses import replace

import numpy as np

from catchfm.data.histories import Histories
from catchfm.data.ragged import sums_to_end

# Attributes may take this share of a budget, and older facts as much of what is left.
_LASTING_SHARE = 0.25


def within_budget(histories: Histories, budgets: np.ndarray, costs: np.ndarray, gap_cost: int) -> Histories:
    """Each sample's events that fit its budget, at their `costs` and `gap_cost` for each visit after the first.

    The current attributes are kept first. Then comes the last event of each fact that the newest events might lack,
    newest first, and the newest events fill the rest.
    """
    kept = np.zeros(len(costs), bool)
    kept[histories.current_attributes] = True
    kept &= sums_to_end(costs * kept, histories.lengths) <= _LASTING_SHARE * budgets[histories.sample]
    left = budgets + gap_cost - np.bincount(histories.sample, costs * kept, len(histories))
    is_record = ~histories.is_attribute
    kept[is_record] = _records_within(histories.without_attributes, left, costs[is_record], gap_cost)
    return histories.keep(kept)


def newest_visits(records: Histories, most: int) -> Histories:
    """At most so many visits, the oldest of which also holds the facts that only older ones have."""
    later = records.later_visits
    kept = later < most
    kept[records.last_facts((records.visits > most)[records.sample])] = True

    joined = np.flatnonzero(later == most - 1)
    oldest_day = np.zeros(len(records), records.days_before.dtype)
    oldest_day[records.sample[joined]] = records.days_before[joined]
    days_before = np.where(later >= most, oldest_day[records.sample], records.days_before)
    return replace(records, days_before=days_before).keep(kept)


def _records_within(records: Histories, budgets: np.ndarray, costs: np.ndarray, visit_cost: int) -> np.ndarray:
    """Which events to keep, where every visit costs `visit_cost`."""
    budget = budgets[records.sample]
    visit = np.cumsum(records.opens_visit) - 1
    closes_visit = np.roll(records.opens_visit, -1)
    from_here = sums_to_end(costs + visit_cost * closes_visit, records.lengths)
    fits = from_here <= budget
    is_long = np.bincount(records.sample[~fits], minlength=len(records)) > 0

    is_fact = np.zeros(len(costs), bool)
    is_fact[records.last_facts(is_long[records.sample])] = True
    is_fact &= from_here > (1 - _LASTING_SHARE) * budget
    facts = np.flatnonzero(is_fact)
    if not len(facts):
        return fits
    fact_costs = np.zeros_like(costs)
    fact_costs[facts] = costs[facts] + visit_cost * (np.diff(visit[facts], append=-1) != 0)
    is_fact &= sums_to_end(fact_costs, records.lengths) <= _LASTING_SHARE * budget

    spent = np.bincount(records.sample, fact_costs * is_fact, len(records))
    is_paid_visit = (np.bincount(visit, is_fact) > 0)[visit]
    further = costs * ~is_fact + visit_cost * (closes_visit & ~is_paid_visit)
    return is_fact | (sums_to_end(further, records.lengths) <= budget - spent[records.sample])
