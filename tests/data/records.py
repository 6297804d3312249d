"""A few dated events in, shards and samples out."""

from datetime import date, datetime
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Histories, Samples
from catchfm.data.shard_writing import load_shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from catchfm.sources.events import ATTRIBUTE

_MEDS = pa.schema(
    {
        "subject_id": pa.int64(),
        "time": pa.timestamp("us"),
        "code": pa.string(),
        "numeric_value": pa.float32(),
        "unit": pa.string(),
        "text_value": pa.string(),
    }
)


def shards_of(tmp_path, people):
    """`people` gives each subject_id its events, as "date code"."""
    events = [(subject, *event.split()) for subject, own in people.items() for event in own]
    return valued_shards(tmp_path, events)


def write_meds(folder, events):
    """An event is subject_id, time or None, and code, and may go on with a text, or with a number and its unit.

    It returns the names of the attributes.
    """
    rows = []
    for subject, time, code, *value in events:
        names = ["text_value"] if value and isinstance(value[0], str) else ["numeric_value", "unit"]
        row = {"subject_id": subject, "time": time and datetime.fromisoformat(time), "code": code}
        rows.append(row | dict(zip(names, value, strict=False)))
    (folder / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows, _MEDS), folder / "data" / "0.parquet")
    return sorted({code.removeprefix(ATTRIBUTE) for _, _, code, *_ in events if code.startswith(ATTRIBUTE)})


def valued_shards(tmp_path, events):
    folder = Path(mkdtemp(dir=tmp_path))
    attributes = write_meds(folder / "meds", events)
    data = DataConfig(source="meds", path=str(folder / "meds"), cache=str(folder / "cache"), attributes=attributes)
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
