import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import norm

from catchfm.data.config import VocabularyConfig
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.quantiles import knots
from catchfm.data.samples import Samples
from catchfm.data.views.counts import VALUE_OFFSET, CountView
from catchfm.data.views.text import phrases
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.data.views.visits import VisitView
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.wording import Wording
from tests.data.records import samples_of, valued_shards, vocabulary_of

GLUCOSE = "LOINC/2345-7"
URINE = "LOINC/5804-0"
COUGH = "ICD9CM/786.2"
SMOKING = "ATTRIBUTE/smoking"
BMI = "ATTRIBUTE/bmi"
TRAINING = 400
NEW = 1000


def training_events():
    """Glucose is 100 +- 10 mg/dL in even patients, and 5.5 +- 0.5 mmol/L in odd ones. One of the values is wild."""
    scores = norm.ppf((np.arange(TRAINING) + 0.5) / TRAINING)
    events = [(0, "2010-01-02", GLUCOSE, 1e30, "mg/dL"), (1, "2010-01-01", "LOINC/1-8", 123.456, "mg/dL")]
    for patient, score in enumerate(scores):
        value = (5.5 + score / 2, "mmol/L") if patient % 2 else (100 + 10 * score, "mg/dL")
        events += [
            (patient, "2010-01-01", GLUCOSE, *value),
            (patient, "2010-01-01", URINE, "negative" if patient % 4 else "positive"),
            (patient, "2010-02-01", COUGH),
            (patient, None, SMOKING, ["never", "current"][patient % 2] if patient else "pipe"),
            (patient, None, BMI, 27 + 4 * score),
        ]
    return events


def read(tmp_path, events, day="2012-01-01", history_months=1200):
    """The vocabulary of the training patients, and the sample of one more who has these events."""
    shards = valued_shards(tmp_path, training_events() + [(NEW, *event) for event in events])
    vocabulary_of(shards, range(TRAINING)).save(tmp_path / "vocabulary.parquet")
    vocabulary = Vocabulary.load(tmp_path / "vocabulary.parquet")
    return vocabulary, samples_of(shards, vocabulary, [(NEW, day)], history_months)


def cut(samples):
    return samples.cut(np.array([0]))


def test_each_unit_has_its_own_scale_which_no_wild_value_moves(tmp_path):
    values = [(110, "mg/dL"), (6, "mmol/L"), (90, "mg/dL"), (1e30, "mg/dL"), (1.1, "g/L")]
    _, samples = read(tmp_path, [(f"2011-01-0{day}", GLUCOSE, *value) for day, value in enumerate(values, 1)])
    history = cut(samples)
    np.testing.assert_allclose(history.values, [1, 1, -1, 2.5, np.nan], atol=0.12)
    np.testing.assert_allclose(history.raw_values, [value for value, _ in values], rtol=1e-6)
    assert history.tokens[-1] == history.codes[-1]
    assert samples.count_input().of_values == {"values": 5, "unread": 1}


def test_a_model_keeps_no_rare_value(tmp_path):
    vocabulary, _ = read(tmp_path, [("2011-01-01", COUGH)])
    assert {(vocabulary.codes[scale.code], scale.unit) for scale in vocabulary.values.scales} == {
        (GLUCOSE, "mg/dL"),
        (GLUCOSE, "mmol/L"),
        (BMI, ""),
    }
    assert {each.text for each in vocabulary.values.categories} == {"negative", "positive", "never", "current"}
    values = np.random.default_rng(0).normal(140, 3, 25)
    quantiles, _ = knots(values)
    assert len(quantiles) == 5
    assert not np.isin(np.float32(quantiles), np.float32(values)).any()


@pytest.mark.parametrize("ones", [1, 30, 500, 999])
def test_a_flag_keeps_its_two_values_apart(ones):
    quantiles, scores = knots(np.arange(1000) < ones)
    zero, one = np.interp([0, 1], quantiles, scores)
    assert one - zero >= 1


def test_scales_owe_nothing_to_other_patients_or_later_days(tmp_path):
    others = [(patient, "2010-01-01", GLUCOSE, 500, "mg/dL") for patient in range(NEW, NEW + 300)]
    later = [(patient, f"2011-01-0{day}", GLUCOSE, 500, "mg/dL") for patient in range(TRAINING) for day in (1, 2)]
    plain, more = (
        Vocabulary.empty().grown(
            valued_shards(tmp_path, training_events() + further),
            np.arange(TRAINING),
            VocabularyConfig(),
            np.datetime64("2010-12-31").item(),
        )
        for further in ([], others + later)
    )
    assert plain.values == more.values


