"""Every plugin on records with values and attributes, where the work-up changes both inside the gap."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from catchfm.explain.attribution import Explainer
from catchfm.explain.reasons import reasons
from catchfm.testing.trial import Trial
from catchfm.training.registry import plugin_modules
from tests.data.records import write_meds
from tests.plugins.small import SMALL

PATIENTS = 900
T = date(2012, 12, 31)
PLATELETS = "LOINC/777-3"
SMOKING = "ATTRIBUTE/smoking"
READ_NO_VALUES = ("demographics", "lumic")


def write_study(folder, *, foretold):
    """Codes say nothing. From the day after t cases have high platelets and smoke. If `foretold`, one holds before."""
    rng = np.random.default_rng(0)
    labels = rng.random(PATIENTS) < 0.4
    events = []
    for patient, is_case in enumerate(labels):
        smokes = foretold and is_case and patient % 2
        rises = foretold and is_case and not smokes
        own = [
            (-20_000, "MEDS_BIRTH"),
            (-900, SMOKING, "current" if smokes or rng.random() < 0.03 else "never"),
            *((-day, rng.choice(["ICD10CM/I10", "ATC/N02BE01"])) for day in rng.integers(1, 800, 3)),
            (-400, PLATELETS, round(rng.normal(230, 20))),
            (0, PLATELETS, round(rng.normal(450 if rises else 250, 30))),
            (0, "LOINC/5804-0", rng.choice(["negative", "positive"])),
            (1, PLATELETS, 600 if is_case else 250),
            (1, "LOINC/5804-0", "positive" if is_case else "negative"),
            (1, SMOKING, "current" if is_case else "never"),
        ]
        events += [(patient, str(T + timedelta(int(day))), *rest) for day, *rest in own]
        events.append((patient, None, "ATTRIBUTE/bmi", rng.normal(27, 4)))
    write_meds(folder / "meds", events)
    times = np.full(PATIENTS, np.datetime64(T, "us"))
    table = pa.table({"subject_id": np.arange(PATIENTS), "prediction_time": times, "boolean_value": labels})
    pq.write_table(table, folder / "labels.parquet")
    return [
        "data.source=meds",
        f"data.path={folder / 'meds'}",
        f"data.cache={folder / 'cache'}",
        "data.attributes=[smoking,bmi]",
        f"cohort.labels={folder / 'labels.parquet'}",
        "cohort.split_fractions=[0.45,0.15,0.4]",
    ]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return {foretold: write_study(tmp_path_factory.mktemp("study"), foretold=foretold) for foretold in (False, True)}


@pytest.fixture(params=sorted(plugin_modules()))
def name(request):
    return request.param


@pytest.fixture
def settings(name, request):
    local = (
        [f"model.path={request.getfixturevalue('language_model')}", "model.context=96"] if name == "text_llm" else []
    )
    return [f"model.name={name}", *SMALL.get(name, []), *local]


def auroc(trial):
    histories = trial.held_out.cut(np.arange(len(trial.held_out)))
    return roc_auc_score(trial.held_out.labels, trial.model.score(histories))


def test_nothing_is_found_in_a_random_outcome(studies, settings, tmp_path):
    trial = Trial.run(None, [*studies[False], *settings], tmp_path)
    labels = trial.held_out.labels
    error = np.sqrt((len(labels) + 1) / (12 * labels.sum() * (~labels).sum()))
    assert abs(auroc(trial) - 0.5) < 3.5 * error


def test_values_and_attributes_are_learnt_and_explained(studies, name, settings, tmp_path):
    if name in READ_NO_VALUES:
        pytest.skip("It reads no values.")
    trial = Trial.run(None, [*studies[True], *settings], tmp_path)
    assert auroc(trial) > 0.8  # either alone gives 0.75

    model = trial.saved.load()
    cases = trial.held_out[np.flatnonzero(trial.held_out.labels)[:12]]
    histories = cases.cut(np.arange(len(cases)))
    np.testing.assert_allclose(model.score(histories), trial.model.score(histories), atol=1e-4)
    attribution = Explainer(model)(histories)
    assert np.median(attribution.error) < 0.02
    assert attribution.error.max() < 0.2  # a tiny network's path is rough, and some changes are small
    found = reasons(model, cases, 2).to_pydict()
    words = [*found["reason_1_description"], *found["reason_2_description"]]
    last = histories.raw_values[(histories.days_before == 0) & ~np.isnan(histories.raw_values)]
    assert sum(f"Platelets {value:.0f}, rising" in words for value in last) >= 2
    assert "smoking: current" in words
