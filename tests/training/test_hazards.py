"""The hazard head's loss and labels, against plain loops."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.data.shards import day_number
from catchfm.runs.fit import Fitting
from catchfm.runs.folder import RunFolder
from catchfm.runs.follow_up import follow_up_of
from catchfm.runs.prepare import prepare
from catchfm.training.hazards import PERIOD_EDGES_DAYS, PERIODS, Futures, HazardHead, usual_outputs
from catchfm.training.outcomes import NEVER, OutcomeStream, code_outcomes

CODES = 12
SIMULATED = [
    *("data.patients=300", "data.simulator.years=6", "data.simulator.visit_rate=0.2", "data.end=2013-06-30"),
    *("data.simulator.background_codes=100", "data.simulator.incidence_scale=20"),
]


def futures_of(days, occurred):
    none = np.zeros((len(days), 0), np.float32)
    return default_convert(Futures(days.astype(np.float32), occurred, np.ones(days.shape, np.float32), none, none))


def test_the_loss_is_the_likelihood_of_piecewise_constant_rates():
    days = np.array([[0, 1], [182, 183], [365, 5000], [1826, 1827]])
    occurred = np.array([[True, True], [True, False], [False, True], [True, True]])
    head = HazardHead(3, outcomes=2, labelled_tasks=0)
    states = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
    log_rates = head(states).view(4, PERIODS, 2)
    expected = 0
    for read, outcome in np.ndindex(days.shape):
        for period, (start, end) in enumerate(pairwise(PERIOD_EDGES_DAYS)):
            log_rate = log_rates[read, period, outcome]
            expected += log_rate.exp() * max(min(days[read, outcome], end) - start, 0) / 365.25
            if occurred[read, outcome] and start < days[read, outcome] <= end:
                expected -= log_rate
    torch.testing.assert_close(head.summed_loss(states, futures_of(days, occurred)), expected)


def test_rates_are_recovered_under_competing_death_and_leaving():
    rates = np.array([0.1, 0.3, 0.25])  # the outcome, death, leaving
    times = np.random.default_rng(0).exponential(365.25 / rates, (200_000, 3))
    first = times.min(1, keepdims=True)
    found = usual_outputs(futures_of(first.repeat(2, 1), times[:, :2] == first)).exp().view(PERIODS, 2)
    np.testing.assert_allclose(found, np.tile(rates[:2], (PERIODS, 1)), rtol=0.04)


def training_follow_up(overrides, folder):
    config = load_config("hazard", overrides)
    data = prepare(config)
    vocabulary = Fitting(config, data, RunFolder(folder)).vocabulary
    patients = data.patients("train")["subject_id"].combine_chunks()
    return data, vocabulary, follow_up_of(data, list(data.cohorts.values()), patients, "train", vocabulary)


def epoch_of(follow_up, outcome_of):
    """The histories, each read's record and day, and the futures."""
    stream = OutcomeStream(follow_up, lambda *inputs: inputs, outcome_of, seed=0)
    (histories, reads), futures = stream.load(0, len(follow_up.records))
    record = np.random.default_rng([0, 0]).permutation(len(follow_up.records))[reads.sample]
    return histories, reads, record, follow_up.records.last_days[record] - reads.days_before, futures


@pytest.mark.parametrize("with_breaks", [False, True])
def test_what_follows_each_read_is_what_a_plain_loop_finds(tmp_path, with_breaks):
    data, vocabulary, follow_up = training_follow_up([*SIMULATED, f"data.cache={tmp_path}"], tmp_path)
    if with_breaks:
        every_other = np.arange(0, len(follow_up.records), 2)
        follow_up = replace(follow_up, breaks=np.c_[every_other, follow_up.first_record[every_other] + 400])
    outcome_of = code_outcomes(vocabulary, CODES)
    histories, reads, records, days, futures = epoch_of(follow_up, outcome_of)
    assert (days + futures.days_at_risk.max(1)).max() == day_number(data.end)
    assert futures.occurred[:, :2][futures.days_at_risk[:, :2] > 0].any()

    for read, (record, day) in enumerate(zip(records, days, strict=True)):
        own = histories.take(reads.sample[[read]])
        event_days = follow_up.records.last_days[record] - own.days_before
        end = min(follow_up.followed_to[record], follow_up.death[record])
        for last_covered in follow_up.breaks[follow_up.breaks[:, 0] == record, 1]:
            if last_covered >= day or not any(last_covered < each <= day for each in event_days):
                end = min(end, last_covered)
        task = follow_up.diagnosed[record, 0] if follow_up.mentioned[record, 0] > day else day
        later = event_days > day
        codes = [min(event_days[later & (outcome_of[own.tokens] == code)], default=NEVER) for code in range(CODES)]
        for outcome, onset in enumerate([task, follow_up.death[record], *codes]):
            assert futures.days_at_risk[read, outcome] == max(min(onset, end) - day, 0)
            assert futures.occurred[read, outcome] == (onset <= end) or end <= day


def test_label_files_give_their_training_rows_and_no_others(planted_data, tmp_path):
    data, vocabulary, follow_up = training_follow_up(planted_data, tmp_path)
    _, _, records, days, futures = epoch_of(follow_up, code_outcomes(vocabulary, CODES))
    labelled = futures.label_weights[:, 0] > 0
    found = zip(follow_up.records.patients[records[labelled]], days[labelled], futures.labels[labelled, 0], strict=True)
    train = data.samples(data.rows("train"), vocabulary)
    assert sorted(found) == sorted(zip(train.patients, train.last_days, train.labels, strict=True))
    assert set(follow_up.records.patients) <= set(data.index_rows("train"))