def test_an_attribute_holds_from_its_day_and_is_no_visit(tmp_path):
    events = [
        (None, BMI, 32.0),
        ("2001-01-01", SMOKING, "never"),
        ("2011-12-22", COUGH),
        ("2011-12-27", SMOKING, "current"),
        ("2012-01-02", SMOKING, "never"),
    ]
    vocabulary, samples = read(tmp_path, events, history_months=12)
    history = cut(samples)
    words = ["bmi 32", "smoking: never", "Cough", "smoking: current"]
    assert Wording(vocabulary).of(history, np.arange(4)) == words
    assert history.days_before.tolist() == [10, 10, 10, 5]
    assert (history.visits.tolist(), history.days_since_visit.tolist()) == ([1], [10])
    assert samples.count_input().of_codes == {"events": 1, "unknown": 0}
    assert samples.shards.index["last_day"][-1].astype("datetime64[D]") == np.datetime64("2011-12-22")

    tokens = TokenView(64)(history)
    text = "".join(np.array(phrases(vocabulary))[tokens.ids[2:]])
    assert text == " bmi: high; smoking: current; Cough;"
    assert tokens.positions.tolist() == [0, 0, 0, 0, 1, 2]
    visits = VisitView()(history)
    assert visits.lengths.tolist() == [2]
    assert vocabulary.codes[visits.ids[-1] - FIRST_CODE] == f"{SMOKING} = current"


def test_count_columns_and_the_events_behind_them(tmp_path):
    events = [
        ("2001-01-01", SMOKING, "never"),
        ("2005-01-01", SMOKING, "current"),
        ("2010-01-01", GLUCOSE, 90, "mg/dL"),
        ("2011-01-01", GLUCOSE, 100, "mg/dL"),
        ("2011-12-30T08:00", GLUCOSE, 115, "mg/dL"),
        ("2011-12-30T09:00", GLUCOSE, 110, "mg/dL"),
        ("2011-12-30T09:00", URINE, "positive"),
    ]
    vocabulary, samples = read(tmp_path, events)
    history = cut(samples)
    view = CountView(vocabulary, [30], groups=False)
    row = view(history)
    found = {view.names[column]: value for column, value in zip(row.indices, row.data, strict=True)}
    statistics = {"last": 1, "mean": 0.375, "lowest": -1, "highest": 1.5, "trend": 1.5}
    counts = {"age": -1, "days since last visit": 2, "visits": 3, "visits in 30 days": 1}
    counts |= {GLUCOSE: 4, f"{GLUCOSE} in 30 days": 2, SMOKING: 1, f"{SMOKING} = current": 1}
    counts |= {name + window: 1 for name in (URINE, f"{URINE} = positive") for window in ("", " in 30 days")}
    values = {f"{name} {GLUCOSE} [mg/dL]": VALUE_OFFSET + score for name, score in statistics.items()}
    assert found == pytest.approx(counts | values, abs=0.12)

    sources = view.sources(history).toarray()
    assert sources[:, view.names.index(f"lowest {GLUCOSE} [mg/dL]")].tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert sources[:, view.names.index(f"{SMOKING} = never")].tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert Wording(vocabulary).of(history, np.array([4, 5])) == ["Glucose 115 mg/dL", "Glucose 110 mg/dL, rising"]


def test_a_mapped_code_takes_its_targets_scale(tmp_path):
    vocabulary, samples = read(tmp_path, [("2011-01-01", "LAB/glu", 110, "mg/dL")])
    (tmp_path / "map.csv").write_text(f"code,target\nLAB/glu,{GLUCOSE}\n")
    shards = with_mapping(samples.shards, vocabulary, str(tmp_path / "map.csv"))
    assert np.isnan(cut(samples).values).all()
    assert cut(samples_of(shards, vocabulary, [(NEW, "2012-01-01")])).values == pytest.approx([1], abs=0.1)


def test_a_vocabulary_of_format_1_reads_what_it_did(tmp_path):
    events = training_events()
    before = valued_shards(tmp_path, [event[:3] for event in events if event[1]])
    table = vocabulary_of(before).table
    pq.write_table(table.replace_schema_metadata({"aliases": "{}"}), tmp_path / "old.parquet")
    vocabulary = Vocabulary.load(tmp_path / "old.parquet")
    rows = [(patient, "2012-01-01") for patient in range(TRAINING)]
    then, now = (
        samples_of(shards, vocabulary, rows, 1200).cut(np.arange(TRAINING))
        for shards in (before, valued_shards(tmp_path, events))
    )
    assert before.kinds is None
    assert not now.facts.any()
    np.testing.assert_equal(TokenView(64)(then), TokenView(64)(now))
    view = CountView(vocabulary, [30], groups=True)
    np.testing.assert_equal(view(then).toarray(), view(now).toarray())


def test_rows_of_weight_0_are_never_drawn(tmp_path):
    vocabulary, samples = read(tmp_path, [("2011-01-01", COUGH)])
    days = np.full(4, np.datetime64("2012-01-01"))
    rows = {"subject_id": range(4), "last_day": days, "boolean_value": [True, *[False] * 3], "weight": [1, 0, 2.5, 1]}
    weighted = Samples.of_rows(pa.table(rows), samples.shards, vocabulary, 60)
    drawn = weighted.downsample_negatives(None, np.random.default_rng(0))
    assert weighted[drawn].weights.tolist() == [1, 2.5, 1]
