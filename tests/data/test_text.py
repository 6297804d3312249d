import numpy as np

from catchfm.data.views.text import TextView, phrases
from catchfm.data.views.tokens import EOS
from tests.plugins.histories import histories_of, vocabulary_of

VOCABULARY = vocabulary_of(["ICD9CM/786.2", "NHIORDER/32001C", "NHIDRUG/A1"], {"NHIORDER/32001C": "Chest X-ray"})
HISTORIES = histories_of((63.9, 1, [(40, 1), (40, 2), (8, 3), (8, 0)]), (np.nan, 0, []))


def view(context, **options):
    """A token is a character."""
    words = phrases(VOCABULARY)
    words[EOS] = "$"
    return TextView(np.array([*map(ord, "".join(words))]), np.array([*map(len, words)]), context, **options)


def texts(tokens):
    assert tokens.positions.tolist() == [position for length in tokens.lengths for position in range(length)]
    return ["".join(map(chr, ids)) for ids in np.split(tokens.ids, np.cumsum(tokens.lengths)[:-1])]


def test_a_history_reads_as_descriptions_or_else_as_codes():
    whole = ["Age 60. Female. Cough; Chest X-ray; After 30 days: NHIDRUG/A1; UNKNOWN;$", "Age unknown. Sex unknown.$"]
    assert texts(view(100)(HISTORIES)) == texts(view(16).whole(HISTORIES)) == whole


def test_a_long_history_keeps_age_sex_and_its_newest_words():
    assert texts(view(37)(HISTORIES)) == ["Age 60. Female. NHIDRUG/A1; UNKNOWN;$", "Age unknown. Sex unknown.$"]


def test_demographics_only():
    assert texts(view(100, demographics_only=True)(HISTORIES))[0] == "Age 60. Female.$"
    assert repr(view(100, demographics_only=True)) != repr(view(100))
