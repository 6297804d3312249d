"""The choices that are made for devices that are not here."""

import pytest
import torch

from catchfm.config import load_config
from catchfm.runs.plan import NHIRD_CODES, sized_model
from catchfm.training import trainer
from catchfm.training.hardware import USABLE_SHARE, Devices
from catchfm.training.steps import Phase


def gpus(count, gigabytes):
    return Devices("cuda", count, count, bf16=True, memory_bytes=gigabytes * 10**9, per_node=count)


def planned(config, devices, *overrides, name="pretrain", steps=1000):
    settings = load_config(config, overrides)
    model = sized_model(settings, NHIRD_CODES)
    phase = Phase(getattr(settings, name), steps, 0, devices=devices, tokens_per_item=2048)
    return model.plan_execution(phase), model.footprint(phase)


@pytest.mark.parametrize(
    ("config", "devices"), [("fm_1b", gpus(1, 85)), ("fm_2.4b", gpus(8, 42)), ("fm_160m", gpus(1, 24))]
)
def test_the_micro_batch_is_the_largest_that_fits(config, devices):
    execution, footprint = planned(config, devices)
    fitting, next_larger = (
        footprint.bytes_per_device(execution.limit.size + more, devices, execution.defers_sync) for more in (0, 1)
    )
    assert fitting <= USABLE_SHARE * devices.memory_bytes < next_larger


def test_samples_are_counted_in_tokens_unless_a_size_is_set():
    by_tokens = planned("fm_70m", gpus(1, 85), name="train")[0].limit
    assert (by_tokens.size, bool(by_tokens.count_tokens)) == (1 << 17, True)
    by_samples = planned("fm_70m", gpus(1, 85), "train.micro_batch_size=3", name="train")[0].limit
    assert (by_samples.size, by_samples.count_tokens) == (3, None)


@pytest.mark.parametrize(
    ("config", "devices", "defers"),
    [("fm_2.4b", gpus(4, 85), True), ("fm_2.4b", gpus(8, 42), False), ("fm_160m", gpus(8, 85), False)],
    ids=["room for whole gradients", "no room", "one micro-batch a step"],
)
def test_gradients_are_reduced_once_a_step_where_memory_allows(config, devices, defers):
    assert planned(config, devices)[0].defers_sync == defers


@pytest.mark.parametrize(
    ("config", "devices", "steps", "compiled"),
    [
        ("fm_160m", gpus(1, 85), 4800, True),
        ("fm_70m", gpus(1, 85), 6, False),
        ("fm_tiny", gpus(1, 85), 100_000, False),
        ("fm_160m", Devices(bf16=True, memory_bytes=10**11), 4800, False),
    ],
)
def test_only_long_phases_on_a_gpu_are_compiled(config, devices, steps, compiled):
    assert planned(config, devices, steps=steps)[0].compiled == compiled


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        ("stagenet", {}, {"accelerator": "cpu", "devices": 1}),
        ("stagenet", {"devices": 2}, {"accelerator": "cuda"}),
        ("fm_tiny", {}, {"accelerator": "cuda", "devices": 1}),
        ("fm_70m", {}, {"accelerator": "cuda"}),
    ],
)
def test_small_models_stay_where_they_are_fastest(config, settings, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert trainer._default_devices(sized_model(load_config(config), 9), settings, None) == expected
