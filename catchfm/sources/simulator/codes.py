"""The codes that the simulator can write: ICD-9-CM's own, and invented drugs and orders in Taiwan's spelling."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from catchfm.sources.codes import spell
from catchfm.sources.events import REGISTRY
from catchfm.sources.icd import icd_table

WARD_FEE = "ward fee"
DISPENSING_FEE = "dispensing fee"
MAX_BACKGROUND_CODES = 20_000
BACKGROUND_SHARES = {"diagnoses": 0.35, "procedures": 0.1, "drugs": 0.4, "orders": 0.15}

_PRODUCTS_PER_DRUG = 6
_FIRST_BACKGROUND = 10_000
# Neoplasms, the vascular outcomes and their sequels, and codes that suit only one sex or newborns.
_NOT_BACKGROUND = re.compile(
    r"ICD9CM/(1[4-9]|2[0-3]|25[67]|41[0-4]|43|6[0-7]|752|7[67]|79[58]|[VE])|ICD9Proc/(6|7[0-5])"
)


@cache
def content() -> dict[str, Any]:
    return yaml.load((files(__package__) / "content.yaml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def named(kind: str, name: str) -> list[str]:
    """The codes that a key of content.yaml stands for, commonest first."""
    if kind == "certificates":
        return [REGISTRY + code for code in named("diagnoses", name)]
    if kind == "orders":
        return [_order(_names(kind).index(name))]
    if kind == "drugs":
        first = _names(kind).index(name) * _PRODUCTS_PER_DRUG
        return [_drug(first + product) for product in range(_PRODUCTS_PER_DRUG)]
    return [code for stem in name.split() for code in _billable(kind, stem)]


@cache
def background(kind: str) -> list[str]:
    """The codes from which a world draws its long tail."""
    if kind in ("diagnoses", "procedures"):
        return [code for code in _icd(kind) if not _NOT_BACKGROUND.match(code)]
    invented = _drug if kind == "drugs" else _order
    return [invented(_FIRST_BACKGROUND + n) for n in range(round(MAX_BACKGROUND_CODES * BACKGROUND_SHARES[kind]))]


def descriptions() -> dict[str, str]:
    """A description of every code that any setting can write."""
    found = _icd("diagnoses") | _icd("procedures")
    found |= {REGISTRY + code: f"Registered: {text}" for code, text in _icd("diagnoses").items()}
    found |= {code: f"Simulated drug {n}" for n, code in enumerate(background("drugs"), 1)}
    found |= {code: f"Simulated order {n}" for n, code in enumerate(background("orders"), 1)}
    for name in _names("drugs"):
        found |= {code: f"{name}, product {n}" for n, code in enumerate(named("drugs", name), 1)}
    return found | {named("orders", name)[0]: name for name in _names("orders")}


def _drug(number: int) -> str:
    return f"NHIDRUG/A{number:06d}100"


def _order(number: int) -> str:
    return f"NHIORDER/{number:05d}C"


@cache
def _names(kind: str) -> list[str]:
    def under(node: dict[str, Any]) -> Iterator[str]:
        for key, value in node.items():
            if isinstance(value, dict):
                yield from value if key == kind else under(value)

    return sorted({*under(content()), *([DISPENSING_FEE] if kind == "orders" else [])})


@cache
def _icd(kind: str) -> dict[str, str]:
    """CMS's version 32 table, in code order."""
    system = "ICD9CM" if kind == "diagnoses" else "ICD9Proc"
    found = {spell(f"{system}/{code}"): text.strip() for code, text in icd_table(system).items()}
    return dict(sorted(found.items()))


@cache
def _billable(kind: str, stem: str) -> list[str]:
    table = _icd(kind)
    codes = list(table)
    prefix = f"{codes[0].partition('/')[0]}/{stem}"
    under = codes[bisect_left(codes, prefix) : bisect_left(codes, prefix + "~")]
    if not under:
        raise KeyError(f"content.yaml names {prefix}, which ICD-9-CM does not have")
    return sorted(under, key=lambda code: "unspecified" not in table[code].lower())
