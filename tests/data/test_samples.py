from dataclasses import astuple
from datetime import date

import duckdb
import numpy as np
import pytest
import webdataset

from catchfm.data import archive, shard_writing
from catchfm.data import samples as samples_module
from catchfm.data.config import VocabularyConfig
from catchfm.data.ragged import batches_of
from catchfm.data.samples import Samples, _months_before
from catchfm.errors import UserError
from tests.data.records import samples_of, shards_of, vocabulary_of


def seen(samples, vocabulary):
    histories = samples.cut(np.arange(len(samples)))
    events = list(
        zip(histories.days_before.tolist(), (vocabulary.codes[code] for code in histories.codes), strict=True)
    )
    return [
        events[end - length : end] for length, end in zip(histories.lengths, np.cumsum(histories.lengths), strict=True)
    ]


def test_the_cut_holds_the_prediction_day_and_not_the_day_that_opens_the_window(tmp_path):
    events = ["1950-07-02 MEDS_BIRTH", "1950-07-02 Gender/M", "2009-12-31 X/before", "2010-01-01 X/first"]
    events += ["2010-06-01 COVERAGE/start", "2010-12-31T23:59 X/last", "2011-01-01 X/after", "2011-02-01 MEDS_DEATH"]
    stored = shards_of(tmp_path, {7: events, -3: ["2010-12-30 X/other"]})
    vocabulary = vocabulary_of(stored)
    samples = samples_of(stored, vocabulary, [(7, "2010-12-31"), (-3, "2010-12-31"), (7, "2009-12-30")], 12)
    assert seen(samples, vocabulary) == [[(364, "X/first"), (0, "X/last")], [(1, "X/other")], []]
    histories = samples.cut(np.arange(2))
    np.testing.assert_allclose(histories.age, [60.5, np.nan], atol=0.01)
    assert histories.sex.tolist() == [2, 0]


def test_a_visit_has_one_order_whatever_the_order_of_the_rows(tmp_path):
    codes = ["ICD9CM/250.00", "ICD9CM/401.9", "ICD9Proc/15.5", "ATC/N02BE01", "NHIORDER/32001C"]
    stored = shards_of(tmp_path, {1: [f"2010-01-01 {code}" for code in reversed(codes)]})
    vocabulary = vocabulary_of(stored)
    assert seen(samples_of(stored, vocabulary, [(1, "2010-01-01")]), vocabulary) == [[(0, code) for code in codes]]


@pytest.mark.parametrize("months", [1, 12, 60])
def test_months_are_counted_as_the_cohort_counts_them(months):
    days = np.arange(14_600, 16_100)
    query = "SELECT (DATE '1970-01-01' + day::INT - to_months($1))::DATE - DATE '1970-01-01' FROM unnest($2) t(day)"
    assert _months_before(days, months).tolist() == [
        row[0] for row in duckdb.execute(query, [months, days.tolist()]).fetchall()
    ]


def test_whole_records_stop_at_the_end_of_the_data(tmp_path):
    stored = shards_of(
        tmp_path, {1: ["1960-01-01 X/a", "2010-01-01 X/b", "2012-01-01 X/c"], 2: ["1950-01-01 MEDS_BIRTH"]}
    )
    vocabulary = vocabulary_of(stored)
    records = Samples.whole_records(np.arange(2), stored, vocabulary, date(2010, 1, 2))
    assert [[code for _, code in record] for record in seen(records, vocabulary)] == [["X/a", "X/b"]]


def test_the_vocabulary_is_the_training_patients_alone_and_grows_without_changing_an_id(tmp_path):
    stored = shards_of(tmp_path, {1: ["2010-01-01 X/b", "2010-01-02 X/b", "2010-01-03 X/a"], 2: ["2010-01-01 X/0"] * 5})
    vocabulary = vocabulary_of(stored, [0])
    assert vocabulary.codes == ["UNKNOWN", "X/b", "X/a"]
    assert vocabulary_of(stored, [0], min_count=2).codes == ["UNKNOWN", "X/b"]
    assert vocabulary.grown(stored, np.arange(2), VocabularyConfig()).codes == ["UNKNOWN", "X/b", "X/a", "X/0"]


