from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from torch import nn

from catchfm.data.patient_codes import PatientCodes
from catchfm.data.views.counts import CountView
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.errors import UserError
from catchfm.explain.attribution import Explainer
from catchfm.explain.columns import by_event
from catchfm.explain.deletion import leave_one_out_effects, shapley_values
from catchfm.explain.embeddings import Embedder
from catchfm.explain.integration import refined_integral
from catchfm.explain.paths import GradientPath
from catchfm.explain.population import explain_population
from catchfm.testing import planted
from catchfm.training.gradient import GradientPlugin
from catchfm.training.layers import LogOdds
from tests.explain.records import histories_of
from tests.plugins.small import PLAIN

NETWORKS = ["fm", "lumic", "retain", "stagenet", "deepffm", "convbert", "text_llm"]
DEFAULTS = dict.fromkeys(NETWORKS, "integrated_gradients") | {
    "lightgbm": "tree_shap",
    "xgboost": "tree_shap",
    "linear_svm": "shapley_sampling",
}


def summed(histories, result):
    return result.remainder + np.bincount(histories.sample, result.events, len(histories))


@pytest.mark.parametrize("name", DEFAULTS)
def test_contributions_add_up_to_the_score(fitted, name):
    model, samples = fitted(name)
    rows = [planted.NO_HISTORY, planted.NO_AGE_OR_SEX, planted.LONG_HISTORY, np.flatnonzero(samples.labels)[1]]
    histories, explainer = samples.cut(np.array(rows)), Explainer(model)
    result = explainer(histories)
    assert explainer.method == DEFAULTS[name]
    assert result.error.max() <= 0.02
    scores = model.score(histories)
    assert (np.abs(summed(histories, result) - scores) <= 0.02 * np.abs(scores - result.remainder) + 1e-3).all()
    patient_codes = PatientCodes.of(histories)
    best = patient_codes.code[patient_codes.ranks(patient_codes.totals(result.events)) == 0][-1]
    assert model.vocabulary.codes[best] in planted.MARKERS


@pytest.mark.parametrize("name", [name for name in DEFAULTS if name != "text_llm"])
def test_a_planted_code_leads_and_its_deletion_matters(fitted, name):
    model, samples = fitted(name)
    result = explain_population(Explainer(model), samples[np.flatnonzero(samples.labels)[1:13]], min_count=5)
    assert result.codes["code"][0].as_py() in planted.MARKERS
    assert result.falls["top"] > 0.5


def test_deleting_the_top_codes_does_far_more_than_deleting_random_ones(fitted):
    model, samples = fitted("fm")
    result = explain_population(Explainer(model), samples[np.flatnonzero(samples.labels)], min_count=5)
    assert set(result.codes["code"][:2].to_pylist()) == set(planted.MARKERS)
    assert result.falls["top"] > 2 * abs(result.falls["random"])


@pytest.mark.parametrize("name", ["fm", "retain", "lumic", "lightgbm", "linear_svm"])
def test_a_persons_contributions_ignore_the_batch(fitted, name):
    model, samples = fitted(name)
    explainer, batch = Explainer(model), samples.cut(np.array([0, 2, 7, 8]))
    alone, events = batch.take(np.array([2])), batch.events_of(np.array([2]))
    np.testing.assert_allclose(explainer(alone).events, explainer(batch).events[events], atol=1e-4)
    assert not len(explainer(samples.cut(np.array([planted.NO_HISTORY]))).events)


def test_events_beyond_the_context_contribute_nothing(finished):
    run = finished("fm", PLAIN)
    model, samples = run.model, run.of_split("held_out").samples
    events = Explainer(model)(samples.cut(np.array([planted.LONG_HISTORY]))).events
    assert not events[: -model.config.context].any()
    assert events[-20:].all()


