from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catchfm.data.views.tokens import (
    EOS,
    FIRST_AGE,
    FIRST_CODE,
    FIRST_GAP,
    FIRST_SEX,
    GAP_EDGES_DAYS,
    UNKNOWN_AGE,
    TokenView,
)
from tests.data.records import histories_of

history = st.lists(st.tuples(st.sampled_from([0, 3, 8, 9, 400, 3000]), st.integers(0, 9)), max_size=14).map(
    lambda events: sorted(events, reverse=True)
)


def plain(events, view):
    """(token, position, days before) for a woman of 50, dropping the oldest event until the rest fit."""
    tokens, previous, position = [(FIRST_AGE + 10, 0, 0), (FIRST_SEX + 1, 0, 0)], None, 0
    for position, (day, visit) in enumerate(groupby(events, key=lambda event: event[0]), start=1):
        if previous is not None and view.gap_tokens:
            tokens.append((FIRST_GAP + sum(previous - day >= edge for edge in GAP_EDGES_DAYS), position, day))
        tokens += [(FIRST_CODE + code, position, day) for _, code in visit]
        previous = day
    tokens.append((EOS, position + 1, 0))
    if len(tokens) > view.context:
        return plain(events[1:], view)
    return tokens if view.visit_positions else [(token, at, day) for at, (token, _, day) in enumerate(tokens)]


@given(st.lists(history, min_size=1, max_size=4), st.integers(8, 24), st.booleans(), st.booleans())
def test_packed_tokens_equal_a_plain_loop(samples, context, visit_positions, gap_tokens):
    view = TokenView(context, visit_positions, gap_tokens)
    tokens, expected = view(histories_of(*samples)), [plain(events, view) for events in samples]
    assert tokens.lengths.tolist() == [len(sample) for sample in expected]
    assert list(zip(tokens.ids, tokens.positions, tokens.days_before, strict=True)) == [t for s in expected for t in s]


def test_demographics_alone_and_unknown():
    tokens = TokenView(8, demographics_only=True)(histories_of([(5, 1), (0, 2)], age=np.nan, sex=0))
    assert tokens.ids.tolist() == [UNKNOWN_AGE, FIRST_SEX, EOS]


def test_the_worked_example():
    tokens = TokenView(64).whole(histories_of([(40, 1), (40, 2), (10, 3)], [(0, 4)]))
    assert tokens.ids[[2, 3, 5, 9]].tolist() == [FIRST_CODE + code for code in (1, 2, 3, 4)]
    assert tokens.days_before.tolist() == [0, 0, 40, 40, 10, 10, 0, 0, 0, 0, 0]
    assert tokens.positions.tolist() == [0, 0, 1, 1, 2, 2, 3, 0, 0, 1, 2]
