"""About the best that simulated records allow: an observer who knows the simulator's laws and why each visit was made.

The true risk also knows which visits belong to an episode, and no record says that. The observer infers it by Bayes'
rule. Boosted trees, fitted to the training patients' true risks, then make up for the rule's approximations.
"""

import lightgbm
import numpy as np
from scipy.special import expit

from catchfm.sources.simulator.claims import Claims
from catchfm.sources.simulator.lives import draw_lives
from catchfm.sources.simulator.visits import draw_visits
from catchfm.sources.simulator.world import LONGEST_PRODROME, World

HISTORY, GAP, HORIZON, CHUNK = 60, 12, 12, 2000
# As in the simulator: each of a person's own three complaints takes this share of their everyday visits.
OWN_SHARE = 0.1


def observed_risk(data, task, fitted_rows, true_risk, rows):
    chance = np.minimum(1, 0.05 + 8 * true_risk)
    kept = np.random.default_rng(0).random(len(chance)) < chance
    examples = lightgbm.Dataset(
        evidence(data, task, fitted_rows.filter(kept)), true_risk[kept], weight=1 / chance[kept]
    )
    settings = {"objective": "cross_entropy", "num_leaves": 8, "learning_rate": 0.05, "min_data_in_leaf": 50}
    return lightgbm.train(settings | {"verbose": -1}, examples, 150).predict(evidence(data, task, rows))


def evidence(data, task, rows):
    """Draws the population again, to learn each visit's kind."""
    world = World(data.simulator)
    claims, number = Claims(world), [outcome.name for outcome in world.outcomes].index(task)
    subjects = rows["subject_id"].to_numpy() - 1
    months = 12 * (rows["prediction_time"].to_numpy().astype("datetime64[Y]").astype(int) + 1971 - world.first_year)
    found = np.empty((len(rows), 12))
    for first in range(0, data.patients, CHUNK):
        random = np.random.default_rng([data.seed, data.simulator.world, first, 2])
        lives = draw_lives(world, min(CHUNK, data.patients - first), random)
        person, time, kind = draw_visits(world, claims, lives, random)
        order = np.lexsort((time, kind, person))
        for now in np.unique(months):
            here = np.flatnonzero((subjects // CHUNK == first // CHUNK) & (months == now))
            visits = person[order], now - time[order], kind[order]
            found[here] = _evidence(world, claims, number, lives, subjects[here] - first, now, *visits)
    return found


def _evidence(world, claims, number, lives, people, now, person, ago, kind):
    outcome, (early, late), count = world.outcomes[number], claims.prodromes[number], len(people)
    usual, signs = (claims.everyday[1] + 2 * claims.everyday[2]) / 3, np.flatnonzero(early + late)
    follow_up = np.r_[False, (np.diff(person) == 0) & (np.diff(kind) == 0) & (np.diff(ago) > -0.26)]
    row = np.full(len(lives.birth), -1)
    row[people] = np.arange(count)
    seen = (row[person] >= 0) & (ago > 0) & (ago < HISTORY)
    row, ago, kind, follow_up = row[person[seen]], ago[seen].astype(int), kind[seen], follow_up[seen]

    is_sign, span = np.isin(kind, signs), np.minimum(HISTORY, now - lives.entry[people])
    others = np.bincount(row[(usual[kind] > 0) & ~is_sign & ~follow_up], minlength=count)
    appetite = (others + 2.5) / (span * (1 - usual[signs].sum()) + 4.3)
    counts = np.zeros((count, HISTORY, len(signs)))
    cells = row[is_sign], ago[is_sign], np.searchsorted(signs, kind[is_sign])
    np.add.at(counts, cells, np.where(follow_up[is_sign], 0.35, 1))
    work_up = np.full(count, HISTORY)
    tested = kind == claims.kinds[outcome.name, "work_up"]
    np.minimum.at(work_up, row[tested], ago[tested])

    rates = outcome.monthly_rates(lives.birth[people], lives.male[people], lives.onsets[people], now - 12)
    shares = early[signs], late[signs], usual[signs]
    weights = np.c_[tuple(share / (usual[signs] + 0.3 * share) for share in shares[:2])]
    return np.c_[
        _episode_risk(outcome, *rates, counts, span[:, None], appetite[:, None], *shares),
        rates[0],
        work_up,
        appetite,
        now - lives.birth[people],
        (lives.onsets[people] < now) @ world.excess_mortality,
        np.hstack([np.exp(-np.arange(HISTORY) / months) @ counts @ weights for months in (2, 6, 18)]),
    ]


def _episode_risk(outcome, cases, false_alarms, counts, span, appetite, early, late, usual):
    """The chance of a prodrome that ends in the horizon, over every month in which an episode may have begun."""
    plain = appetite * (1 - 3 * OWN_SHARE) * usual
    own = plain + appetite * OWN_SHARE
    is_own = expit(np.log(3 * usual / (1 - 3 * usual)) + counts.sum(1) * np.log(own / plain) - (own - plain) * span)
    wanted, total = 0, 1
    for elapsed in range(1, 49):
        month = np.arange(min(elapsed, LONGEST_PRODROME))
        pace, lateness = 0.35 + month / 80, np.minimum(1, 0.15 + month / 20)[:, None]
        added = (pace + (month == 0))[:, None] * (lateness * late + (1 - lateness) * early)
        since = counts[:, elapsed - 1 - month]
        ratios = [np.exp(np.cumsum(since * np.log1p(added / rate[:, None]), 1)) for rate in (plain, own)]
        mixed = (1 - is_own[:, None]) * ratios[0] + is_own[:, None] * ratios[1]
        began = (since[:, 0].sum(1) > 0) | (span[:, 0] < elapsed)
        ratio = 0.8 * began[:, None] * mixed.prod(2) * np.exp(-np.cumsum(pace))
        ended = month + 1 < elapsed
        total += false_alarms * (ratio[:, ended] @ outcome.false_alarm.sum(1)[1:][month[ended]])
        later = outcome.case[elapsed:, elapsed + GAP :]
        total += ratio[:, -1] * (cases * later.sum() + false_alarms * outcome.false_alarm[elapsed:].sum())
        wanted += ratio[:, -1] * cases * later[:, :HORIZON].sum()
    return wanted / total
