from itertools import groupby

import numpy as np
import pytest

from catchfm.data.views.tokens import FIRST_AGE, FIRST_CODE, FIRST_SEX, UNKNOWN_AGE
from catchfm.data.views.visits import PeriodView, VisitView
from tests.plugins.histories import histories_of, random_samples

SAMPLES = [*random_samples([0, 0, 7, 1, 0, 30, 4, 0], 20), (5.0, 1, [(180, 1), (179, 2), (0, 3)])]


def closing_bag(age, sex):
    steps = [UNKNOWN_AGE] if np.isnan(age) else range(FIRST_AGE, FIRST_AGE + 1 + min(int(age // 5), 20))
    return 0, [FIRST_SEX + sex, *steps]


def bags_of(visits):
    ids = [bag.tolist() for bag in np.split(visits.ids, np.cumsum(visits.sizes)[:-1])]
    bags = iter(zip(visits.days_before, ids, strict=True))
    return [[next(bags) for _ in range(length)] for length in visits.lengths]


@pytest.mark.parametrize("most", [None, 4, 1])
def test_visits_equal_a_plain_loop(most):
    expected = []
    for age, sex, events in SAMPLES:
        visits = [(day, [FIRST_CODE + code for _, code in group]) for day, group in groupby(events, lambda e: e[0])]
        expected.append([*visits[-(most or 99) :], closing_bag(age, sex)])
    assert bags_of(VisitView(most)(histories_of(*SAMPLES))) == expected


def test_periods_equal_a_plain_loop():
    spans = [(730, 9999), (180, 730), (0, 180)]
    expected = [
        [(low, [FIRST_CODE + code for day, code in events if low <= day < high]) for low, high in spans]
        + [closing_bag(age, sex)]
        for age, sex, events in SAMPLES
    ]
    assert bags_of(PeriodView((180, 730))(histories_of(*SAMPLES))) == expected
