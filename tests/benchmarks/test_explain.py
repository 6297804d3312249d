"""Reasons for 1,000 people from a decoder of fm_tiny's size. The time does not depend on its weights."""

import numpy as np

from catchfm.config import load_config
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.reasons import reasons
from catchfm.runs.fit import new_model
from catchfm.runs.prepare import prepare


def test_reasons_for_1000_people(benchmark, tmp_path):
    config = load_config("fm_tiny", ["data.patients=2500", f"data.cache={tmp_path}"])
    data = prepare(config)
    vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)
    model = new_model(config, vocabulary)
    model.network = model.build().to_empty(device="cpu")
    for weight in model.network.parameters():
        weight.data.normal_(std=0.1)

    # People who are flagged are old, and have long histories.
    rows = data.rows("train").sort_by([("age", "descending")])[:1000]
    samples = data.samples(rows, vocabulary)
    benchmark.extra_info["tokens"] = int(np.sum([model.view()(batch).lengths.sum() for batch in samples.batches()]))
    table = benchmark.pedantic(reasons, (model, samples, 3))
    assert table["reason_1_code"].null_count < 50
