"""The decoder's visit pool, its forecasting loss and its warm start."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.data.vocabulary import Vocabulary
from catchfm.plugins.fm.time_to_event import CANCERS, OUTCOMES, outcomes, time_to_event_batch
from catchfm.plugins.fm.visit_pool import SUMMARY_WIDTH, HazardHead, VisitPoolEncoder
from catchfm.plugins.fm.warm_start import best_forecast
from catchfm.runs.fit import Fitting
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.training.saved import SavedModel
from tests.plugins.histories import histories_of, random_samples, vocabulary_of
from tests.small_runs import small_settings

CODES, WHOLE = 12, TokenView(2048).whole
OUTCOME_OF = np.array([-1, 0, 0, 1, CANCERS, CANCERS + 1, *[-1] * 6])


def test_outcomes_are_categories_of_diagnoses_with_cancers_apart():
    codes = ["ICD9CM/401.9", "ICD9CM/162.9", "ATC/N02BE01", "ICD9CM/162.3", "ICD10CM/C22.0", "SNOMED/1", "ICD9CM/210.0"]
    table = vocabulary_of(codes).table
    kinds = pa.array([None, *("medication" if code.startswith("ATC") else "diagnosis" for code in codes)])
    found = outcomes(Vocabulary(table.set_column(2, "modality", kinds)))
    assert found.tolist() == [-1, CANCERS, 0, -1, 0, 1, CANCERS + 1, CANCERS + 2]


@pytest.mark.parametrize("gap_tokens", [True, False])
def test_a_forecast_reads_what_a_sample_cut_on_its_day_would_hold(gap_tokens):
    view, torch_seed = TokenView(2048, gap_tokens=gap_tokens).whole, torch.manual_seed(0)
    people = random_samples([40, 0, 1, 25], CODES)
    people = [(age, sex, [(2 * day, code) for day, code in events]) for age, sex, events in people]
    people += [(70.0, 1, [(1927, 1), (1926, 2), (100, 3), (99, 4), (0, 5)])]  # both ends of the first day's history
    made = time_to_event_batch(histories_of(*people), np.array([7, 1, 365, 200, 100]), view, OUTCOME_OF)
    cuts = []
    for record, today in zip(made.record, made.days_before, strict=True):
        age, sex, events = people[record]
        cuts.append((age - today / 365.25, sex, [(day - today, c) for day, c in events if 0 <= day - today < 1826]))
    assert cuts[-5][2] == [(0, 3)]
    table, outlook = torch.randn(FIRST_CODE + CODES, 8, generator=torch_seed) / 9, VisitPoolEncoder(8).eval()
    expected = outlook(table.__getitem__, default_convert(view(histories_of(*cuts))))
    torch.testing.assert_close(outlook(table.__getitem__, default_convert(made)), expected)


def test_the_loss_is_that_of_a_plain_walk_through_the_days():
    people = [*random_samples([3, 9, 2], CODES), (50.0, 2, [(900, 6), (730, 1), (548, 3), (547, 4), (0, 5)])]
    made = time_to_event_batch(histories_of(*people), np.array([7, 1, 365, 365]), WHOLE, OUTCOME_OF)
    torch.manual_seed(0)
    forecast, summaries = HazardHead(), torch.randn(len(made.record), SUMMARY_WIDTH)
    rates, expected = (forecast(summaries).view(-1, 3, OUTCOMES) - 5.5).exp().tolist(), 0
    for rate, record, today in zip(rates, made.record, made.days_before, strict=True):
        for outcome in range(OUTCOMES):
            onset = max((day for day, code in people[record][2] if OUTCOME_OF[code] == outcome), default=-1)
            for ahead in range(1, min(730, today - max(onset, 0)) + 1):
                yearly = rate[(ahead > 182) + (ahead > 365)][outcome]
                loss = yearly / 365 - (np.log(yearly) if today - ahead == onset else 0)
                expected += loss * (4 if outcome < CANCERS else 1)
    assert forecast.summed_loss(summaries, default_convert(made)).item() == pytest.approx(expected, rel=1e-4)


def test_fine_tuning_starts_at_the_forecast_of_its_outcome_and_noise_gets_none(tmp_path, tmp_path_factory):
    keys = {"model": {"layers": 1, "width": 16, "heads": 1, "context": 64}, "pretrain.max_steps": 80}
    keys |= {"pretrain.learning_rate": 0.01, "train.max_steps": 1, "train.learning_rate": 0}
    config = load_config("fm_tiny", small_settings(tmp_path_factory.getbasetemp()) | keys | {"out": tmp_path})
    data, folder = prepare(config), RunFolder(tmp_path)
    Fitting(config, data, folder).run()
    model = SavedModel(folder.model).load()
    tuning = data.samples(data.rows("tuning"), model.vocabulary)
    scores = model.score(tuning.cut(rows := tuning.downsample_negatives(4, np.random.default_rng(0))))
    assert scores[tuning.labels[rows]].mean() > scores[~tuning.labels[rows]].mean() + 0.5
    assert torch.tensor(scores).sigmoid().mean() == pytest.approx(0.2, abs=0.07)

    np.random.default_rng(0).shuffle(labels := tuning.labels.copy())
    shuffled = type(tuning)(**vars(tuning) | {"labels": labels})
    assert best_forecast(folder.pretrained / "weights.safetensors", model.view(), shuffled) == []


def test_withheld_labels_are_not_learnt_in_pretraining():
    assert load_config("fm_tiny").model["forecast_records"] > 0
    assert load_config("fm_tiny", ["train.label_fraction=0.5"]).model["forecast_records"] == 0