def test_other_data_is_read_with_the_models_own_vocabulary(tmp_path):
    def people(*codes):
        return shards_of(tmp_path, {1: [f"2010-01-01 {code}" for code in codes]})

    vocabulary = vocabulary_of(people("ICD9CM/001.0", "ICD9CM/002.0", "ICD9CM/003.0"))
    row = [(1, "2010-01-01")]
    similar = samples_of(people("ICD9CM/002.0", "ICD9CM/003.0", "ICD9CM/401.9", *["ATC/N02BE01"] * 9), vocabulary, row)
    assert seen(similar, vocabulary) == [[(0, "ICD9CM/002.0"), (0, "ICD9CM/003.0"), (0, "UNKNOWN")]]
    assert similar.require_known_codes() == {"events": 3, "unknown": 1}
    with pytest.raises(UserError, match="2 of the 3 events"):
        samples_of(people("ICD9CM/002.0", "ICD9CM/401.9", "ICD9CM/460"), vocabulary, row).require_known_codes()
    huge = shards_of(
        tmp_path,
        {1: [f"{year}-01-01 ICD9CM/{460 + n}" for year in (2008, 2009, 2010) for n in range(33)]}
        | {n: ["2010-01-01 ICD9CM/002.0"] for n in (2, 3)},
    )
    assert samples_of(huge, vocabulary, [(n, "2010-01-01") for n in (1, 2, 3)]).require_known_codes()["unknown"] == 99
    with pytest.raises(UserError, match="modality"):
        samples_of(people("ATC/N02BE01"), vocabulary, row).require_known_codes()


def nine_records(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writing, "_BATCH_ROWS", 4)
    monkeypatch.setattr(archive, "SHARD_BYTES", 8192)
    return shards_of(tmp_path, {n: [f"1970-01-{day + 1:02} X/{n}" for day in range(n + 1)] for n in range(9)})


def test_webdataset_reads_the_shards_however_patients_fall_across_batches_and_files(tmp_path, monkeypatch):
    stored, read = nine_records(tmp_path, monkeypatch), {}
    files = sorted(map(str, stored.path.glob("*.tar")))
    assert len(files) > 1
    for member in webdataset.WebDataset(files, shardshuffle=False).decode():
        subject_ids, events = member["patients.npy"].T
        read |= zip(subject_ids.tolist(), np.split(member["npy"], events.cumsum()[:-1]), strict=True)
    assert {n: record.tolist() for n, record in read.items()} == {n: [[d, n] for d in range(n + 1)] for n in range(9)}
    assert stored.read(np.array([8, 0])).tolist() == [*read[8].tolist(), [0, 0]]


@pytest.mark.parametrize("shares", [1, 2, 20])
def test_streaming_gives_each_sample_once_as_a_cut_by_offset_does(tmp_path, monkeypatch, shares):
    monkeypatch.setattr(samples_module, "batches_of", lambda events: batches_of(events, budget=70))
    stored = nine_records(tmp_path, monkeypatch)
    rows = [(n, f"1970-01-0{day}") for n, day in [(8, 3), (0, 1), (3, 2), (8, 9), (3, 9), (3, 1), (4, 5), (7, 7)]]
    samples = samples_of(stored, vocabulary_of(stored), rows)
    batches = [batch for share in range(shares) for batch in samples.stream(share, shares)]
    assert len(batches) > 2
    assert sorted(row for found, _ in batches for row in found) == list(range(len(rows)))
    for found, histories in batches:
        np.testing.assert_equal(astuple(histories), astuple(samples.cut(found)))


@pytest.mark.parametrize("kept_bytes", [0, 512, 650])
def test_a_shard_that_is_cut_short_is_refused_by_both_readers(tmp_path, monkeypatch, kept_bytes):
    stored = nine_records(tmp_path, monkeypatch)
    last = max(stored.path.glob("*.tar"))
    last.write_bytes(last.read_bytes()[:kept_bytes])
    everyone = stored.storage_order(np.arange(9))
    with pytest.raises(UserError, match="cut short"):
        stored.read(everyone)
    with pytest.raises(UserError, match="cut short"):
        list(stored.stream([everyone]))
