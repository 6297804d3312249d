from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.module import StepDataset
from catchfm.data.samples import Samples
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.data.views.tokens import EOS, TokenView
from tests.data.records import shards_of, vocabulary_of

VIEW = TokenView(context=8)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    lengths = [1, 2, 3, 9, 20]
    people = {n: [f"2010-01-{event // 2 + 1:02} X/{n}-{event:02}" for event in range(n)] for n in lengths}
    stored = shards_of(tmp_path_factory.mktemp("streams"), people)
    return Samples.whole_records(np.arange(5), stored, vocabulary_of(stored), None)


def test_an_epoch_of_blocks_holds_every_pair_of_neighbouring_tokens_once(records):
    stream = BlockStream(records, VIEW, seed=0, repeat=False)
    whole = VIEW.whole(records.cut(np.arange(5)))
    expected = Counter((a, b) for a, b in pairwise(whole.ids.tolist()) if a != EOS)
    found = Counter()
    for block in range(int(np.ceil(stream.items_per_epoch))):
        tokens, targets = stream.load(block, block + 1)
        assert len(tokens.ids) == tokens.lengths.sum() == stream.targets(block, block + 1)
        # No sequence runs from one patient into the next.
        assert set(np.flatnonzero(targets == EOS)) <= set(np.cumsum(tokens.lengths) - 1)
        found.update(zip(tokens.ids.tolist(), targets.tolist(), strict=True))
    assert found == expected


def by_tokens(size):
    return MicroBatchLimit(size, lambda histories: VIEW(histories).lengths)


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
@pytest.mark.parametrize(
    "limit", [MicroBatchLimit(1), MicroBatchLimit(2), MicroBatchLimit(5), by_tokens(8), by_tokens(17)]
)
def test_a_step_is_the_same_however_ranks_and_micro_batches_divide_it(records, ranks, limit):
    for stream in (BlockStream(records, VIEW, seed=1), SampleStream(records, VIEW, seed=1)):
        for number in (0, 3):  # the later one is in another epoch
            shares = [StepDataset(stream, 100, 5, limit, rank, ranks)[number].micro_batches for rank in range(ranks)]
            batches = [batch for turn in zip(*shares, strict=True) for batch in turn if not batch.is_dummy]
            (whole,) = StepDataset(stream, 100, 5, MicroBatchLimit(5))[number].micro_batches
            for field, expected in enumerate(whole.inputs):
                assert np.concatenate([batch.inputs[field] for batch in batches]).tolist() == expected.tolist()
            if limit.count_tokens and isinstance(stream, SampleStream):
                assert max(len(batch.inputs.ids) for batch in batches) <= limit.size


@given(st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 30), st.integers(1, 4))
@example([5, 1, 1, 1, 4], 7, 1)
def test_micro_batches_are_as_few_as_their_limit_allows(costs, size, ranks):
    edges = MicroBatchLimit(size).edges(np.array(costs), ranks)
    parts = [costs[start:stop] for start, stop in pairwise(edges)]
    assert [cost for part in parts for cost in part] == costs
    assert all(sum(part) <= size or len(part) == 1 for part in parts)
    fewest, room = 0, 0
    for cost in costs:
        fewest, room = (fewest, room - cost) if cost <= room else (fewest + 1, size - cost)
    assert len(parts) == ranks * -(-fewest // ranks)


def test_each_epoch_has_every_case_and_other_negatives(records):
    samples = records[np.arange(200) % 5]
    samples = replace(samples, labels=np.arange(200) < 4, last_days=samples.last_days + np.arange(200) * 100)
    stream = SampleStream(
        samples, lambda histories: histories.days_before[np.cumsum(histories.lengths) - 1] // 100, 0, 3
    )
    assert stream.items_per_epoch == 16
    (first, (labels, _)), (second, _) = stream.load(0, 16), stream.load(16, 32)
    assert sorted(first[labels == 1]) == [0, 1, 2, 3]
    assert len(set(first)) == 16
    assert set(range(4)) <= set(second) != set(first)
