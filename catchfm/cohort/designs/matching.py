"""Draws each case's controls.

People are lined up by split, sex and birth date, so those of a case's split, sex and age are one stretch of the line.
Each case walks its stretch in a seeded random order, in growing rounds, and takes the first people who pass. The walk
is bounded, so the work grows with the cases and not with cases times people. Few people visit on the very day of a
diagnosis, so a walk that needs such a visit skips the others.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.eligibility import Rule, apply_criteria

_DRAWS_PER_CONTROL = 400
_MIN_DRAWS = 4000
_WIDENING = {"match_age_years": 2, "match_visit_days": 30, "match_history_months": 12, "match_lifetime_months": 12}

# One number that sorts by split, sex and birth. Unknown ages lie together, beyond any tolerance from known ones.
_PLACE = """
    CREATE OR REPLACE MACRO place_of(split, sex, birth) AS
        list_position(['train', 'tuning', 'held_out'], split) * 1000000000::BIGINT
        + (CASE sex WHEN 'F' THEN 1 WHEN 'M' THEN 2 ELSE 3 END) * 100000000
        + coalesce(birth::DATE - DATE '0001-01-01', 9000000)
"""
_LINE = """
    SELECT subject_id, first_record, last_record, diagnosed, death, place_of(split, sex, birth) AS place,
           row_number() OVER (ORDER BY place, id_hash, subject_id) - 1 AS position
    FROM people WHERE place IS NOT NULL AND first_record IS NOT NULL AND ({may_be_control})
"""
# Age is in whole years at t.
_STRETCHES = """
    WITH alone AS (
        SELECT *, floor(age)::INTEGER AS years, coalesce($match_age_years, 200) AS slack, $controls = 'random' AS anyone
        FROM cases ANTI JOIN (FROM matched WHERE NOT is_case) USING (match_id)
    )
    SELECT match_id,
           if(anyone, place_of(split, 'F', DATE '0001-01-01'),
              place_of(split, sex, (t - to_years(years + slack + 1))::DATE + 1)) AS low,
           if(anyone, place_of(split, NULL, NULL), place_of(split, sex, t - to_years(years - slack))) AS high
    FROM alone ORDER BY match_id
"""
_DRAWN = """
    WITH short AS (
        SELECT * FROM walks JOIN cases USING (match_id)
        WHERE size > $start
          AND match_id IN (FROM matched SELECT match_id GROUP BY ALL HAVING count(*) <= $controls_per_case)
    ), draws AS ({draws}), alike AS (
        SELECT line.subject_id, match_id, draw, index_date, t, t AS last_day, false AS is_case
        FROM draws JOIN line USING (position)
        WHERE line.first_record <= t AND coalesce(line.diagnosed > index_date, true)
          AND coalesce(line.death >= index_date, true) AND {similar}
    )
    SELECT * FROM alike {visiting}
"""
_EVERY_DRAW = """
    SELECT *, first + (shift + draw * stride) % size AS position
    FROM (SELECT *, unnest(range($start, least($stop, size))) AS draw FROM short)
