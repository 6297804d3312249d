"""The kinds of visit in a world, and the codes that each puts on a claim."""

from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np

from catchfm.sources import events
from catchfm.sources.simulator import codes
from catchfm.sources.simulator.world import World

STATUS_CODES = (events.FEMALE, events.MALE, events.BIRTH, events.COVERAGE_START, events.COVERAGE_END, events.DEATH)

_HABITS = 61
_RARE_COMPLAINTS = 0.3  # their share of everyday visits
_ITEM = np.dtype([("chance", "f4"), ("first", "i4"), ("log_size", "f4"), ("habit", "i4"), ("loyalty", "f4")])


def runs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts [2, 1]: the owners [0, 0, 1], and the positions [0, 1, 0] within each."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


class Claims:
    """A kind of visit is a list of items. An item is a chance, and a group of codes from which one is written."""

    def __init__(self, world: World) -> None:
        self.kinds: dict[tuple[str, str], int] = {}
        self._world = world
        self._rng = np.random.default_rng([world.config.world, 1])
        self._numbers = {code: number for number, code in enumerate(STATUS_CODES)}
        self._groups: dict[tuple[str, ...], int] = {}
        self._member_list: list[int] = []

        items = []
        for name, listed in self._all_kinds():
            self.kinds[name] = len(self.kinds)
            items.append(listed)
        self.codes = list(self._numbers)
        self._members = np.array(self._member_list)
        self._sizes = np.array([len(listed) for listed in items])
        self._firsts = np.cumsum(self._sizes) - self._sizes
        table = np.array([item for listed in items for item in listed], _ITEM)
        self._items = {field: table[field].copy() for field in _ITEM.names or ()}

        self.everyday = self._everyday_shares()
        self.prodromes = [
            [self._shares(world.conditions[outcome.name]["prodrome"][stage]) for stage in ("early", "late")]
            for outcome in world.outcomes
        ]

    def fill(self, person: np.ndarray, kind: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each code's visit and number. Within a group, frequency falls as 1 / rank, and people keep to a habit."""
        visit, position = runs(self._sizes[kind])
        item = self._firsts[kind][visit] + position
        written = np.flatnonzero(rng.random(len(item), np.float32) < self._items["chance"][item])
        visit, item = visit[written], item[written]
        habits = rng.random((person.max(initial=0) + 1) * _HABITS, np.float32)
        usual = habits[person[visit] * _HABITS + self._items["habit"][item]]
        loyal, fresh = rng.random((2, len(item)), np.float32)
        choice = np.where(loyal < self._items["loyalty"][item], usual, fresh)
        rank = np.expm1(choice * self._items["log_size"][item]).astype(np.int32)
        return visit, self._members[self._items["first"][item] + rank]

    def _all_kinds(self) -> Iterator[tuple[tuple[str, str], list[tuple]]]:
        for name, entry in codes.content()["complaints"].items():
            yield (name, "complaint"), self._listed(entry, lasting=False)
        yield from self._rare_complaints()
        yield ("death", "admission"), self._listed(codes.content()["last_stay"], lasting=False)
        for name, entry in self._world.conditions.items():
            yield (name, "review"), self._listed(entry)
            for part in ("admission", "treatment", "work_up"):
                if part in entry:
                    yield (name, part), self._listed(entry[part], lasting=part != "work_up")
            if "drugs" in entry:
                drugs = {drug: chance / max(entry["drugs"].values()) for drug, chance in entry["drugs"].items()}
                yield (name, "refill"), self._listed({"drugs": drugs, "orders": {codes.DISPENSING_FEE: 1}})
            if "registry" in entry:
                yield (name, "registry"), self._listed({"certificates": dict.fromkeys(entry["diagnoses"], 1)})

    def _listed(self, entry: Mapping[str, Any], lasting: bool = True) -> list[tuple]:
        items = []
        for kind in (*codes.BACKGROUND_SHARES, "certificates"):
            loyalty = 0.3 if not lasting else 0.85 if kind == "drugs" else 1
            for name, chance in entry.get(kind, {}).items():
                group = codes.named(kind, name)
                habit = crc32(name.encode())
                if self._world.config.world:
                    # Seeded by the name, so that a certificate names the same cancer as the claims.
                    group = np.random.default_rng([self._world.config.world, habit]).permutation(group).tolist()
                varied = chance if chance == 1 else self._world.vary(chance, 0.3, self._rng)
                items.append(self._item(group, varied, habit, loyalty))
        return items

    def _item(self, group: list[str], chance: float, habit: int = 0, loyalty: float = 0) -> tuple:
        first = self._groups.setdefault(tuple(group), len(self._member_list))
        if first == len(self._member_list):
            self._member_list += [self._numbers.setdefault(code, len(self._numbers)) for code in group]
        return chance, first, np.log(len(group) + 0.99), habit % _HABITS, loyalty

    def _rare_complaints(self) -> Iterator[tuple[tuple[str, str], list[tuple]]]:
        """The long tail: a diagnosis with drugs and an order of its own, and for some a stay with an operation."""
        pools = {}
        for kind, share in codes.BACKGROUND_SHARES.items():
            size = round(self._world.config.background_codes * share)
            pools[kind] = self._rng.permutation(codes.background(kind))[:size].tolist()
        shared = [
            self._item(pools[kind], chance) for kind, chance in (("diagnoses", 0.4), ("drugs", 0.6), ("orders", 0.4))
        ]
        stay = self._listed({"drugs": {"saline": 0.9}, "orders": {codes.WARD_FEE: 1, "blood count": 0.9}})
        for rank, diagnosis in enumerate(pools["diagnoses"]):
            drugs = [pools["drugs"][(3 * rank + n) % len(pools["drugs"])] for n in range(3)]
            items = [self._item([diagnosis], 1), self._item(drugs[:2], 0.8), self._item(drugs[2:], 0.5), *shared]
            items.append(self._item([pools["orders"][rank % len(pools["orders"])]], 0.5))
            if rank % 3 == 2:
                operated = rank % 12 == 11
                procedure = pools["procedures"][rank // 3 % len(pools["procedures"])]
                items += [self._item([procedure], 0.8 if operated else 0.3), *(stay if operated else [])]
            yield (diagnosis, "rare"), items

    def _shares(self, weights: Mapping[str, float]) -> np.ndarray:
        shares = np.zeros(len(self.kinds))
        kinds = [self.kinds[name, "complaint"] for name in weights]
        shares[kinds] = self._world.vary(np.array(list(weights.values())), 0.6, self._rng)
        return shares / shares.sum()

    def _everyday_shares(self) -> list[np.ndarray]:
        """For children, adults and people of 60 and over."""
        rare = [number for (_, part), number in self.kinds.items() if part == "rare"]
        bands = []
        for band in range(3):
            common = self._shares({name: c["weights"][band] for name, c in codes.content()["complaints"].items()})
            zipf = self._rng.lognormal(0, 0.7, len(rare)) / (np.arange(len(rare)) + 10)
            shares = common * (1 - _RARE_COMPLAINTS)
            shares[rare] = zipf / zipf.sum() * _RARE_COMPLAINTS
            bands.append(shares)
        return bands
