import numpy as np
import webdataset

from catchfm.config import load_config
from catchfm.data import samples as samples_module
from catchfm.data.ragged import batches_of
from catchfm.data.views.grid import NO_CODE, GridShards, GridView
from catchfm.data.vocabulary import Vocabulary
from catchfm.runs.prepare import prepare
from catchfm.testing.contract import planted_data
from tests.plugins.histories import histories_of, random_samples

VIEW = GridView([[3, 1, 7], [2, NO_CODE, NO_CODE]], months=36)


def test_grids_equal_a_plain_loop():
    edges = (50.0, 1, [(1096, 3), (1095, 3), (31, 1), (30, 1), *[(0, 2)] * 300])
    samples = [*random_samples([0, 200, 1, 40], codes=12), edges]
    expected = np.zeros((len(samples), 2, 3, 36), int)
    for grid, (_, _, events) in zip(expected, samples, strict=True):
        for days_before, code in events:
            for channel, codes in enumerate(VIEW.channels):
                if code in codes and (months := int(days_before * 12 / 365.25)) < 36:
                    grid[channel, codes.index(code), 35 - months] += 1
    np.testing.assert_array_equal(VIEW(histories_of(*samples)), expected.clip(max=255))


def test_a_grid_with_no_codes_is_empty():
    assert not GridView([[NO_CODE] * 4], 4)(histories_of((50, 1, [(0, 0), (0, 5)]))).any()


def test_shards_hold_the_same_grids_and_open_with_webdataset(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(samples_module, "batches_of", lambda events: batches_of(events, budget=4000))
    data = prepare(config := load_config(None, planted_data(tmp_path_factory.getbasetemp()), with_model=False))
    vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)
    samples = data.samples(data.rows("train"), vocabulary)
    expected, shards = VIEW(samples.cut(np.arange(len(samples)))), GridShards(samples, VIEW)

    rows = np.random.default_rng(0).permutation(len(samples))
    np.testing.assert_array_equal(shards(rows), expected[rows])
    files = [str(file) for file in sorted(shards.path.glob("*.tar"))]
    members = [member["npy"] for member in webdataset.WebDataset(files, shardshuffle=False).decode()]
    assert len(members) > 1
    np.testing.assert_array_equal(np.concatenate(members), expected)