"""
_VISITORS_DRAWS = "FROM short JOIN visitors USING (match_id) WHERE draw >= $start AND draw < $stop"
# The people of each stretch who visit on its case's day, and the draw at which the walk reaches them. Pages of the
# line let a hash join find a stretch.
_VISITORS = """
    WITH visiting AS (SELECT day, position, position // 1024 AS page FROM visits JOIN line USING (subject_id))
    SELECT match_id, position, (position - first + size - shift % size) * inverse_stride % size AS draw
    FROM visiting JOIN pages USING (day, page) WHERE position >= first AND position < first + size AND draw < $limit
"""
_PAGES = """
    SELECT walks.*, index_date AS day, unnest(range(first // 1024, (first + size - 1) // 1024 + 1)) AS page
    FROM walks JOIN cases USING (match_id) WHERE size > 0
"""
_SAME_HISTORY = "abs(line.first_record - draws.first_record) <= $match_history_months * 30.4375"
_SAME_LIFETIME = """abs((line.last_record - line.first_record) - (draws.last_record - draws.first_record))
    <= $match_lifetime_months * 30.4375"""
_NEAR_DAY = "SEMI JOIN visits ON visits.subject_id = alike.subject_id AND abs(day - index_date) <= $match_visit_days"
# Someone whom several cases want goes to the case for which they come earliest.
_TAKE = """
    INSERT INTO matched BY NAME
    WITH free AS (
        SELECT *, row_number() OVER (PARTITION BY match_id ORDER BY draw) AS choice
        FROM (FROM drawn WHERE kept) ANTI JOIN matched USING ({once})
    ), won AS (
        FROM free QUALIFY row_number() OVER (PARTITION BY {once} ORDER BY choice, draw, match_id) = 1
    )
    SELECT * EXCLUDE (draw, choice, members)
    FROM won JOIN (SELECT match_id, count(*) AS members FROM matched GROUP BY ALL) USING (match_id)
    QUALIFY members + row_number() OVER (PARTITION BY match_id ORDER BY choice) <= $controls_per_case + 1
"""


def match_controls(db: CohortDatabase, rules: list[Rule], may_be_control: str) -> int:
    """Create `matched` from the cases in `indexed`, and return how many of them needed wider tolerances."""
    config = db.config
    db.run(_PLACE)
    db.create("line", _LINE.format(may_be_control=may_be_control))
    db.create("matched", "SELECT *, row_number() OVER (ORDER BY subject_id) AS match_id FROM indexed WHERE kept")
    db.create("cases", "SELECT match_id, split, sex, age, index_date, t, first_record, last_record FROM matched")
    places = db.table("SELECT place FROM line ORDER BY position")["place"].to_numpy()
    random = np.random.default_rng(config.seed)
    with_controls = []
    for step in range(config.widen + 1):
        wider = {
            key: getattr(config, key) + step * more
            for key, more in _WIDENING.items()
            if getattr(config, key) is not None
        }
        _walk(replace(db, config=replace(config, **wider)), rules, places, random)
        with_controls.append(db.value("SELECT count(DISTINCT match_id) FROM matched WHERE NOT is_case"))
    db.run("DELETE FROM matched WHERE match_id NOT IN (SELECT match_id FROM matched WHERE NOT is_case)")
    return with_controls[-1] - with_controls[0]


def _walk(db: CohortDatabase, rules: list[Rule], places: np.ndarray, random: np.random.Generator) -> None:
    """Add controls for the cases that have none."""
    config = db.config
    longest = _plan_walks(db, places, random)
    limit = min(longest, max(_MIN_DRAWS, _DRAWS_PER_CONTROL * config.controls_per_case))
    draws = _EVERY_DRAW
    similar = ["true"]
    visiting = ""
    if config.controls == "matched":
        if config.match_history_months is not None:
            similar.append(_SAME_HISTORY)
        if config.match_lifetime_months is not None:
            similar.append(_SAME_LIFETIME)
        if config.match_visit_days == 0:
            db.create("pages", _PAGES)
            db.create("visitors", _VISITORS, limit=limit)
            draws = _VISITORS_DRAWS
        elif config.match_visit_days is not None:
            visiting = _NEAR_DAY
    drawn = _DRAWN.format(draws=draws, similar=" AND ".join(similar), visiting=visiting)
    take = _TAKE.format(once="subject_id, t" if config.reuse_controls else "subject_id")
    start = 0
    while start < limit:
        stop = min(limit, max(3 * start, 32, 4 * config.controls_per_case))
        db.create("draws_passed", drawn, start=start, stop=stop)
        if db.value("SELECT count(*) FROM draws_passed"):
            apply_criteria(db, "drawn", "FROM draws_passed", rules)
            db.run(take)
        start = stop


def _plan_walks(db: CohortDatabase, places: np.ndarray, random: np.random.Generator) -> int:
    """Register `walks`: the stretch of each case without controls, and its order. Returns the longest one's size."""
    stretches = db.table(_STRETCHES)
    first = np.searchsorted(places, stretches["low"].to_numpy())
    size = np.searchsorted(places, stretches["high"].to_numpy(), side="right") - first
    shift, stride = random.integers(1, 2**31, (2, len(size)))
    # A stride that shares no factor with the size reaches everyone once.
    while (shared := (np.gcd(stride, size) > 1) & (size > 0)).any():
        stride += shared
    inverse = [pow(step, -1, max(people, 1)) for step, people in zip(stride.tolist(), size.tolist(), strict=True)]
    walks = {"first": first, "size": size, "shift": shift, "stride": stride, "inverse_stride": np.array(inverse, int)}
    db.connection.register("walks", pa.table({"match_id": stretches["match_id"], **walks}))
    return int(size.max(initial=0))
