"""The hazard head on the decoder's states."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.data.views.tokens import EOS
from catchfm.errors import UserError
from catchfm.plugins.fm.forecasting import CausalView
from catchfm.runs.fit import Fitting, has_learnt_task, new_model
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.training.hazards import Futures
from catchfm.training.outcomes import Reads
from catchfm.training.saved import SavedModel
from tests.plugins.histories import histories_of, random_samples, vocabulary_of
from tests.plugins.test_fm import randomised
from tests.small_runs import small_settings

CODES = 12
SHAPE = {"layers": 1, "width": 16, "heads": 1, "context": 32}
PEOPLE = [*random_samples([40, 0, 1, 25], CODES), (70.2, 1, [(1800, 1), (900, 2), (899, 3), (0, 5)])]
DAYS = [1500, 900, 0]
READS = Reads(np.repeat(np.arange(len(PEOPLE)), len(DAYS)), np.tile(DAYS, len(PEOPLE)))


@pytest.fixture(scope="module")
def untrained():
    """A model, and its pretraining network."""
    vocabulary = vocabulary_of([f"ICD9CM/40{number}" for number in range(CODES)])
    model = new_model(load_config("fm_tiny", {"model": SHAPE}), vocabulary)
    network = model.build_pretraining()
    for part in (network.gpt_neox, network.embed_out):
        part.to_empty(device="cpu")
    return model, randomised(network)


def test_a_state_in_a_whole_record_is_that_of_the_record_cut_on_its_day(untrained):
    model, network = untrained
    in_one_pass = network.states(default_convert(model.read(histories_of(*PEOPLE), READS)))
    for state, person, today in zip(in_one_pass, *READS, strict=True):
        age, sex, events = PEOPLE[person]
        cut = histories_of((age - today / 365.25, sex, [(day - today, code) for day, code in events if day >= today]))
        torch.testing.assert_close(state, network.states(default_convert(model.view()(cut)))[0], atol=1e-4, rtol=1e-4)


def test_every_token_of_a_long_record_has_its_next_one_as_target():
    view = CausalView(context=32)
    records = histories_of(*PEOPLE)
    whole = view.whole(records)
    read = view.read(records, READS)
    assert read.tokens.lengths.max() == 32 < whole.lengths.max()
    np.testing.assert_equal(read.tokens.ids, whole.ids[whole.ids != EOS])
    np.testing.assert_equal(read.next_ids, whole.ids[1:][whole.ids[:-1] != EOS])


def test_the_hazards_train_the_decoder_and_leave_its_reported_loss(untrained):
    model, network = untrained
    inputs = default_convert(model.read(histories_of(*PEOPLE), READS))
    shape = len(READS.sample), model.common_outcomes
    none = torch.zeros(shape[0], 0)
    futures = Futures(torch.full(shape, 100.0), torch.ones(shape, dtype=torch.bool), torch.ones(shape), none, none)
    both = network(inputs, futures)
    next_codes = network(inputs.tokens, inputs.next_ids)
    torch.testing.assert_close(both, next_codes)
    attention = network.gpt_neox.layers[0].attention.query_key_value.weight
    assert not torch.allclose(*(torch.autograd.grad(loss, attention)[0] for loss in (both, next_codes)), atol=0.1)


@pytest.fixture(scope="module")
def warm_run(tmp_path_factory):
    """Pretrained on lung cancer, and fine-tuned at a rate of 0."""
    keys = {"model": SHAPE | {"context": 512}, "pretrain.max_steps": 80, "pretrain.learning_rate": 0.01}
    keys |= {"train.max_steps": 1, "train.learning_rate": 0, "out": tmp_path_factory.mktemp("warm")}
    settings = small_settings(tmp_path_factory.getbasetemp()) | keys
    config = load_config("fm_tiny", settings)
    data = prepare(config)
    folder = RunFolder(keys["out"])
    Fitting(config, data, folder).run()
    return settings, data, folder


def test_fine_tuning_starts_at_the_forecast_of_its_outcome_and_noise_gets_none(warm_run):
    _, data, folder = warm_run
    model = SavedModel(folder.model).load()
    tuning = data.samples(data.rows("tuning"), model.vocabulary)
    scores = model.score(tuning.cut(rows := tuning.downsample_negatives(4, np.random.default_rng(0))))
    assert scores[tuning.labels[rows]].mean() > scores[~tuning.labels[rows]].mean() + 0.5
    assert torch.tensor(scores).sigmoid().mean() == pytest.approx(0.2, abs=0.07)

    np.random.default_rng(0).shuffle(labels := tuning.labels.copy())
    model.fit_features(type(tuning)(**vars(tuning) | {"labels": labels}), folder.pretrained)
    assert "score.weight" not in model.initial


@pytest.mark.parametrize(
    ("change", "is_learnt"),
    [("task=lung", True), ("task=liver", False), ("task=any_cancer", True), ("labels=own.parquet", True)],
)
def test_only_another_shipped_task_is_new_to_the_weights(warm_run, change, is_learnt):
    *_, folder = warm_run
    assert has_learnt_task(SavedModel(folder.pretrained), load_config("fm_tiny", [f"cohort.{change}"])) == is_learnt


def test_withheld_labels_are_not_learnt_in_pretraining(warm_run, tmp_path):
    settings, data, folder = warm_run
    few = settings | {"train.label_fraction": 0.5}
    assert load_config("fm_tiny", few).model["forecast_records"] == 0
    started = load_config("fm_tiny", few | {"pretrain.start_from": folder.path, "pretrain.max_steps": 0})
    with pytest.raises(UserError, match=r"patients whose labels train\.label_fraction withholds"):
        Fitting(started, data, RunFolder(tmp_path)).run()
