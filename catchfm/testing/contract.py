"""What every plugin promises, as pytest tests. Subclass PluginContract in a test file, and name the plugin."""

import pickletools
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score

from catchfm.errors import UserError
from catchfm.testing import planted
from catchfm.testing.trial import Trial
from catchfm.training.gradient import GradientPlugin
from catchfm.training.prediction import predict

# Outcomes are random, and only the work-up inside the gap foretells them.
NULL_OUTCOMES = (
    "data.simulator.null_outcomes=true",
    "data.patients=1500",
    "data.simulator.years=5",
    "data.simulator.visit_rate=0.2",
    "data.simulator.background_codes=100",
    "data.simulator.incidence_scale=10",
    "cohort.history_months=12",
    "cohort.split_fractions=[0.3,0.1,0.6]",
    "train.negatives_per_case=2",
)


class PluginContract:
    config: str | None = None  # a config file, or the name of a shipped one
    overrides: Sequence[str] = ()  # KEY=VALUE: `model.name`, and whatever makes the model small enough for 360 samples
    least_auroc = 0.95  # lower it for a model that reads no codes

    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls) -> Sequence[str]:
        """Replace this fixture if the overrides depend on other fixtures."""
        return cls.overrides

    @pytest.fixture(scope="class")
    @classmethod
    def trial(cls, settings: Sequence[str], tmp_path_factory: pytest.TempPathFactory) -> Trial:
        overrides = [*planted_data(tmp_path_factory.getbasetemp()), *settings]
        return Trial.run(cls.config, overrides, tmp_path_factory.mktemp("trial"))

    def test_learns_a_planted_signal(self, trial: Trial) -> None:
        assert roc_auc_score(trial.held_out.labels, _scores(trial)) >= self.least_auroc

    def test_reloads_to_the_same_scores(self, trial: Trial) -> None:
        model = trial.model
        if model.stores_training_data:
            with pytest.raises(UserError, match="not saved"):
                trial.saved.load()
        else:
            model = trial.saved.load()
        _assert_same(predict(model, trial.held_out, {"accelerator": "cpu"}), _scores(trial))

    def test_ignores_batch_neighbours(self, trial: Trial) -> None:
        together = _scores(trial)
        shuffled = np.random.default_rng(0).permutation(len(trial.held_out))[:20]
        _assert_same(np.concatenate([_scores(trial, [row]) for row in range(10)]), together[:10])
        _assert_same(_scores(trial, shuffled), together[shuffled])

    def test_scores_many_times_of_a_record_as_it_scores_each_alone(self, trial: Trial) -> None:
        """One pass over a record must equal scoring each t from a record that is cut at t."""
        days_earlier = np.array([2000, 500, 60, 59, 0, -30])
        patients = [planted.DIAGNOSED_TWIN, planted.NO_HISTORY, planted.LONG_HISTORY]
        repeated = trial.held_out[np.repeat(patients, len(days_earlier))]
        times = replace(repeated, last_days=repeated.last_days - np.tile(days_earlier, len(patients)))
        alone = [trial.model.score(times.cut(np.array([row]))) for row in range(len(times))]
        _assert_same(predict(trial.model, times, {"accelerator": "cpu"}), np.concatenate(alone))

    def test_does_not_round_its_scores_under_bf16(self, trial: Trial) -> None:
        """End the network in `catchfm.training.layers.LogOdds`, or many people will tie."""
        if not isinstance(trial.model, GradientPlugin):
            pytest.skip("Only networks run in bf16.")
        with torch.autocast("cpu", torch.bfloat16):
            scores = torch.tensor(_scores(trial, range(20)))
        assert not torch.equal(scores, scores.bfloat16().double())

    def test_ignores_events_after_the_prediction_time(self, trial: Trial) -> None:
        one, other = (trial.held_out.cut(np.array([row])) for row in (planted.TWIN, planted.DIAGNOSED_TWIN))
        np.testing.assert_equal(_plain(trial.model.view()(one)), _plain(trial.model.view()(other)))
        np.testing.assert_equal(trial.model.score(one), trial.model.score(other))

    def test_scores_patients_with_no_history_age_or_sex(self, trial: Trial) -> None:
        for rows in [planted.NO_HISTORY, planted.NOTHING_KNOWN], [planted.NOTHING_KNOWN], [planted.NO_AGE_OR_SEX]:
            scores = _scores(trial, rows)
            assert scores.shape == (len(rows),)
            assert np.isfinite(scores).all()

    def test_saves_no_pickle_and_no_patient_id(self, trial: Trial) -> None:
        for file in filter(Path.is_file, trial.saved.path.rglob("*")):
            for content in _members(file.read_bytes()):
                assert not _is_pickle(content), f"{file.name} holds a pickle"
                assert str(planted.FIRST_ID + 11).encode() not in content, f"{file.name} holds a patient's ID"

    def test_finds_nothing_when_outcomes_are_random(
        self, settings: Sequence[str], tmp_path_factory: pytest.TempPathFactory
    ) -> None:
        shared = f"data.cache={tmp_path_factory.getbasetemp() / 'catchfm-cache'}"
        trial = Trial.run(self.config, [shared, *settings, *NULL_OUTCOMES], tmp_path_factory.mktemp("null"))
        labels = trial.held_out.labels
        error = np.sqrt((len(labels) + 1) / (12 * labels.sum() * (~labels).sum()))  # of a Mann-Whitney statistic
        assert abs(roc_auc_score(labels, _scores(trial)) - 0.5) < 3.5 * error


@cache
def planted_data(session_folder: Path) -> tuple[str, ...]:
    """The overrides that read the planted dataset, which is written and prepared once for all tests."""
    folder = session_folder / "catchfm-planted"
    return *planted.write_planted(folder), f"data.cache={folder / 'cache'}"


def _scores(trial: Trial, rows: Any = None) -> np.ndarray:
    rows = np.arange(len(trial.held_out)) if rows is None else np.asarray(rows)
    return trial.model.score(trial.held_out.cut(rows))


def _assert_same(scores: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)


def _plain(inputs: Any) -> Any:
    if isinstance(inputs, list):
        return [_plain(each) for each in inputs]
    return inputs.toarray() if sparse.issparse(inputs) else inputs


def _members(content: bytes) -> Iterator[bytes]:
    """A file's bytes, or those of each file inside it."""
    if not zipfile.is_zipfile(BytesIO(content)):
        yield content
        return
    with zipfile.ZipFile(BytesIO(content)) as archive:
        for name in archive.namelist():
            yield from _members(archive.read(name))


def _is_pickle(content: bytes) -> bool:
    if content.startswith(b"\x93NUMPY"):
        return b"|O" in content.partition(b"\n")[0]
    try:
        return content.startswith(b"\x80") and any(op.name == "STOP" for op, _, _ in pickletools.genops(content))
    except ValueError:
        # joblib writes raw arrays into the middle of a pickle.
        return content[:3] in (b"\x80\x04\x95", b"\x80\x05\x95")
