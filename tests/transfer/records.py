"""Small datasets and maps, written as a user's files."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base.digests import digest
from catchfm.base.storage import write_json
from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Samples
from catchfm.data.shard_writing import load_shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.sources.codes import modality
from catchfm.sources.events import Events


def shards_of(folder, patients, descriptions=None, modalities=None):
    """Each patient is a list of visits, and each visit is codes with spaces between them."""
    folder = folder / digest(patients, descriptions)
    rows = [
        {"subject_id": patient, "time": np.datetime64(date(2012, 1, 1) + timedelta(day), "us").item(), "code": code}
        for patient, visits in enumerate(patients)
        for day, visit in enumerate(visits)
        for code in visit.split()
    ]
    codes = sorted({row["code"] for row in rows})
    write_json(folder / "metadata" / "partitions.json", [1])
    (folder / "data").mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "data" / "0.parquet")
    columns = {
        "code": codes,
        "description": pa.array([(descriptions or {}).get(code) for code in codes], pa.string()),
        "modality": [(modalities or {}).get(code) or modality(code) or "other" for code in codes],
    }
    pq.write_table(pa.table(columns), folder / "metadata" / "codes.parquet")
    return load_shards(Events(folder), folder / "cache")


def fitted(shards, patients=None, start=None, **config):
    patients = np.arange(len(shards.index)) if patients is None else np.array(patients)
    return (start or Vocabulary.empty()).grown(shards, patients, VocabularyConfig(**config))


def records(shards, vocabulary):
    return Samples.whole_records(np.arange(len(shards.index)), shards, vocabulary, None)


def seen(shards, vocabulary):
    """Every event's code, as the model is given it."""
    return [vocabulary.codes[code] for batch in records(shards, vocabulary).batches() for code in batch.codes]
