from functools import cache

import pytest

from catchfm import pipeline
from catchfm.config import load_config
from catchfm.explain.people import ExplainedRun
from catchfm.testing.contract import planted_data
from catchfm.testing.trial import Trial
from tests.plugins.language_models import write_language_model
from tests.plugins.small import SMALL


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole run of the named model on the planted dataset, made once for each set of overrides."""

    @cache
    def run(name, *overrides):
        out = tmp_path_factory.mktemp("run [1] 肺") / name
        quick = "trainer.accelerator=cpu", "trainer.logger=false", "evaluation.resamples=0", f"out={out}"
        data = planted_data(tmp_path_factory.getbasetemp())
        pipeline.run(load_config(None, [f"model.name={name}", *data, *SMALL[name], *quick, *overrides]))
        return ExplainedRun(out)

    return run


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, finished):
    """The named model, as saved, and its held-out samples."""

    @cache
    def fit(name):
        if name in ("fm", "lumic", "lightgbm"):
            return finished(name).model, finished(name).of_split("held_out").samples
        folder = tmp_path_factory.mktemp(name)
        overrides = [*planted_data(tmp_path_factory.getbasetemp()), *SMALL.get(name, [])]
        if name == "text_llm":
            overrides.append(f"model.path={write_language_model(tmp_path_factory.mktemp('llm'), 'gpt_neox')}")
        trial = Trial.run(name, overrides, folder)
        return trial.saved.load(), trial.held_out

    return fit
