"""Several processes on one cache or one output, and one process with several workers."""

from functools import partial

import pyarrow as pa

from tests.breaking.commands import DECODER, TREES, Command, command, leftovers, results


def test_two_runs_on_one_empty_cache_build_it_once(site, tmp_path):
    cache = f"data.cache={tmp_path / 'cache'}"
    both = [Command(*site.run(TREES, tmp_path / out, cache)) for out in "ab"]
    output = "".join(each.wait().succeeded().output for each in both)
    assert output.count("Writing events") == output.count("Writing shards") == 1
    assert results(tmp_path / "a") == results(tmp_path / "b") == results(site.trees)
    assert not leftovers(tmp_path)


def test_of_two_runs_on_one_folder_the_second_is_refused(site, tmp_path):
    both = [Command(*site.run(TREES, tmp_path)) for _ in range(2)]
    first, second = sorted((each.wait() for each in both), key=lambda ended: ended.status)
    first.succeeded()
    assert "Another run is using" in second.refusal() if second.status else "Training" not in second.output
    assert results(tmp_path) == results(site.trees)


def test_the_result_does_not_depend_on_workers_or_on_the_threads_that_read_the_data(site, tmp_path):
    settings = "pretrain.workers=2", "train.workers=3", f"data.cache={tmp_path / 'cache'}"
    command(*site.run(DECODER, tmp_path / "run", *settings), fault=partial(pa.set_cpu_count, 5)).succeeded()
    assert results(tmp_path / "run") == results(site.decoder)
