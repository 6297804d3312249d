"""A command that is killed, or that fills the disk, is run again until it ends. Nothing may differ, or be left over."""

import os
import re
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.breaking.commands import DECODER, TREES, command, fill_disk, kill, leftovers, results


@pytest.fixture(params=range(int(os.environ.get("CATCHFM_BREAKING_SEEDS", "1"))))
def seed(request):
    return request.param


def until_it_ends(arguments, seed, stride):
    """Each attempt is killed or meets a full disk, in turn, at a random one of its first writes."""
    random = np.random.default_rng(seed)
    for attempt in count():
        fault, write = (kill, fill_disk)[(attempt + seed) % 2], int(random.integers(stride * (1 + attempt / 4)))
        ended = command(*arguments, fault=fault, write=write)
        if ended.status == 0:
            return attempt
        assert ended.status == -9 if fault is kill else re.search("disk (is )?full", ended.refusal()), ended.output


def files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_convert(site, tmp_path, seed):
    arguments = "convert", *site.table
    writes = command(*arguments, f"out={tmp_path / 'unbroken'}").succeeded().writes
    publishing = max(number for number, write in enumerate(writes) if write.startswith("os.rename"))
    for write in np.random.default_rng(seed).choice(publishing, 2).tolist():
        assert command(*arguments, f"out={tmp_path / 'broken'}", fault=kill, write=write).status == -9
        assert not (tmp_path / "broken").exists()
    command(*arguments, f"out={tmp_path / 'broken'}").succeeded()
    assert files(tmp_path / "broken") == files(tmp_path / "unbroken")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "unbroken"]


def test_prepare(site, tmp_path, seed):
    assert until_it_ends(["prepare", *site.data, f"data.cache={tmp_path / 'cache'}", f"out={tmp_path}"], seed, 70)
    assert pq.ParquetFile(tmp_path / "cohort.parquet").read() == pq.ParquetFile(site.trees / "cohort.parquet").read()
    assert not leftovers(tmp_path)


def test_pretraining_training_and_the_report(site, tmp_path, seed):
    assert until_it_ends(site.run(DECODER, tmp_path), seed, 90) > 1
    assert results(tmp_path) == results(site.decoder)
    assert not leftovers(tmp_path)


def test_recalibration(site, tmp_path, seed):
    assert until_it_ends(["evaluate", site.trees, "--recalibrate", "--out", tmp_path], seed, 90)
    assert results(tmp_path) == results(site.trees)
    card = {Path("model_card.md"): b""}  # which says that the model was recalibrated
    assert files(tmp_path / "model") | card == files(site.trees / "model") | card
    assert not leftovers(tmp_path)


def test_a_model_that_is_its_data_and_is_killed_while_it_starts_again(site, tmp_path):
    knn = "model.name=scikit_learn", "model.estimator=knn", "evaluation.resamples=5"
    command(*site.run(knn, tmp_path)).succeeded()
    unbroken = results(tmp_path)
    (tmp_path / "metrics.json").unlink()
    assert command(*site.run(knn, tmp_path), fault=kill, write="os.rmdir").status == -9
    command(*site.run(knn, tmp_path)).succeeded()
    assert results(tmp_path) == unbroken


@pytest.mark.parametrize("name", ["score", "compare"])
def test_an_earlier_output_stays_until_the_new_one_is_whole(site, tmp_path, name):
    arguments = {
        "score": ["score", site.trees, "--as-of", "last", "--out", tmp_path / "list.csv"],
        "compare": ["compare", site.trees, site.decoder, "--out", tmp_path],
    }[name]
    command(*arguments).succeeded()
    before = files(tmp_path)
    assert "disk is full" in command(*arguments, fault=fill_disk).refusal()
    assert files(tmp_path) == before
    for write in ("os.rename", "os.rmdir")[: 1 + (name == "score")]:
        assert command(*arguments, fault=kill, write=write).status == -9
        assert before.items() <= files(tmp_path).items()
    command(*arguments).succeeded()
    assert files(tmp_path) == before
    assert not leftovers(site.folder)


def test_a_study(site, tmp_path, seed):
    def study(out):
        return "study", *site.run(TREES, tmp_path / out)[1:], "--grid", "model.columns=[5,10]"

    def figures(out):
        (file,) = (tmp_path / out).glob("*/study.csv")
        return [line for line in file.read_text().splitlines() if "seconds" not in line]

    command(*study("unbroken")).succeeded()
    assert command(*study("broken"), fault=kill, write="os.rename").status == -9
    assert until_it_ends(study("broken"), seed, 200)
    assert figures("broken") == figures("unbroken")
    assert not leftovers(tmp_path)


def test_what_a_killed_run_left_in_the_cache_goes_or_is_listed_and_can_be_pruned(site, tmp_path):
    other = "prepare", *site.table, f"data.cache={site.folder / 'cache'}", f"out={tmp_path}"
    assert command(*other, fault=kill, write="os.rmdir").status == -9
    assert leftovers(site.folder)
    command(*site.run(TREES, site.trees)).succeeded()
    assert all("/unfinished-" in str(path) for path in leftovers(site.folder))
    assert "unfinished-" in command("cache", f"data.cache={site.folder / 'cache'}").succeeded().output
    command("cache", "--prune", f"data.cache={site.folder / 'cache'}").succeeded()
    assert not leftovers(site.folder)
