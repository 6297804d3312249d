from dataclasses import replace

import numpy as np
import pytest

from catchfm.data.views.text import TextView
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.data.views.visits import VisitView
from tests.data.records import samples_of, valued_shards, vocabulary_of
from tests.plugins.histories import histories_of, random_samples

CIRRHOSIS = "ICD10CM/K74.60"
PLATELETS = "LOINC/777-3"
CODES = 60
TEXT_SIZES = np.random.default_rng(0).integers(1, 4, FIRST_CODE + CODES)


def text_view(sizes, context):
    """Each of a phrase's tokens is the phrase's own number."""
    return TextView(np.repeat(np.arange(len(sizes)), sizes), sizes, context)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Patient 0 has cirrhosis and two platelet counts long ago, and then 300 prescriptions."""
    events = [(patient, "2001-01-01", PLATELETS, 200 + patient) for patient in range(100)]
    events += [(patient, None, "ATTRIBUTE/smoking", "current") for patient in range(100)]
    events += [(0, "2008-01-01", CIRRHOSIS), (0, "2008-02-01", PLATELETS, 600), (0, "2008-03-01", PLATELETS)]
    events += [(0, str(day), "ATC/N02BE01") for day in np.arange("2010-01-01", 300, dtype="datetime64[D]")]
    return valued_shards(tmp_path_factory.mktemp("long"), events)


@pytest.mark.parametrize("name", ["tokens", "visits", "text"])
@pytest.mark.parametrize("history_months", [1200, 60])
def test_old_diagnoses_and_last_values_outlast_the_context_but_not_in_the_papers_window(shards, name, history_months):
    vocabulary = vocabulary_of(shards)
    history = samples_of(shards, vocabulary, [(0, "2011-01-01")], history_months).cut(np.array([0]))
    text = text_view(np.full(FIRST_CODE + len(vocabulary), 2), 64)
    ids = {"tokens": TokenView(32), "visits": VisitView(10), "text": text}[name](history).ids
    lasting = {CIRRHOSIS, f"{PLATELETS} = very high"} if history_months == 1200 else set()
    seen = {vocabulary.codes[token - FIRST_CODE] for token in ids if token >= FIRST_CODE}
    assert seen == {"ATC/N02BE01", "ATTRIBUTE/smoking = current", *lasting}


@pytest.mark.parametrize("context", [8, 21, 64, 200])
@pytest.mark.parametrize("kind", [TokenView, lambda context: text_view(TEXT_SIZES, 2 * context)])
def test_facts_take_a_bounded_share_whatever_the_neighbours(kind, context):
    plain = histories_of(*random_samples([0, 1, 5, 20, 80, 300, 0], CODES))
    histories = replace(plain, facts=plain.codes * (plain.codes < 40), is_attribute=np.isin(plain.codes, [1, 2]))
    view = kind(context)
    together = view(histories)
    alone = [view(histories.take(np.array([row]))) for row in range(len(histories))]
    np.testing.assert_equal(together.ids, np.concatenate([each.ids for each in alone]))
    assert together.lengths.max() <= view.context

    longest = histories.take(np.array([5]))
    whole = view.whole(longest).ids
    newest = view.context // 3
    assert alone[5].ids[-newest:].tolist() == whole[-newest:].tolist()
    assert len(alone[5].ids) >= (context - 1 if kind is TokenView else 0.85 * view.context - 4)
