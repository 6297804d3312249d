"""What each release stored: models trained on 400 simulated patients, beside the lists that it gave with them.

Version 0.1.0 wrote format1. Version 0.2.0 wrote format2, and export1, which holds the 20 people of the lists.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from pyarrow import csv

import catchfm
from catchfm.config import load_config, portable
from catchfm.runs.folder import RunFolder
from catchfm.training.saved import SavedModel

RELEASED = Path(__file__).parent
FORMAT_1 = RELEASED / "format1"
SIMULATOR = {"years": 5, "visit_rate": 0.2, "background_codes": 20, "incidence_scale": 10}


def assert_gives_its_list(model, data, tmp_path):
    settings = {"data": data | {"cache": tmp_path}}
    catchfm.load(RELEASED / model).score("2013-12-31", settings).write(tmp_path / "list.csv")
    now, then = (csv.read_csv(file) for file in (tmp_path / "list.csv", RELEASED / f"{model}.csv"))
    assert now["subject_id"] == then["subject_id"]
    np.testing.assert_allclose(now["risk"], then["risk"], rtol=1e-3)


@pytest.mark.parametrize(
    "model", ["format1/fm", "format1/fm_forecast", "format1/lightgbm", "format2/fm", "format2/ensemble"]
)
def test_a_released_model_gives_the_same_list(model, tmp_path):
    assert_gives_its_list(model, {"source": "simulated", "patients": 20, "seed": 1, "simulator": SIMULATOR}, tmp_path)


def test_released_prepared_data_gives_the_same_list(tmp_path):
    assert_gives_its_list("format2/ensemble", {"source": "prepared", "path": RELEASED / "export1"}, tmp_path)


def test_a_run_from_before_a_key_was_added_goes_on_only_with_its_default(tmp_path):
    folder, settings = RunFolder(tmp_path), portable(load_config(None, ["model.name=fm"]))
    del settings["model"]["forecast_records"]
    folder.config_file.write_text(yaml.safe_dump(settings))
    folder.pretrained.mkdir()
    folder.require_same_config(load_config(str(folder.config_file)))
    with pytest.raises(catchfm.UserError, match="forecast_records=0, not 16"):
        folder.require_same_config(load_config(None, ["model.name=fm", "model.forecast_records=16"]))


def released_run(name, tmp_path):
    """A run folder whose paths have been taken out of its config.yaml."""
    shutil.copytree(FORMAT_1 / name, tmp_path / name)
    return [str(tmp_path / name / "config.yaml"), {"data.cache": tmp_path / "cache", "out": tmp_path / name}]


def test_a_released_checkpoint_resumes_to_the_released_result(tmp_path):
    """Version 0.1.0 was stopped at step 4 of fine-tuning. Left alone, it ended on these losses."""
    run = catchfm.run(*released_run("stopped", tmp_path))
    assert run.metrics["resumed_from_step"] == 6 + 4
    losses = SavedModel(run.path / "model").card["training"]["curves"]["tuning_loss"]
    np.testing.assert_allclose(losses, json.loads((FORMAT_1 / "stopped.json").read_text()), rtol=1e-4)


def test_a_released_run_keeps_its_rows_where_the_defaults_have_changed(tmp_path):
    """Without cover, that release kept people for five years after their last visit, and it counted repeats."""
    mess = {"cover": False, "repeats": 0.5, "leavers": 0.2}
    data = {"patients": 2000, "simulator": SIMULATOR | {"years": 7, "mess": mess}, "cache": tmp_path / "cache"}
    today = {"data": data, "evaluation.resamples": 0, "out": tmp_path / "run"}
    then = catchfm.run("demographics", today | {"data.distinct": False, "cohort.seen_within_months": 60})
    recorded = RunFolder(then.path).settings()
    for section, key in (("data", "distinct"), ("cohort", "seen_within_months"), ("cohort", "history_from")):
        del recorded[section][key]
    RunFolder(then.path).config_file.write_text(yaml.safe_dump(recorded))
    assert catchfm.run("demographics", today).metrics == then.metrics
    assert (
        catchfm.run("demographics", today, out=tmp_path / "new").metrics["counts"]["rows"]
        < then.metrics["counts"]["rows"]
    )


def test_a_released_model_is_not_given_records_without_sex(tmp_path):
    visits = "".join(f"1,{year}-12-31,ICD9CM/401.9,1950-01-01\n" for year in range(2009, 2014))
    (tmp_path / "claims.csv").write_text(f"subject_id,time,code,dob\n{visits}")
    data = {"source": "table", "path": tmp_path / "claims.csv", "cache": tmp_path / "cache"}
    with pytest.raises(catchfm.UserError, match="0% of these people have a known sex"):
        catchfm.load(FORMAT_1 / "lightgbm").score("2013-12-31", {"data": data})


def test_a_released_checkpoint_of_forecasting_gives_its_weights_to_the_phase(tmp_path):
    """Version 0.1.0 was stopped after 30 of 40 steps. Its loss on tuning had fallen well below a new decoder's."""
    config, settings = released_run("stopped_forecast", tmp_path)
    resumed = catchfm.run(config, settings)
    anew = catchfm.run(config, settings | {"out": tmp_path / "anew"})
    curves = [SavedModel(run.path / "pretrained").card["training"]["curves"]["loss"] for run in (resumed, anew)]
    assert curves[0][0][0] == curves[1][0][0]
    assert curves[0][0][1] < curves[1][0][1] - 0.5
