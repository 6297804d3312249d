"""`make gpu`: pretraining through the command, then the peers, fine-tuning and scoring, all on one GPU."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.data.views.tokens import FIRST_CODE
from catchfm.runs.plan import NHIRD_CODES
from tests.benchmarks.processes import CATCHFM, measured, race, report

pytestmark = pytest.mark.cuda
PATIENTS, CODES_A_VISIT = 4000, 6


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def records(cache):
    """Records of NHIRD-like length, whose codes have Zipf frequencies. The training patients have every code."""
    random, size = np.random.default_rng(0), NHIRD_CODES - FIRST_CODE - 1
    lengths = random.lognormal(np.log(1470), 0.776, PATIENTS).astype(int).clip(2, 20_000)
    subject = np.repeat(np.arange(PATIENTS), lengths)
    shares = 1 / np.arange(1, size + 1)
    codes = random.choice(size, len(subject), p=shares / shares.sum())
    splits = np.where(np.arange(PATIENTS) % 10, "train", np.where(np.arange(PATIENTS) % 20, "tuning", "held_out"))
    codes[random.choice(np.flatnonzero(splits[subject] == "train"), size, replace=False)] = np.arange(size)
    visit = np.concatenate([np.arange(length) // CODES_A_VISIT * 4000 * CODES_A_VISIT // length for length in lengths])
    events = {
        "subject_id": subject,
        "time": (np.datetime64("2000-01-01") + visit.astype("timedelta64[D]")).astype("datetime64[us]"),
        "code": pa.array([f"NHIORDER/{code}" for code in range(size)]).take(codes),
    }
    tables = {"data/0": events, "metadata/subject_splits": {"subject_id": np.arange(PATIENTS), "split": splits}}
    for name, columns in tables.items():
        (file := cache / "meds" / f"{name}.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), file)
    return "data.source=meds", f"data.path={cache / 'meds'}", f"data.cache={cache}"


@pytest.mark.parametrize(
    ("size", "output_layer", "steps"),
    [("160m", "exact", 12), ("160m", "adaptive", 12), ("1b", "exact", 6), ("2.4b", "exact", 5)],
)
def test_pretraining_through_the_command(benchmark, records, tmp_path, size, output_layer, steps):
    """The first steps of the config's own long run, which is compiled. The warm-up is not timed."""
    short = f"pretrain.max_steps={steps}", "pretrain.compile=true", "pretrain.eval_every=999", "pretrain.eval_batches=1"
    alone = "train.max_steps=0", "pretrain.checkpoint_seconds=1e9", "trainer.devices=1"
    command = *CATCHFM, "run", "--config", f"fm_{size}", f"model.output_layer={output_layer}", *short, *alone, *records
    figures = benchmark.pedantic(measured, (*command, f"out={tmp_path}"), rounds=1)
    pretraining = json.loads((tmp_path / "metrics.json").read_text())["pretrain"]
    shutil.rmtree(tmp_path)  # the largest leaves 13 GB
    assert pretraining["vocabulary_size"] + FIRST_CODE == NHIRD_CODES
    report(benchmark, **figures, **{name: pretraining[name] for name in ("tokens_per_second", "mfu", "execution")})


def test_the_peers_pretraining(benchmark, cache):
    race(benchmark, cache, "pretrain", "160m", 4, "gptneox-packed", *["litgpt-packed"] * bool(find_spec("litgpt")))


@pytest.mark.parametrize("task", ["finetune", "score"])
def test_fine_tuning_and_scoring(benchmark, cache, task):
    race(benchmark, cache, task, "160m", 6, "exact", "gptneox-sorted")
