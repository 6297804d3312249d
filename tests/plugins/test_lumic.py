import numpy as np
import pytest
from scipy.stats import chi2_contingency

from catchfm.config import load_config
from catchfm.data.views.grid import NO_CODE
from catchfm.data.vocabulary import Vocabulary
from catchfm.runs.fit import new_model
from catchfm.runs.prepare import prepare
from catchfm.testing.planted import MARKERS, WORK_UP
from catchfm.training.selection import code_ratios, signed_log_likelihood_ratio


def g_squared(controls, cases, totals):
    table = [[controls, cases], [totals[0] - controls, totals[1] - cases]]
    return chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


def test_the_ratio_is_scipys_g_squared_with_the_sign_of_the_association():
    have, totals = np.array([[900, 50_000, 0, 7, 0, 99_040], [300, 20, 9, 0, 0, 575]]), np.array([99_040, 575])
    expected = [sign * g_squared(*column, totals) for sign, column in zip([1, -1, 1, -1], have.T, strict=False)]
    assert signed_log_likelihood_ratio(have, totals) == pytest.approx([*expected, 0, 0])


def test_selection_counts_samples_in_the_window_and_fills_six_channels(planted):
    data = prepare(config := load_config("lumic", planted))
    vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)
    train, code = data.samples(data.rows("train"), vocabulary), vocabulary.codes.index("ICD9CM/460")
    histories = (train.cut(np.array([row])) for row in range(len(train)))
    has = np.array([code in history.codes[history.days_before < 200] for history in histories])
    expected = g_squared(has[~train.labels].sum(), has[train.labels].sum(), np.bincount(train.labels))
    assert abs(code_ratios(train, len(vocabulary), [200])[0, code]) == pytest.approx(expected)

    model = new_model(config, vocabulary)
    model.fit_features(train)
    channels = [[vocabulary.codes[code] for code in codes if code != NO_CODE] for codes in model.features["channels"]]
    assert model.view().shape == (6, 10, 36)
    assert (channels[0][0], channels[4][0]) == MARKERS
    assert WORK_UP not in channels[0]
    assert {code.partition("/")[0] for code in channels[2] + channels[3]} == {"ATC"}
