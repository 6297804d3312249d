"""A few dated events in, shards and samples out."""

from datetime import date, datetime
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Histories, Samples
from catchfm.data.shards import load_shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events


def shards_of(tmp_path, people):
    """`people` gives each subject_id its events, as "date code"."""
    folder = Path(mkdtemp(dir=tmp_path))
    events = [(subject, *event.split()) for subject, own in people.items() for event in own]
    rows = [{"subject_id": subject, "time": datetime.fromisoformat(day), "code": code} for subject, day, code in events]
    (folder / "meds" / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "meds" / "data" / "0.parquet")
    data = DataConfig(source="meds", path=str(folder / "meds"), cache=str(folder / "cache"))
    return load_shards(load_events(data), folder / "cache")


def vocabulary_of(shards, patients=None, **settings):
    patients = np.arange(len(shards.index)) if patients is None else np.array(patients)
    return Vocabulary.empty().grown(shards, patients, VocabularyConfig(**settings))


def samples_of(shards, vocabulary, rows, history_months=60):
    """`rows` are pairs of subject_id and day."""
    table = pa.table({"subject_id": [row[0] for row in rows], "last_day": [date.fromisoformat(row[1]) for row in rows]})
    return Samples.of_rows(table, shards, vocabulary, history_months)


def histories_of(*samples, age=50.0, sex=1):
    """Each sample is a list of (days before, code ID), oldest first."""
    days, codes = np.array([event for sample in samples for event in sample], np.int32).reshape(-1, 2).T
    count = len(samples)
    return Histories(
        codes, days, np.array([len(s) for s in samples]), np.full(count, age), np.full(count, sex, np.int8)
    )
