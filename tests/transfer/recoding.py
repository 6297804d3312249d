"""ICD-9 records as an ICD-10 site would have written them."""

import shutil
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.data.mapping.crosswalks import shipped_gem
from catchfm.sources.codes import spell


def write_as_icd10(events, folder):
    """A MEDS copy in which each diagnosis is one of its forward GEM's rows, drawn anew for every event."""
    forward, random = defaultdict(list), np.random.default_rng(0)
    for code, target, _ in shipped_gem("icd9toicd10cmgem.csv"):
        forward[code].append(target)
    (folder / "data").mkdir(parents=True)
    (folder / "metadata").mkdir()
    shutil.copy(events.subject_ids_file, folder / "metadata")
    for file in events.files:
        table = pq.read_table(file)
        codes = table["code"].cast(pa.string()).combine_chunks().dictionary_encode()
        choices = [
            [spell(f"ICD10CM/{target}") for target in forward[code[7:].replace(".", "")]]
            if code.startswith("ICD9CM/")
            else []
            for code in codes.dictionary.to_pylist()
        ]
        choices = [found or [code] for found, code in zip(choices, codes.dictionary.to_pylist(), strict=True)]
        sizes, own = np.array(list(map(len, choices))), codes.indices.to_numpy()
        drawn = (np.cumsum(sizes) - sizes)[own] + random.integers(sizes[own])
        recoded = pa.array([code for found in choices for code in found]).take(drawn)
        pq.write_table(table.select(["subject_id", "time"]).append_column("code", recoded), folder / "data" / file.name)
    return folder