@pytest.mark.parametrize(("method", "worst"), [("deep_lift_shap", 1e-3), ("gradient_shap", 0.5)])
def test_shap_methods_agree_with_integrated_gradients(fitted, method, worst):
    model, samples = fitted("lumic")
    histories = samples.cut(np.flatnonzero(samples.labels)[1:9])
    result = Explainer(model, method)(histories)
    assert result.error.max() < worst
    assert np.corrcoef(result.events, Explainer(model)(histories).events)[0, 1] > 0.9


class Squared(nn.Linear):
    def forward(self, grids):
        return (30 * super().forward(grids.float().flatten(1))[:, 0]).square()


def test_deep_lifts_silent_failure_is_reported(fitted):
    model, samples = fitted("lumic")
    other = type(model)(model.config, model.vocabulary)
    other.features = model.features
    torch.manual_seed(0)
    other.network = nn.Sequential(Squared(int(np.prod(model.view().shape)), 1))
    histories = samples.cut(np.flatnonzero(samples.labels)[1:5])
    assert Explainer(other, "deep_lift_shap")(histories).error.min() > 0.02
    assert Explainer(other)(histories).error.max() <= 0.02


def test_steps_are_added_where_the_gradient_jumps_and_none_is_taken_twice():
    kinks = torch.tensor([0.3, 0.97, 0.55, -1])
    sample = np.array([0, 1, 1, 2])
    steps = np.zeros(3)

    def path_of(rows):
        events = np.isin(sample, rows)
        within = np.searchsorted(rows, sample[events])

        def log_odds(gates):
            steps[rows] += 1
            return torch.zeros(len(rows)).index_add(0, torch.tensor(within), 10 * (gates - kinks[events]).relu())

        end = torch.ones(len(within))
        return GradientPath(log_odds, 0 * end, end, np.asarray, partial(np.bincount, within), within)

    values = refined_integral(path_of(np.arange(3)), np.array([0, 0, 10]), np.array([7, 4.8, 20]), path_of)
    np.testing.assert_allclose(values, [7, 0.3, 4.5, 10], atol=0.15)
    assert steps[2] == 12 < steps[1] < 20


def test_a_method_that_the_model_lacks_is_refused(fitted):
    with pytest.raises(UserError, match="Choose from: integrated_gradients, gradient_shap, shapley_sampling"):
        Explainer(fitted("fm")[0], "tree_shap")


class Additive(nn.Module):
    def __init__(self, size, untraceable):
        super().__init__()
        self.table, self.untraceable = nn.Embedding(size, 1), untraceable

    def forward(self, tokens):
        values = self.table.weight.take(tokens.ids) if self.untraceable else self.table(tokens.ids)[:, 0]
        return torch.segment_reduce(values, "sum", lengths=tokens.lengths)


@pytest.mark.parametrize(("untraceable", "method"), [(False, "integrated_gradients"), (True, "shapley_sampling")])
def test_an_outside_plugin_needs_no_code_of_its_own(fitted, untraceable, method):
    class Outside(GradientPlugin):
        def view(self):
            return TokenView(64, gap_tokens=False)

    model = Outside(None, vocabulary := fitted("fm")[0].vocabulary)
    torch.manual_seed(0)
    model.network = Additive(FIRST_CODE + len(vocabulary), untraceable)
    explainer, histories = Explainer(model), histories_of([(3, 50), (5, 50), (3, 2)], [], [(7, 0)])
    weights = model.network.table.weight.detach().numpy()[FIRST_CODE:, 0]
    blank = 0 if untraceable else np.average(weights, weights=vocabulary.table["count"].to_numpy())
    assert explainer.method == method
    np.testing.assert_allclose(explainer(histories).events, weights[histories.codes] - blank, atol=0.01)


