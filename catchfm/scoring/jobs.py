"""The two passes over the histories that a list needs, each with a job for each partition of the patients."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from catchfm.base import storage
from catchfm.base.partitions import temporary_work
from catchfm.base.ranks import detect_launch
from catchfm.config import Config
from catchfm.data.input_counts import InputCounts
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import LEFT_OUT, UNKNOWN
from catchfm.errors import UserError
from catchfm.evaluation.drift import Profile, ProfileCounter, ProfileCounts
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel


class Survey(NamedTuple):
    given: InputCounts
    ignored: int  # events of these histories that do not reach the model
    profile: Profile


def survey(samples: Samples, codes: list[str], config: Config) -> Survey:
    """`codes` is the model's vocabulary."""
    counter = ProfileCounter(codes)
    with temporary_work(config.cache, config.data.scheduler) as work:
        parts = work.map(
            "Checking the histories", partial(_count, counter), [*map(samples.__getitem__, samples.partitions())]
        )
        given, ignored, profiles = zip(*(part.result() for part in parts), strict=True)
    return Survey(InputCounts.total(given), sum(ignored), counter.profile(ProfileCounts.total(profiles)))


def log_odds(saved: SavedModel, samples: Samples, config: Config) -> np.ndarray:
    """Batches never span two partitions, so that a cluster gives the very numbers of one process."""
    partitions = samples.partitions()
    pieces = [samples[rows] for rows in partitions]
    if not config.data.scheduler:
        model = saved.load()
        scores = [predict(model, piece, config.trainer) for piece in pieces]
    elif detect_launch():
        raise UserError("With data.scheduler the cluster does the scoring: start the command as one process.")
    else:
        with storage.temporary(config.cache) as copy, temporary_work(config.cache, config.data.scheduler) as work:
            job = partial(_predict, saved.copy(copy).path, config.trainer | {"devices": 1})
            scores = [part.result() for part in work.map("Scoring", job, pieces)]
    return np.concatenate(scores)[np.argsort(np.concatenate(partitions))]


def _count(counter: ProfileCounter, samples: Samples, _: Path) -> tuple[InputCounts, int, ProfileCounts]:
    batches = [(InputCounts.of(histories), counter.count(histories)) for _, histories in samples.stream()]
    given = InputCounts.total(counts for counts, _ in batches)
    ignored = 0
    if (left_out := samples.lookup == LEFT_OUT).any():
        everything = replace(samples, lookup=np.where(left_out, UNKNOWN, samples.lookup))
        ignored = everything.count_input().events - given.events
    return given, ignored, ProfileCounts.total(counts for _, counts in batches)


def _predict(model: Path, trainer: dict[str, Any], samples: Samples, _: Path) -> np.ndarray:
    return predict(SavedModel(model).load(), samples, trainer)
