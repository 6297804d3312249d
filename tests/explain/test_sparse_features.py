import numpy as np
import pytest
import torch

from catchfm.errors import UserError
from catchfm.explain.autoencoder import SparseAutoencoder
from catchfm.explain.neuron_graph import neuron_graph
from catchfm.explain.sparse_features import SparseSettings, write_sparse_features
from catchfm.testing import planted
from tests.explain.records import histories_of


def test_the_autoencoder_recovers_a_planted_dictionary():
    random = np.random.default_rng(0)
    atoms = np.linalg.qr(random.normal(size=(16, 8)))[0].T
    weights = random.permuted(np.c_[random.uniform(1, 3, (2000, 2)), np.zeros((2000, 6))], axis=1)
    states = (weights @ atoms + 5).astype(np.float32)
    autoencoder = SparseAutoencoder.fit(states, features=16, k=2, steps=600)
    assert np.median((atoms @ autoencoder.decoder.numpy().T).max(1)) > 0.9
    assert np.square(autoencoder(torch.from_numpy(states)).numpy() - states).mean() < 0.1 * states.var(0).mean()
    assert (autoencoder.encode(torch.from_numpy(states)) != 0).sum(1).max() == 2


def test_a_graph_prunes_weighs_and_substitutes():
    def activation(histories):
        """Code 1 or 5, together with code 2, on top of a constant."""
        has = [
            np.bincount(histories.sample, np.isin(histories.codes, ids), len(histories)) > 0 for ids in ([1, 5], [2])
        ]
        return 10.0 + (has[0] & has[1])

    examples = histories_of([(3, 900), (4, 700), (1, 40), (2, 10), (3, 10)], [(4, 800), (4, 500), (2, 40), (1, 0)])
    graph = neuron_graph(activation, examples, np.ones(7, bool), lambda code: np.array([6, 5]))
    assert {(node.code, node.saliency, *node.substitutes) for node in graph.nodes} == {(1, 1.0, 5), (2, 1.0)}
    assert graph.days == 40
    hidden = neuron_graph(activation, examples, np.arange(7) != 1, lambda code: np.array([6]))
    assert [node.code for node in hidden.nodes] == [2]
    assert not neuron_graph(activation, histories_of([(3, 5)]), np.ones(7, bool), np.array).nodes


def test_a_sparse_feature_recovers_the_planted_codes(finished, tmp_path):
    settings = SparseSettings(k=2, features=16, steps=200, explained=2, sweep=(1, 8))
    sweep, features = (table.to_pylist() for table in write_sparse_features(finished("fm"), tmp_path, settings))
    leading = [row for row in features if row["feature"] == features[0]["feature"]]
    assert {row["code"] for row in leading[:2]} <= set(planted.MARKERS)
    assert leading[0]["active_in_cases"] > 0.5 > leading[0]["active_in_others"]
    assert [row["k"] for row in sweep] == [1, 2, 8]
    assert sweep[-1]["unexplained_variance"] < sweep[0]["unexplained_variance"] < 1
    assert sweep[-1]["sensitivity"] == pytest.approx(sweep[-1]["model_sensitivity"], abs=0.05)
    assert str(planted.FIRST_ID)[:6] not in (tmp_path / "sparse_features.html").read_text("utf-8")


def test_trees_have_no_embedding(finished, tmp_path):
    with pytest.raises(UserError, match="no patient embedding"):
        write_sparse_features(finished("lightgbm"), tmp_path, SparseSettings())
