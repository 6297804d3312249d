import json

import numpy as np
import pytest
import yaml

from catchfm import pipeline
from catchfm.base.storage import write_json
from catchfm.config import portable
from catchfm.errors import UserError
from catchfm.studies.scaling.laws import fit_laws, valleys
from catchfm.studies.scaling.sweep import Size, measure_sizes, plan, recommend
from catchfm.tools.scaling_laws import Stage, command

# Hoffmann et al.'s loss, whose best size grows as FLOPs^(BETA / (ALPHA + BETA)).
ALPHA, BETA = 0.34, 0.28
EXPONENT = BETA / (ALPHA + BETA)


def loss_of(weights, tokens):
    return 1.69 + 406.4 / weights**ALPHA + 410.7 / tokens**BETA


def sweep(noise=0.0, seed=0, sizes=(2e7, 5e7, 1.5e8, 4e8, 1e9, 3e9)):
    flops, weights = (grid.ravel() for grid in np.meshgrid([1e18, 4e18, 2e19, 1e20], sizes))
    tokens = flops / 6 / weights
    return valleys(
        flops, weights, tokens, loss_of(weights, tokens) + np.random.default_rng(seed).normal(0, noise, len(flops))
    )


def test_the_fit_recovers_known_exponents():
    weights, tokens = fit_laws(sweep())
    assert weights.exponent == pytest.approx(EXPONENT, abs=0.02)
    assert tokens.exponent == pytest.approx(1 - EXPONENT, abs=0.02)
    assert weights(1e19) == pytest.approx(
        (ALPHA * 406.4 / (BETA * 410.7)) ** (1 / (ALPHA + BETA)) * (1e19 / 6) ** EXPONENT, rel=0.1
    )


def test_the_intervals_cover_the_exponent():
    laws = [fit_laws(sweep(0.02, seed), seed)[0] for seed in range(60)]
    assert np.mean([law.low < EXPONENT < law.high for law in laws]) >= 0.85
    assert np.median([law.high - law.low for law in laws]) < 0.2


def test_a_lowest_point_outside_the_sizes_is_not_guessed():
    with pytest.raises(UserError, match="0 of the 4 budgets"):
        fit_laws(sweep(sizes=(1e6, 2e6, 4e6)))


def test_a_small_corpus_moves_the_recommendation_to_a_larger_size():
    sizes = [Size(str(weights), "", (), weights, 6 * weights, 1) for weights in (10, 100, 1000)]
    assert recommend(sizes, 90, 6e6, None) == (sizes[1], 10_000)
    assert recommend(sizes, 90, 6e6, 500) == (sizes[2], 1000)
    assert recommend(sizes, 90, 6e6, 100) == (sizes[2], 400)


def test_planned_jobs_run_and_are_fitted(tmp_path, capsys):
    """One job is really run. All then get a known loss, since so small a sweep has no valley."""
    sizes = [f"model.width={width},model.heads=1" for width in (8, 16, 32, 64)]
    shared = [f"data.cache={tmp_path / 'cache'}", "data.patients=50", "model.context=16", "pretrain.eval_batches=1"]
    settings = {"flops": [1e9, 4e9], "out": tmp_path, "overrides": shared, "config": "fm_tiny", "size": sizes}
    command(**settings, stage=Stage.plan)
    jobs = plan(measure_sizes("fm_tiny", sizes, shared), settings["flops"], tmp_path)
    assert (tmp_path / "jobs.txt").read_text().splitlines() == [job.command for job in jobs]
    assert all(0.95 * job.flops < job.tokens * job.size.flops_per_token <= job.flops for job in jobs)
    assert pipeline.run(jobs[3].config)["pretrain"]["loss"] == jobs[3].loss()

    for job in jobs:
        best = jobs[1].size.weights * (job.flops / 1e9) ** 0.5
        write_json(job.out / "metrics.json", {"pretrain": {"loss": 3 + np.log(job.size.weights / best) ** 2}})
        (job.out / "config.yaml").write_text(yaml.safe_dump(portable(job.config)))
    command(**settings, stage=Stage.fit, budget=4e9)
    assert json.loads((tmp_path / "laws.json").read_text())["weights"]["exponent"] == pytest.approx(0.5)
    assert f"Train {sizes[2]}" in capsys.readouterr().out
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")
