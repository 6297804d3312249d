from datetime import timedelta

import numpy as np
import pytest

from catchfm.data.patient_codes import PatientCodes
from catchfm.explain.attribution import Explainer
from catchfm.explain.reasons import _listed, reasons
from catchfm.testing import planted


@pytest.mark.parametrize("name", ["fm", "lumic", "lightgbm", "linear_svm"])
def test_a_cases_first_reason_is_a_marker_with_its_dates(fitted, name):
    model, samples = fitted(name)
    cases = samples[np.flatnonzero(samples.labels)[1:9]]
    for row, found in enumerate(reasons(model, cases, 2).to_pylist()):
        assert found["reason_1_code"] in planted.MARKERS
        history, code = cases.cut(np.array([row])), model.vocabulary.codes.index(found["reason_1_code"])
        days = sorted(history.days_before[history.codes == code].tolist())
        assert found["reason_1_dates"] == "; ".join(f"{planted.PREDICTION_TIME - timedelta(n):%Y-%m-%d}" for n in days)
        assert found["reason_1_description"] == {"ICD9CM/786.30": "Hemoptysis, unspecified"}.get(found["reason_1_code"])


def test_reasons_agree_with_full_attribution(fitted):
    model, samples = fitted("fm")
    cases = samples[np.flatnonzero(samples.labels)[1:]]
    patient_codes = PatientCodes.of(histories := cases.cut(np.arange(len(cases))))
    best = patient_codes.ranks(patient_codes.totals(Explainer(model)(histories).events)) < 2
    found = reasons(model, cases, 2).to_pylist()
    pairs = zip(patient_codes.sample[best], patient_codes.code[best], strict=True)
    assert np.mean([model.vocabulary.codes[code] in found[row].values() for row, code in pairs]) >= 0.9


@pytest.mark.parametrize("name", ["fm", "lumic", "lightgbm", "linear_svm"])
def test_no_history_gives_empty_reasons_and_nobody_gives_no_rows(fitted, name):
    model, samples = fitted(name)
    names = [f"reason_{number}_{part}" for number in (1, 2) for part in ("code", "description", "dates")]
    assert reasons(model, samples[np.array([planted.NO_HISTORY])], 2).to_pylist() == [dict.fromkeys(names)]
    assert reasons(model, samples[np.arange(0)], 2).to_pydict() == {name: [] for name in names}


def test_events_after_the_prediction_time_are_never_reasons(fitted):
    model, samples = fitted("fm")
    twin, diagnosed = reasons(model, samples[np.array([planted.TWIN, planted.DIAGNOSED_TWIN])], 3).to_pylist()
    assert twin == diagnosed


def test_many_dates_are_cut_short():
    listed = _listed(np.datetime64("2012-01-01") + np.array([0, 1, 2, 3, 4, 5, 6, 6]))
    assert listed == "2012-01-07; 2012-01-06; 2012-01-05; 2012-01-04; 2012-01-03 and 2 earlier"
