import numpy as np
import pyarrow as pa
import pytest
import yaml
from sklearn.metrics import average_precision_score, roc_auc_score

from catchfm import pipeline
from catchfm.config import load_config
from catchfm.evaluation.scores import read_scores
from catchfm.runs.fit import labelled_share
from catchfm.runs.prepare import prepare
from catchfm.training.saved import SavedModel
from tests.small_runs import patients, predicted, small_settings


def scored(folder, part, metric):
    rows = read_scores(folder, part)
    return metric(rows["boolean_value"].to_numpy(), rows["risk"].to_numpy(), sample_weight=rows["weight"].to_numpy())


def settings_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.fixture(scope="module")
def searched(study, root):
    settings = {"config": "lightgbm", "grid": {"model.rounds": [1, 30]}}
    return settings, *study(None, settings, folds=2)


@pytest.mark.parametrize("design", ["population", "lumic_paper"])
def test_folds_test_everyone_once_and_share_out_the_cases(tmp_path_factory, design):
    settings = small_settings(tmp_path_factory.getbasetemp()) | {
        "cohort.design": design,
        "cohort.pretrain_fraction": 0.1,
    }
    whole = prepare(load_config(None, settings, with_model=False))
    tested, cases = [], []
    for fold in (1, 2, 3):
        data = prepare(load_config(None, settings | {"cohort.folds": 3, "cohort.fold": fold}, with_model=False))
        assert data.patients("pretrain").equals(whole.patients("pretrain"))
        tested += data.patients("held_out")["subject_id"].to_pylist()
        cases.append([data.cohort.audit["splits"][split]["cases"] for split in ("train", "tuning", "held_out")])
    assert sorted(tested) == whole.patients("train", "tuning", "held_out")["subject_id"].to_pylist()
    assert np.ptp(cases, axis=0).max() <= 1
    assert all(abs(tuning - (train + tuning) / 4) <= 1 for train, tuning, _ in cases)


def test_each_fold_keeps_its_best_candidate_on_tuning_and_no_other_meets_held_out(searched, root):
    for line in searched[3]:
        winner = root / "runs" / line["folder"]
        rivals = [
            folder
            for folder in (root / "runs").glob("lightgbm-*")
            if folder != winner and settings_of(folder)["cohort"] == settings_of(winner)["cohort"]
        ]
        assert len(rivals) == 1
        assert scored(winner, "tuning", average_precision_score) > scored(rivals[0], "tuning", average_precision_score)
        assert len(read_scores(rivals[0], "held_out")) == 0
        assert not (rivals[0] / "metrics.json").exists()


def test_the_table_is_the_mean_of_the_folds(searched, root):
    _, _, table, runs = searched
    folders = [root / "runs" / line["folder"] for line in runs]
    assert not predicted(folders[0]) & predicted(folders[1])
    assert predicted(folders[0]) == patients(folders[1], "train") | patients(folders[1], "tuning")
    each, line = [scored(folder, "held_out", roc_auc_score) for folder in folders], table[0]
    assert line["metric"] == "auroc"
    assert (float(line["value"]), float(line["sd"])) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert float(line["low"]) < np.mean(each) < float(line["high"])


def test_a_finished_protocol_is_only_read(searched, study, monkeypatch):
    monkeypatch.setattr(pipeline, "Fitting", None)
    assert study(None, searched[0], folds=2) == searched[1:]


def test_seeds_and_tasks_share_one_pretraining_that_never_saw_their_test_patients(study, root):
    _, table, runs = study(None, {"config": "fm_160m"}, seeds=2, vary={"cohort.task": ["lung", "liver"]})
    (pretrained,) = (root / "runs").glob("fm-pretrained-*")
    folders = [root / "runs" / line["folder"] for line in runs]
    assert len(set(folders)) == 4
    for folder in folders:
        assert settings_of(folder)["pretrain"]["start_from"] == str(pretrained)
        assert predicted(folder) == patients(folder, "held_out")
        assert SavedModel(folder / "model").vocabulary.codes == SavedModel(pretrained / "model").vocabulary.codes
    assert (folders[0] / "cohort.parquet").read_bytes() == (folders[1] / "cohort.parquet").read_bytes()
    assert runs[0]["auroc"] != runs[1]["auroc"]
    assert int(table[0]["cases"]) == read_scores(folders[0], "held_out")["boolean_value"].to_numpy().sum()


def test_a_share_of_the_labels_takes_whole_patients_of_both_kinds():
    rows = pa.table({"subject_id": np.arange(300) // 3, "boolean_value": (np.arange(300) % 30) == 2})
    half, tenth = (labelled_share(rows, share, seed=1) for share in (0.5, 0.1))
    assert (len(half), half["boolean_value"].to_numpy().sum()) == (150, 5)
    assert (len(tenth), tenth["boolean_value"].to_numpy().sum()) == (30, 1)
    assert set(tenth["subject_id"].to_pylist()) < set(half["subject_id"].to_pylist())
    assert not labelled_share(rows, 0.5, seed=2).equals(half)
