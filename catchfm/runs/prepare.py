"""The stages before any model: events, cohort and shards. None of them imports torch."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base import storage
from catchfm.base.ranks import FIRST_RANK
from catchfm.cohort.build import load_cohort, load_splits
from catchfm.cohort.cohort import Cohort
from catchfm.config import Config
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.samples import Samples
from catchfm.data.shards import Shards, load_shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.report.data_page import write_data_page
from catchfm.runs.folder import RunFolder
from catchfm.sources.account import print_account
from catchfm.sources.checks.span import Span
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events


@dataclass(frozen=True)
class Prepared:
    config: Config
    events: Events
    cohort: Cohort | None  # a run that only pretrains has none
    splits: pa.Table
    shards: Shards

    @property
    def digest(self) -> str:
        """Changes with the records, the splits and the labels."""
        arrays = [self.index_rows(split) for split in ("pretrain", "train", "tuning")]
        if self.cohort:
            for split in ("train", "tuning", "held_out"):
                arrays += [self.rows(split)[name].to_numpy() for name in ("subject_id", "last_day", "boolean_value")]
        return storage.digest(self.shards.checksum, storage.array_digest(*arrays))

    @property
    def end(self) -> date | None:
        """The last day that pretraining may read."""
        return date.fromisoformat(self.config.data.end) if self.config.data.end else None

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


def prepare(config: Config, vocabulary: Vocabulary | None = None, page: Path | None = None) -> Prepared:
    """`vocabulary` is that of a trained model which is to read these records.

    The `page` on the extract is written first, as it shows the cause of most refusals that may follow.
    """
    events = load_events(config.data)
    if page:
        write_data_page(page, Span(events, config.data))
    cohort = None if config.train.skipped else load_cohort(events, config.data, config.cohort)
    splits = cohort.splits() if cohort else load_splits(events, config.data, config.cohort)[0]
    return Prepared(config, events, cohort, splits, mapped_shards(events, config, vocabulary))


def prepare_run(config: Config, folder: RunFolder, vocabulary: Vocabulary | None) -> Prepared:
    """The same for a run's folder, which records the settings and the data, or else holds the run to those it has."""
    folder.require_same_config(config)
    page = folder.data_page if FIRST_RANK and not folder.has_results else None
    data = prepare(folder.under_its_rules(config), vocabulary, page)
    if data.cohort:
        data.cohort.require_cases()
    folder.begin(config, data.digest, data.cohort)
    return data


def mapped_shards(events: Events, config: Config, vocabulary: Vocabulary | None) -> Shards:
    return with_mapping(load_shards(events, config.cache), vocabulary, config.vocabulary.code_map)


def print_prepared(data: Prepared) -> None:
    print_account(data.events)
    print(f"{data.events.info['events']:,} events of {data.events.info['patients']:,} patients")
    if not data.cohort:
        return
    for split, counts in data.cohort.audit["splits"].items():
        print(f"{split:<9}{counts['rows']:>12,} rows{counts['patients']:>12,} patients{counts['cases']:>9,} cases")
    try:
        data.cohort.require_cases()
    except UserError as error:
        print(f"A run would refuse this cohort. {error}")
