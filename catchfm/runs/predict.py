"""A fitted model's scores on a cohort's tuning and held-out rows, and the results that follow from them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.cohort.build import population_config
from catchfm.config import recorded
from catchfm.data.samples import Samples
from catchfm.evaluation import scores
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.drift import Profile
from catchfm.evaluation.predictors import Predictors, find_predictors
from catchfm.evaluation.reliance import ExtractRecord
from catchfm.evaluation.subgroups import person_columns
from catchfm.report.results import Evidence, write_results
from catchfm.runs.fit import without_patients
from catchfm.runs.prepare import Prepared
from catchfm.runs.screener import Screener, with_log_odds
from catchfm.sources.checks.span import Span
from catchfm.sources.simulator.truth import true_risk
from catchfm.training.plugin import Plugin
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel

_IN_GAP = {"tuning": "in_gap_tuning", "held_out": "in_gap"}


@dataclass(frozen=True)
class Predictions:
    """`parts` holds rows with their log-odds: the population's under each split's name, those diagnosed inside the
    gap as `in_gap` (held out) and `in_gap_tuning`, and a case-control design's own as `design_tuning` and
    `design_held_out`."""

    data: Prepared
    model: Plugin
    parts: dict[str, pa.Table]
    predictors: Predictors | None  # only where there will be a report

    def calibrated(self, saved: SavedModel, trained_on_cases_and_controls: bool) -> Screener:
        rules = self.data.config.cohort
        specificity = self.data.config.evaluation.specificity
        calibration = Calibration.fit(self.parts["tuning"], trained_on_cases_and_controls, specificity)
        if share := self.data.flagged_share:
            calibration = calibration.flagging(share, self._eligible("tuning"), self.parts["tuning"])
        if (at_risk := self._at_risk("tuning")) is not None:
            calibration = calibration.with_horizons(at_risk, self.data.config.evaluation.horizons_months)
        extract = ExtractRecord.of(Span(self.data.events, self.data.config.data))
        return Screener(saved, population_config(rules), calibration, specificity, self.profile("tuning"), extract)

    def profile(self, part: str) -> Profile:
        """Of each patient's latest row, whose history is the most like that of someone who is scored today."""
        rows = self.parts[part]
        latest = rows.filter(np.append(np.diff(rows["subject_id"].to_numpy()) != 0, True))
        return Profile.of(self._samples(latest), self.model.vocabulary.codes)

    def write_scores(self, folder: Path, calibration: Calibration) -> None:
        scores.write_scores(folder, self.parts, calibration)

    def write_results(
        self, folder: Path, calibration: Calibration, phases: dict[str, Path], extra: dict[str, Any]
    ) -> dict[str, Any]:
        """`phases` are the model folders whose training curves the report shows, where they exist."""
        data = self.data
        config = data.config
        held_out = self.parts["held_out"]
        rules = config.cohort
        cards = {name: SavedModel(path).card for name, path in phases.items() if path.exists()}
        assert data.cohort
        first_codes = not rules.labels and rules.confirm == "none"
        window = (rules.gap_months, rules.horizon_months)
        given = self._samples(held_out).count_input()
        assert self.predictors
        predictors = self.predictors.figures(self.model.vocabulary, calibration, config.evaluation.min_count)
        evidence = Evidence(
            cohort=data.cohort,
            calibration=calibration,
            tuning=self.parts["tuning"],
            held_out=held_out,
            in_gap=self.parts["in_gap"],
            design_held_out=self.parts.get("design_held_out"),
            true_risk=true_risk(data.events, rules.task or "", held_out, *window) if first_codes else None,
            source=data.events.info,
            model=config.model["name"],
            config=recorded(config),
            curves={name: card["training"]["curves"] for name, card in cards.items()},
            extra=extra | {"codes": given.of_codes, "values": given.of_values, "predictors": predictors},
            people=person_columns(data.events, config.evaluation.subgroups),
            at_risk=self._at_risk("held_out"),
            comparators=data.comparators[rules.name],
            outcome=None if rules.labels else population_config(rules).outcome,
        )
        return write_results(folder, evidence, config.evaluation, config.seed)

    def _eligible(self, split: str) -> pa.Table:
        return scores.joined(self.parts[split], self.parts[_IN_GAP[split]])

    def _at_risk(self, split: str) -> pa.Table | None:
        """The eligible rows that a first diagnosis can follow. A label file tells of none, unless a task is named."""
        rules = self.data.config.cohort
        rows = self._eligible(split)
        if not rules.labels:
            return rows
        if not rules.task:
            return None
        assert self.data.cohort
        patients = self.data.cohort.follow_up()
        first_target = patients["first_target"].take(pc.index_in(rows["subject_id"], patients["subject_id"]))
        return rows.filter(pc.greater(first_target, rows["prediction_time"].cast(pa.date32())).fill_null(True))

    def _samples(self, rows: pa.Table) -> Samples:
        return self.data.samples(rows, self.model.vocabulary)


def predict_splits(model: Plugin, data: Prepared, seen: dict[str, pa.Array]) -> Predictions:
    """Score the splits that `seen` names, without the patients that it lists. Every rank must call this."""
    cohort = data.cohort
    parts = dict[str, pa.Table]()
    assert cohort
    for split, patients in seen.items():
        found = {split: cohort.population(split), _IN_GAP[split]: cohort.in_gap(split)}
        if cohort.case_control:
            found[f"design_{split}"] = cohort.rows(split)
        parts |= {part: without_patients(rows, patients) for part, rows in found.items()}
    keys = scores.joined(*(rows.select(["subject_id", "last_day"]) for rows in parts.values()))
    score = partial(predict, model, settings=data.config.trainer)
    log_odds = score(data.samples(keys, model.vocabulary))
    pieces = np.split(log_odds, np.cumsum([len(rows) for rows in parts.values()])[:-1])
    parts = dict(zip(parts, map(with_log_odds, parts.values(), pieces), strict=True))
    predictors = None
    if "held_out" in seen:
        samples = data.samples(parts["tuning"], model.vocabulary)
        predictors = find_predictors(parts["tuning"], samples, score, data.config.evaluation.min_count)
    return Predictions(data, model, parts, predictors)


def has_scores(folder: Path) -> bool:
    return scores.has_scores(folder)
