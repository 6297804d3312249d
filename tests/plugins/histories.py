"""Histories and vocabularies written by hand, or drawn at random."""

import numpy as np
import pyarrow as pa

from catchfm.data.samples import Histories
from catchfm.data.vocabulary import Vocabulary


def vocabulary_of(codes, descriptions=None):
    rows = [{"code": code, "description": (descriptions or {}).get(code), "count": 1} for code in codes]
    empty = Vocabulary.empty().table
    return Vocabulary(pa.concat_tables([empty, pa.Table.from_pylist(rows, empty.schema)]))


def histories_of(*samples):
    """Each sample is (age, sex, [(days before, code ID), ...]), oldest event first."""
    days, codes = np.array([event for *_, events in samples for event in events], np.int32).reshape(-1, 2).T
    age, sex, events = zip(*samples, strict=True)
    return Histories(codes, days, np.array([*map(len, events)]), np.array(age, float), np.array(sex, np.int8))


def random_samples(visits, codes, seed=0):
    """A sample for each number of visits, with one to five codes in a visit."""
    random, samples = np.random.default_rng(seed), []
    for count in visits:
        days = np.repeat(-np.sort(-random.choice(1826, count, replace=False)), random.integers(1, 6, count))
        events = list(zip(days.tolist(), random.integers(0, codes, len(days)).tolist(), strict=True))
        samples.append((random.choice([np.nan, *random.uniform(0, 110, 4)]), random.integers(3), events))
    return samples
