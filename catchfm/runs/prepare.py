"""The stages before any model: events, cohort and shards. None of them imports torch."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base import digests
from catchfm.base.ranks import FIRST_RANK
from catchfm.cohort.build import eligible, load_cohorts, load_splits, task_configs
from catchfm.cohort.cohort import Cohort
from catchfm.cohort.config import SPLITS, CohortConfig
from catchfm.config import Config, portable
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.samples import Samples
from catchfm.data.shard_writing import Embargo, load_shards
from catchfm.data.shards import Shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import TooFewCases, UserError
from catchfm.report.data_page import write_data_page
from catchfm.runs.folder import RunFolder
from catchfm.sources.account import print_account
from catchfm.sources.checks.span import Span
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events

if TYPE_CHECKING:
    from catchfm.evaluation.comparators.loading import Scores

_MOST_FLAGGED = 0.9999  # a threshold leaves somebody below it


@dataclass(frozen=True)
class Prepared:
    config: Config
    events: Events
    cohorts: dict[str, Cohort]  # by task. A run that only pretrains has none
    splits: pa.Table
    shards: Shards

    @property
    def cohort(self) -> Cohort | None:
        """That of a run with one task."""
        return next(iter(self.cohorts.values())) if len(self.cohorts) == 1 else None

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The tasks that have too few cases, each with the reason."""
        reasons = {}
        for name, cohort in self.cohorts.items():
            try:
                cohort.require_cases()
            except TooFewCases as error:
                reasons[name] = str(error)
        return reasons

    @property
    def tasks(self) -> dict[str, Cohort]:
        """Those that can be trained."""
        return {name: cohort for name, cohort in self.cohorts.items() if name not in self.skipped}

    @cached_property
    def comparators(self) -> dict[str, dict[str, "Scores"]]:
        """Their scores, by task and name."""
        if not (files := self.config.evaluation.comparators) or not self.cohorts:
            return {task: {} for task in self.cohorts}
        from catchfm.evaluation.comparators.loading import load_scores  # imports the readers of files

        return load_scores(files, self.events, self.config.data, self.cohorts)

    @property
    def comparators_digest(self) -> str | None:
        by_task = {task: {name: each.digest for name, each in own.items()} for task, own in self.comparators.items()}
        return digests.digest(by_task) if any(by_task.values()) else None

    @property
    def digest(self) -> str:
        """Changes with the records, the splits and the labels."""
        arrays = [self.index_rows(split) for split in ("pretrain", "train", "tuning")]
        for cohort in self.cohorts.values():
            for rows in map(cohort.rows, SPLITS):
                arrays += [rows[name].to_numpy() for name in ("subject_id", "last_day", "boolean_value")]
        return digests.digest(self.shards.checksum, digests.array_digest(*arrays))

    @property
    def end(self) -> date | None:
        """The last day that pretraining may read."""
        day = self.config.cohort.test_from or self.config.data.end
        return date.fromisoformat(day) if day else None

    @cached_property
    def flagged_share(self) -> float | None:
        """For a run of one task. Places are a share of those whom `score` would list today."""
        if not (places := self.config.evaluation.places):
            return self.config.evaluation.flagged_share
        return min(places / max(self.count_listed(self.config.cohort), 1), _MOST_FLAGGED)

    def count_listed(self, rules: CohortConfig) -> int:
        day = self.end if rules.test_from else None
        return len(
            eligible(self.events, self.config.data, rules, day or Span(self.events, self.config.data).scoring_day)[0]
        )

    def patients(self, *splits: str) -> pa.Table:
        return self.splits.filter(pc.field("split").isin(splits))

    def rows(self, split: str) -> pa.Table:
        assert self.cohort
        return self.cohort.rows(split)

    def index_rows(self, *splits: str) -> np.ndarray:
        return self.shards.locate(self.patients(*splits)["subject_id"])

    def samples(self, rows: pa.Table, vocabulary: Vocabulary) -> Samples:
        return Samples.of_rows(rows, self.shards, vocabulary, self.config.cohort.history_months)

    def records(self, split: str, vocabulary: Vocabulary) -> Samples:
        return Samples.whole_records(self.index_rows(split), self.shards, vocabulary, self.end)


