"""Each simulated person's true risk: the ceiling for any model."""

import json
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.sources.events import Events
from catchfm.sources.simulator.config import SimulatorConfig
from catchfm.sources.simulator.lives import Lives
from catchfm.sources.simulator.world import LONGEST_EPISODE, LONGEST_PRODROME, Outcome, World

_NEVER = np.iinfo(np.int16).max
_BATCH_PATIENTS = 4096
_NOT_LAWS = ("mess", "labs", "smoking")  # the true risk needs none of these settings


def truth_table(world: World, lives: Lives, subject_ids: np.ndarray) -> pa.Table:
    """A row per patient, in whole months: birth, each condition's onset, and the episodes that span a new year."""
    settings = {key: value for key, value in asdict(world.config).items() if key not in _NOT_LAWS}
    episodes = lives.episodes[np.argsort(lives.episodes["person"], kind="stable")]
    episodes["start"] = np.floor(episodes["start"])
    episodes = episodes[episodes["start"] % 12 + episodes["months"] >= 12]
    fields = [name for name in episodes.dtype.names or () if name != "person"]
    offsets = np.searchsorted(episodes["person"], np.arange(len(subject_ids) + 1))
    onsets = np.floor(np.where(lives.onsets < world.months, lives.onsets, _NEVER)).astype(np.int16)
    smoking = {} if lives.smoking is None else {"smoking": lives.smoking}
    return pa.table(
        {
            "subject_id": subject_ids,
            "settings": pa.repeat(json.dumps(settings), len(subject_ids)),
            "birth": lives.birth.astype(np.int16),
            "male": lives.male,
            "onsets": pa.FixedSizeListArray.from_arrays(onsets.ravel(), onsets.shape[1]),
            "episodes": pa.ListArray.from_arrays(
                offsets, pa.StructArray.from_arrays([episodes[name] for name in fields], fields)
            ),
            **smoking,
        }
    )


def true_risk(events: Events, task: str, rows: pa.Table, gap_months: int, horizon_months: int) -> np.ndarray | None:
    """For each (subject_id, prediction_time), the chance of a first diagnosis in the horizon, given none in the gap.

    None unless the data is simulated, the task is one of its outcomes, and every time is a 31 December in the data.
    """
    path = events.path / "metadata" / "true_risk.parquet"
    if not path.exists():
        return None
    file = pq.ParquetFile(path)
    world = World(SimulatorConfig(**json.loads(next(file.iter_batches(1))["settings"][0].as_py())))
    target = next((outcome for outcome in world.outcomes if outcome.name == task), None)
    next_day = rows["prediction_time"].to_numpy().astype("datetime64[D]") + 1
    year = next_day.astype("datetime64[Y]")
    now = 12 * (year.astype(np.int64) + 1970 - world.first_year)
    if target is None or (next_day != year).any() or ((now <= 0) | (now > world.months)).any():
        return None

    subject_ids = rows["subject_id"].to_numpy()
    order = np.argsort(subject_ids)
    risk = np.full(len(rows), np.nan)
    for batch in file.iter_batches(_BATCH_PATIENTS):
        ids = batch["subject_id"].to_numpy()
        here = order[slice(*np.searchsorted(subject_ids, [ids[0], ids[-1] + 1], sorter=order))]
        if len(here):
            people = batch.take(np.searchsorted(ids, subject_ids[here]))
            monthly = _recorded_diagnoses(world, target, people, now[here], gap_months + horizon_months)
            risk[here] = monthly[:, gap_months:].sum(axis=1) / (1 - monthly[:, :gap_months].sum(axis=1))
    return None if np.isnan(risk).any() else risk


def _recorded_diagnoses(
    world: World, target: Outcome, people: pa.RecordBatch, now: np.ndarray, months: int
) -> np.ndarray:
    """The chance, for each coming month, of being diagnosed in it while alive, for someone who stays covered."""
    birth = people["birth"].to_numpy()
    male = people["male"].to_numpy(zero_copy_only=False)
    onsets = people["onsets"].flatten().to_numpy().reshape(len(now), -1)
    smoking = people["smoking"].to_numpy() if "smoking" in people.schema.names else None
    known = onsets < now[:, None]
    onsets = np.where(known, onsets, _NEVER)
    ahead = np.arange(months)
    delay = ahead - ahead[:, None]

    hazard = known @ world.excess_mortality
    chance = world.survival((now - birth)[:, None], ahead + 0.5) * np.exp(-hazard[:, None] * (ahead + 0.5))
    for number, outcome in enumerate(world.outcomes):
        yearly = [
            outcome.monthly_rates(birth, male, onsets, smoking, now + january)[0] for january in range(0, months, 12)
        ]
        ended = np.cumsum(outcome.case.sum(axis=0))[np.clip(delay, 0, LONGEST_EPISODE)]
        free = np.exp(-np.stack(yearly, axis=1)[:, ahead // 12] @ ended)
        np.multiply.at(free, *_survive_open_episodes(outcome, number, people["episodes"], now, months))
        diagnosed = -np.diff(free, prepend=1) * ~known[:, [outcome.condition]]
        if outcome is target:
            chance *= diagnosed
        else:
            chance *= 1 + diagnosed @ np.expm1(-world.excess_mortality[outcome.condition] * np.maximum(delay, 0))
    return chance


def _survive_open_episodes(
    outcome: Outcome, number: int, lists: pa.ListArray, now: np.ndarray, months: int
) -> tuple[np.ndarray, np.ndarray]:
    """The row of each episode under way, and the chance that it has brought no diagnosis by each coming month.

    Bayes' rule on what has happened so far: how long it has run, and when its work-up began if it has.
    """
    row = pc.list_parent_indices(lists).to_numpy()
    flat = lists.flatten()
    field = {name: flat.field(name).to_numpy() for name in flat.type.names}
    elapsed = now[row] - field["start"].astype(np.int64)
    is_open = (field["outcome"] == number) & (elapsed > 0) & (elapsed <= field["months"])
    elapsed, prodrome, odds = (column[is_open, None] for column in (elapsed, field["prodrome"], field["odds"]))

    lengths = np.arange(LONGEST_PRODROME + 1)
    possible = np.where(prodrome < elapsed, lengths == prodrome, lengths >= elapsed)
    remaining = np.arange(LONGEST_EPISODE + 1) >= elapsed
    case = np.cumsum(odds * (possible @ outcome.case) * remaining, axis=1)
    false_alarm = ((possible @ outcome.false_alarm) * remaining).sum(axis=1, keepdims=True)
    by_month = np.take_along_axis(case, np.minimum(elapsed + np.arange(months), LONGEST_EPISODE), axis=1)
    return row[is_open], 1 - by_month / (case[:, -1:] + false_alarm)