def test_a_columns_contribution_is_shared_among_the_events_that_it_counts(fitted):
    vocabulary = fitted("fm")[0].vocabulary
    view = CountView(vocabulary, [30], groups=True)
    one, other = (vocabulary.codes.index(f"ICD9CM/{code}") for code in ("401.1", "401.9"))
    given = {"age": 100, "visits": 100, "ICD9CM/460": 100, "ICD9CM/401.1": 2, "ICD9CM/401.1 in 30 days": 5}
    contributions = np.array([[(given | {"ICD9CM/401*": 30}).get(name, 0.0) for name in view.names]])
    events = by_event(view, histories_of([(one, 90), (other, 40), (one, 3)]), contributions)
    np.testing.assert_allclose(events, [1 + 10, 10, 1 + 5 + 10])


def test_deletion_matches_a_plain_loop():
    def value(codes):
        return (1 in codes) + 2 * ({1, 2} <= set(codes)) - 3 * ({2, 4} <= set(codes))

    def score(histories):
        return np.array(
            [value(codes.tolist()) for codes in np.split(histories.codes, np.cumsum(histories.lengths)[:-1])]
        )

    histories = histories_of([(2, 9), (1, 9), (4, 3), (2, 0)], [], [(4, 1), (1, 0)])
    patient_codes, held = PatientCodes.of(histories), [(1, 2, 4), (1, 4)]
    exact = [
        np.mean([value(o[: o.index(code) + 1]) - value(o[: o.index(code)]) for o in permutations(codes)])
        for codes in held
        for code in codes
    ]
    # An order and its reverse are exact where codes act at most in pairs.
    np.testing.assert_allclose(shapley_values(score, histories, patient_codes, orders=1), exact)
    falls = [value(codes) - value(set(codes) - {code}) for codes in held for code in codes]
    np.testing.assert_allclose(leave_one_out_effects(score, histories, patient_codes), falls)


@pytest.mark.cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_a_gpu_gives_the_cpus_contributions_and_embeddings(fitted, name):
    model, samples = fitted(name)
    histories, results = samples.cut(np.arange(12)), []
    for device in ("cuda", "cpu"):
        results.append((Explainer(model.to(device)).ranking(histories), Embedder(model)(histories)))
    for on_gpu, on_cpu in zip(*results, strict=True):
        assert np.linalg.norm(on_gpu - on_cpu) < 0.02 * np.linalg.norm(on_cpu)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_batchs_embeddings_are_each_persons_gradient_by_the_prediction_layer(fitted, name):
    model, samples = fitted(name)
    histories, embedder = samples.cut(np.arange(9)), Embedder(model.cpu())
    for row, vector in enumerate(embedder(histories)):
        log_odds = model.network(model.on_device(model.view()(histories.take(np.array([row])))))
        (gradient,) = torch.autograd.grad(log_odds, embedder._head.weight)
        np.testing.assert_allclose(vector, gradient.flatten(), atol=1e-4, rtol=1e-4)


def test_a_plugin_is_taken_at_its_word(fitted):
    class Declared(GradientPlugin):
        def view(self):
            return TokenView(64)

    model = Declared(None, fitted("fm")[0].vocabulary)
    model.network = Additive(FIRST_CODE + len(model.vocabulary), untraceable=False)
    model.code_input = "other"
    assert Explainer(model).methods == ["shapley_sampling"]
    model.network.untraceable = True
    model.code_input = "embeddings"
    with pytest.raises(IndexError):  # its own error, and no silent change of method
        Explainer(model)


def test_the_default_head_is_the_log_odds_layer_even_past_a_narrower_one():
    model = GradientPlugin(None, None)
    with_log_odds = nn.Sequential(nn.Linear(8, 2), LogOdds(2, 6))
    assert model.head(with_log_odds) is with_log_odds[1]
    plain = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 1))
    assert model.head(plain) is plain[1]
    assert model.head(nn.Embedding(3, 1)) is None


def test_a_decoder_that_reads_no_codes_has_no_gradient_path(finished):
    trained = finished("fm", PLAIN).model
    model = type(trained)(replace(trained.config, demographics_only=True), trained.vocabulary)
    model.network = trained.network
    assert Explainer(model).methods == ["shapley_sampling"]
