"""EHRSHOT's k-shot protocol on any cohort: a run's weights beside count baselines."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from catchfm.base.progress import progress
from catchfm.base.schema import flat
from catchfm.cohort.config import CohortConfig
from catchfm.config import Config, Overrides, parse_overrides
from catchfm.data.fitted_on import FittedOn
from catchfm.errors import UserError, unknown
from catchfm.runs.config import config_of_run
from catchfm.runs.fit import has_learnt_task, without_patients
from catchfm.runs.folder import RunFolder
from catchfm.runs.members import member_configs
from catchfm.runs.prepare import Prepared, prepare
from catchfm.training.gradient import GradientPlugin, Pretrainable
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.transfer.leaderboard import TASKS, measure, write_results
from catchfm.transfer.learners import METHODS, Learners
from catchfm.transfer.shots import ALL, as_meds_labels, draw_shots, read_shots

# The count baselines use no weights, so any run will do for them.
_NEEDED_BASES = {"probe": GradientPlugin, "fine_tune": Pretrainable}


def few_shot(
    path: Path,
    overrides: Overrides,
    out: Path,
    *,
    methods: Sequence[str],
    ks: Sequence[int],
    replicates: int,
    benchmark: Path | None = None,
) -> str:
    """Write the results in `out`, and return the main ones in words. `benchmark` is one of EHRSHOT's task folders."""
    saved = SavedModel(RunFolder(path).earliest_model)
    weights = saved.network
    _check(weights, methods, ks, replicates)
    run = RunFolder(saved.path.resolve().parent)
    fitted_on = FittedOn.load(run.fitted_on)
    own = config_of_run(run.path, (), "few_shot", ())
    pretrained = saved.path.name == run.pretrained.name or own.train.skipped
    config, benchmark = _config(run, overrides, out, benchmark)
    config = next((member for name, member in member_configs(config).items() if name == weights.path.name), config)
    data = prepare(config, weights.vocabulary)
    assert data.cohort
    data.cohort.require_cases()

    train = data.rows("train")
    tuning = data.rows("tuning")
    everyone = data.cohort.population("held_out")
    record = fitted_on.in_pretraining() if pretrained else fitted_on
    test = _unseen(everyone, "held_out", record, data)
    if not pretrained or has_learnt_task(saved, config):
        # Weights that have learnt from these patients' labels would have had more than k of them.
        train = _unseen(train, "train", record, data)
        tuning = _unseen(tuning, "tuning", record, data)
    ks = sorted(set(ks), key=lambda k: (k == ALL, k))
    missing = 0
    official = benchmark is not None and (benchmark / "all_shots_data.json").exists()
    if benchmark and official:
        train, tuning = map(data.events.with_source_ids, (train, tuning))
        shots, missing = read_shots(benchmark / "all_shots_data.json", train, tuning, ks, replicates)
    else:
        shots = draw_shots(train["boolean_value"].to_numpy(), tuning["boolean_value"].to_numpy(), ks, replicates)

    learners = Learners(weights, pretrained, data, train, tuning, test, shots)
    codes = learners.samples["test"].require_known_codes()
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    risks = {}
    for method in dict.fromkeys(methods):
        learn = learners.learner(method)
        with progress(METHODS[method], len(shots)) as advance:
            for shot in shots:
                risks[method, shot.k, shot.replicate] = learn(shot)
                advance(1)

    labels = test["boolean_value"].to_numpy()
    patients = test["subject_id"].to_numpy()
    facts = {
        "model": weights.card["plugin"],
        "pretrained": pretrained,
        "task": _task(config, benchmark),
        "official": official,
        "missing_keys": missing,
        "left_out": len(np.unique(everyone["subject_id"])) - len(np.unique(patients)),
        "codes": codes,
        "counts": {"patients": len(np.unique(patients)), "rows": len(labels), "cases": int(labels.sum())},
        "source": data.events.info["name"],
        "simulated": data.events.info["simulated"],
        "resamples": config.evaluation.resamples,
    }
    return write_results(out, measure(risks, labels, patients, config.evaluation.resamples, config.seed), facts)


def _check(weights: SavedModel, methods: Sequence[str], ks: Sequence[int], replicates: int) -> None:
    name = weights.card["plugin"]
    for method in methods:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if method in _NEEDED_BASES and not issubclass(plugin_class(name), _NEEDED_BASES[method]):
            raise UserError(
                f"The weights of {name} cannot be used by --method {method}: give the run of a model that pretrains."
            )
    if replicates < 1 or not ks or any(k < 1 and k != ALL for k in ks):
        raise UserError("--replicates and each --k must be 1 or more.")


def _config(run: RunFolder, overrides: Overrides, out: Path, benchmark: Path | None) -> tuple[Config, Path | None]:
    """The run's settings under those given, with a benchmark's labels as the cohort."""
    named = flat(parse_overrides(overrides))
    changes = {
        "trainer": {"devices": 1},
        "train": {"max_steps": None},
        "evaluation": {"resamples": 1000},
        "out": str(out),
    }
    if named.keys() & {"data.source", "data.path", "cohort.task"}:
        changes["cohort"] = {"labels": None}
    allowed = "data", "cohort", "train", "trainer", "evaluation.resamples", "vocabulary.code_map"
    config = config_of_run(run.path, overrides, "few_shot", allowed, changes=changes)
    if config.train.skipped:
        raise UserError("few_shot needs a cohort: set train.max_steps or train.epochs above 0.")
    if config.trainer["devices"] != 1 or config.trainer.get("num_nodes", 1) != 1:
        raise UserError("few_shot runs on one device: leave out trainer.devices and trainer.num_nodes.")
    if config.data.source == "ehrshot" and config.data.path and not (benchmark or config.cohort.labels):
        benchmark = Path(config.data.path).expanduser() / "benchmark" / "new_pancan"
    if not benchmark:
        return config, None
    if rules := [key for key in named if key.startswith("cohort.") and key != "cohort.history_months"]:
        raise UserError(f"A benchmark's labels are a whole cohort, so {rules[0]} would do nothing: leave it out.")
    labels = as_meds_labels(benchmark / "labeled_patients.csv", config.cache)
    cohort = CohortConfig(labels=str(labels), history_months=config.cohort.history_months)
    return replace(config, cohort=cohort), benchmark


def _unseen(rows: pa.Table, split: str, fitted_on: FittedOn, data: Prepared) -> pa.Table:
    rows = without_patients(rows, fitted_on.among(data.patients(split), data.shards))
    cases = int(rows["boolean_value"].to_numpy().sum())
    if not 0 < cases < len(rows):
        raise UserError(
            f"Without the patients on whom the weights were fitted, the {split} split has {cases:,} cases in "
            f"{len(rows):,} rows: use other patients, or a run that was pretrained on none of the held-out ones and "
            "not on this task's outcome, as with model.forecast_records=0."
        )
    return rows


def _task(config: Config, benchmark: Path | None) -> str:
    if benchmark:
        return TASKS.get(benchmark.resolve().name, benchmark.resolve().name)
    return config.cohort.name
