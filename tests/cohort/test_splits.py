import hashlib
import subprocess
import sys
from collections import Counter

import pytest

from catchfm.cohort.build import load_splits
from tests.cohort.clinic import Clinic, design, person


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    names = ["007", "7", "王小明", *(f"p{number}" for number in range(4000))]
    return Clinic(tmp_path_factory.mktemp("it's [a] 資料*") / "split=x", dict.fromkeys(names, person()), splits=None)


def splits_of(clinic, name="population", **settings):
    table, pretrain = load_splits(clinic.events, clinic.data, design(name, **settings))
    return table["split"].to_pylist(), pretrain


def test_splits_come_from_the_md5_of_the_source_id(town):
    hashes = [int.from_bytes(hashlib.md5(name.encode()).digest()[:8]) for name in town.names]
    assert load_splits(town.events, town.data, design())[0]["id_hash"].to_pylist() == hashes
    expected = ["train" if h < 0.6 * 2**64 else "tuning" if h < 0.8 * 2**64 else "held_out" for h in hashes]
    assert splits_of(town) == (expected, "train")
    cohort = town.cohort(seed=5)
    assert cohort.splits()["split"].to_pylist() == expected
    assert {expected[number] for number in cohort.rows("tuning")["subject_id"].to_pylist()} == {"tuning"}


def test_the_paper_sets_80_percent_aside_for_pretraining(town):
    splits, pretrain = splits_of(town, "catchfm_paper")
    shares = {split: count / len(splits) for split, count in Counter(splits).items()}
    assert pretrain == "pretrain"
    assert shares == pytest.approx({"pretrain": 0.8, "train": 0.16, "tuning": 0.02, "held_out": 0.02}, rel=0.25)
    assert {usual for usual, split in zip(splits_of(town)[0], splits, strict=True) if split != pretrain} == {"held_out"}


def test_a_datasets_own_splits_are_kept_and_the_omitted_counted(tmp_path):
    own = {f"p{number}": "train" for number in range(200)} | {"a": "tuning", "b": "held_out", "odd": "external"}
    clinic = Clinic(tmp_path, dict.fromkeys([*own, "omitted"], person()), splits=own)
    assert splits_of(clinic)[0] == ["train"] * 200 + ["tuning", "held_out", None, None]
    assert clinic.cohort().audit["patients_without_split"] == 2
    assert len(clinic.labels()) == 202
    splits, _ = splits_of(clinic, "catchfm_paper")
    assert 140 < splits.count("pretrain") < 180
    assert splits[200:] == ["tuning", "held_out", None, None]


def test_a_warm_cache_needs_no_duckdb(town):
    town.cohort()
    script = f"""
import sys
from pathlib import Path, PosixPath
from catchfm.cohort.build import CohortConfig, DataConfig, Events, load_cohort
data = DataConfig(cache={town.data.cache!r}, end={town.data.end!r})
cohort = load_cohort({town.events!r}, data, CohortConfig(seen_within_months=60))
print(len(cohort.rows("train")), "duckdb" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == [str(len(town.cohort().rows("train"))), "False"]