def prepare(
    config: Config, vocabulary: Vocabulary | None = None, page: Path | None = None, events: Events | None = None
) -> Prepared:
    """`vocabulary` is that of a trained model which is to read these records. `events` saves reading them again.

    The `page` on the extract is written first, as it shows the cause of most refusals that may follow.
    """
    events = events or load_events(config.data)
    if page:
        write_data_page(page, Span(events, config.data))
    if config.train.skipped:
        cohorts = {}
        splits, _ = load_splits(events, config.data, config.cohort)
    else:
        cohorts = load_cohorts(events, config.data, config.cohort)
        splits = next(iter(cohorts.values())).splits()
    embargo = None
    if config.cohort.test_from:
        fitted_on = splits.filter(pc.field("split") != "held_out")["subject_id"].to_numpy()
        embargo = Embargo(date.fromisoformat(config.cohort.test_from), fitted_on)
    return Prepared(config, events, cohorts, splits, mapped_shards(events, config, vocabulary, embargo))


def prepare_run(config: Config, folder: RunFolder, vocabulary: Vocabulary | None, events: Events | None) -> Prepared:
    """The same for a run's folder, which records the settings and the data, or else holds the run to those it has."""
    folder.require_same_config(config)
    _require_blind_start(config)
    page = folder.data_page if FIRST_RANK and not folder.has_results else None
    data = prepare(folder.under_its_rules(config), vocabulary, page, events)
    if config.evaluation.subgroups:
        from catchfm.evaluation.subgroups import person_columns  # imports SciPy

        person_columns(data.events, config.evaluation.subgroups)  # refuses a misspelt one before any training
    if data.skipped and not data.tasks:
        others = "" if data.cohort else f"None of the {len(data.skipped)} tasks can be trained. "
        raise UserError(others + next(iter(data.skipped.values())))
    if data.events.is_exported:
        load_later_entries(data)  # so that a lack of one shows now
    folder.begin(config, data.digest, data.cohort, data.comparators_digest)
    folder.write_id_map(data.events)
    return data


def load_later_entries(data: Prepared) -> None:
    """Those of the cache that a run opens only after its training, so that an export has them."""
    _ = data.comparators
    for name, rules in task_configs(data.config.cohort).items():
        if data.config.evaluation.places and name in data.tasks:
            data.count_listed(rules)


def _require_blind_start(config: Config) -> None:
    """Weights from an earlier run on the same records must not have read past cohort.test_from either."""
    if not (config.cohort.test_from and config.pretrain.start_from):
        return
    start = Path(config.pretrain.start_from).expanduser()
    for run in map(RunFolder, (start, start.parent)):
        if run.config_file.exists():
            then = run.settings()
            read_to = then["cohort"].get("test_from") or then["data"]["end"] or "9999"
            if then["data"]["path"] == portable(config)["data"]["path"] and read_to > config.cohort.test_from:
                raise UserError(
                    f"The weights of pretrain.start_from have seen these records after {config.cohort.test_from}: "
                    "pretrain with that cohort.test_from too."
                )
            return


def mapped_shards(
    events: Events, config: Config, vocabulary: Vocabulary | None, embargo: Embargo | None = None
) -> Shards:
    shards = load_shards(events, config.cache, Span(events, config.data).first_day_read, embargo, config.data.scheduler)
    return with_mapping(shards, vocabulary, config.vocabulary.code_map)


def print_prepared(data: Prepared) -> None:
    print_account(data.events)
    for name, cohort in data.cohorts.items():
        if not data.cohort:
            print(f"\n{name}")
        for split, counts in cohort.audit["splits"].items():
            print(f"{split:<9}{counts['rows']:>12,} rows{counts['patients']:>12,} patients{counts['cases']:>9,} cases")
        for comparator, scores in data.comparators[name].items():
            scored = np.count_nonzero(~np.isnan(scores.values))
            print(f"{comparator} scores {scored:,} of the {len(scores.values):,} rows on the held-out list")
        if name in data.skipped:
            print(f"A run would {'refuse' if data.cohort else 'skip'} this cohort. {data.skipped[name]}")
