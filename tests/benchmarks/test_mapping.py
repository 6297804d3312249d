"""How right and how fast code mapping is. Run with -s for the figures.

CATCHFM_ENCODER names a sentence-transformers model to score beside TF-IDF.
"""

import os
from collections import defaultdict

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from catchfm import pipeline
from catchfm.config import load_config
from catchfm.data.mapping.crosswalks import diagnosis_gems, shipped_gem
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.samples import Samples
from catchfm.data.shard_writing import load_shards
from catchfm.runs.prepare import prepare
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from catchfm.sources.icd import icd_table
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel
from catchfm.transfer.descriptions import SentenceEncoder, Tfidf
from tests.transfer.recoding import write_as_icd10

SAMPLE = 1000


def heading(code):
    return code[: 3 + code.startswith("E")]


@pytest.mark.parametrize("encoder", [None, *filter(None, [os.environ.get("CATCHFM_ENCODER")])])
def test_descriptions_against_the_gem(benchmark, encoder):
    ninth, tenth, truth = icd_table("ICD9CM"), icd_table("ICD10CM"), defaultdict(set)
    for code, target, _ in shipped_gem("icd10cmtoicd9gem.csv"):
        if code in tenth and target in ninth:
            truth[code].add(target)
    random, diseases = np.random.default_rng(0), [code for code in sorted(truth) if code[0] not in "STVWXY"]
    codes = [code for pool in (sorted(truth), diseases) for code in random.choice(pool, SAMPLE, replace=False)]
    matcher = SentenceEncoder(encoder) if encoder else Tfidf()
    texts = [tenth[code] for code in codes], list(ninth.values())
    similarity, places = benchmark.pedantic(matcher.nearest, (*texts, 5), rounds=1)

    found = list(zip(codes, np.array(list(ninth))[places], strict=True))
    exact = np.array([[each in truth[code] for each in five] for code, five in found])
    near = np.array([[heading(each) in map(heading, truth[code]) for each in five] for code, five in found])
    for name, rows in {"all chapters": slice(SAMPLE), "without injuries": slice(SAMPLE, None)}.items():
        kept = similarity[rows, 0] >= matcher.least_similarity
        figures = {"over the floor": kept.mean()}
        for kind, right in {"exact": exact[rows], "three-digit": near[rows]}.items():
            figures |= {f"{kind} top-{top}": right[:, :top].any(1).mean() for top in (1, 5)}
            figures[f"{kind} over the floor"] = right[kept, 0].mean()
        print(encoder or "TF-IDF", name, {key: f"{value:.1%}" for key, value in figures.items()})
    assert near[SAMPLE:].any(1).mean() > 0.75


def average_precisions(saved, config, folder):
    """On the held-out rows: as written, recoded to ICD-10 and mapped back, and recoded with no mapping."""
    data = prepare(config, saved.vocabulary)
    source = DataConfig(source="meds", path=str(write_as_icd10(data.events, folder)), cache=config.data.cache)
    recoded, rows = load_shards(load_events(source), config.cache), data.rows("held_out")
    each = data.shards, with_mapping(recoded, saved.vocabulary, None), recoded
    samples = [Samples.of_rows(rows, shards, saved.vocabulary, config.cohort.history_months) for shards in each]
    return [average_precision_score(one.labels, predict(saved.load(), one, {})) for one in samples]


@pytest.mark.parametrize("name", ["lightgbm", "lumic", "fm_tiny"])
def test_average_precision_is_kept_on_icd10(tmp_path, name):
    config = load_config(name, {"data.patients": 8000, "data.cache": tmp_path / "cache", "out": tmp_path / "run"})
    pipeline.run(config)
    written, mapped, unmapped = average_precisions(SavedModel(tmp_path / "run" / "model"), config, tmp_path / "icd10")
    print(name, f"ICD-9 {written:.3f}, ICD-10 mapped {mapped:.3f}, not mapped {unmapped:.3f}")
    assert mapped >= 0.9 * written


def test_loading_the_gems(benchmark):
    assert benchmark.pedantic(diagnosis_gems.__wrapped__, rounds=3).targets("ICD10CM/I10")
