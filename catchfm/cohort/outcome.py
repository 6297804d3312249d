"""A cohort config with its task's recipe inside, so that a saved model needs no file."""

from dataclasses import replace

from catchfm.base.schema import Role, keys_with
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.tasks import read_task

# Labels from a file say nothing of which codes make their outcome.
_UNNAMED = {"task": None, "description": "the labelled outcome", "cancer": False, "codes": [], "except": []}


def with_outcome(config: CohortConfig) -> CohortConfig:
    """The config with its task's recipe inside. One that was read for another task is replaced."""
    if config.outcome and config.outcome.get("task") == config.task:
        return config
    return replace(config, outcome=read_task(config.task) if config.task else _UNNAMED)


def population_config(config: CohortConfig) -> CohortConfig:
    """The rules of the population that a model is calibrated on and scores, as plain values."""
    config = with_outcome(config)
    if not config.case_control:
        return config
    defaults = CohortConfig()
    return replace(config, **{key: getattr(defaults, key) for key in keys_with(CohortConfig, Role.DESIGN_ONLY)})
