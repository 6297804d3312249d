from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catchfm.evaluation.disclosure import hidden_parts, hidden_stages
from catchfm.evaluation.subgroups import subgroups
from tests.evaluation.synthetic import scored_rows, with_column


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 40)), min_size=1, max_size=7))
def test_no_small_count_is_shown_or_left_by_subtraction(table):
    counts = np.array(table)
    hidden = hidden_parts(len(counts), lambda parts: counts[list(parts)].sum(axis=0), 5)
    shown = np.delete(counts, list(hidden), axis=0)
    known = np.vstack([shown, counts.sum(axis=0) - shown.sum(axis=0)]) if len(shown) else shown
    assert not ((known > 0) & (known < 5)).any()


def test_only_as_much_is_hidden_as_is_needed():
    cases = [50, 2, 0, 9, 30]
    assert hidden_parts(5, lambda parts: [sum(cases[part] for part in parts)], 5) == {1, 3}


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8))
def test_no_small_drop_shows_between_stages(drops):
    remaining = 100 - np.cumsum(drops)
    hidden = hidden_stages(remaining[:, None], 5)
    assert len(drops) - 1 not in hidden
    assert not any(0 < a - b < 5 for a, b in combinations(np.delete(remaining, list(hidden)), 2))


def test_many_rows_of_one_patient_are_still_a_small_group():
    rows = scored_rows(100, 0, years=12)
    patients = np.arange(1200) // 12
    rows = with_column(with_column(rows, "prior_cancer", patients < 2), "boolean_value", patients % 2 == 0)
    hidden = {
        (group.by, group.name)
        for group in subgroups(rows, patients, patients < 0, patients < 0, 5)
        if group.rows is None
    }
    assert {("Earlier cancer", "Any"), ("Earlier cancer", "None")} <= hidden
    assert ("Sex", "Female") not in hidden
