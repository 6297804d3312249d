"""What a run would need, for `--dry-run` and for refusing one that cannot fit."""

from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from catchfm.base import recipes
from catchfm.config import Config, load_config
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.report.summary import plain_console, plain_table
from catchfm.runs.fit import Fitting, check_model, earlier_vocabulary, new_model, pretrains
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import Prepared, prepare
from catchfm.training.config import PhaseConfig
from catchfm.training.footprint import Footprint
from catchfm.training.gradient import Decoder, GradientPlugin, count_weights
from catchfm.training.hardware import USABLE_SHARE, Devices
from catchfm.training.phases import budget_note
from catchfm.training.plugin import Plugin
from catchfm.training.steps import Phase
from catchfm.training.trainer import make_trainer

NHIRD_CODES = 185_138


def sized_model(config: Config, codes: int) -> Plugin:
    """A model whose vocabulary has that size and nothing else. It has no network yet."""
    blank = Vocabulary.empty().table
    return new_model(config, Vocabulary(blank.take(pa.repeat(0, codes))))


def require_enough_memory(config: Config, codes: int = 1) -> None:
    """Refuse a decoder that needs more memory than a device has. Before the data is read, `codes` is a lower bound."""
    model = sized_model(config, codes)
    if not isinstance(model, Decoder):
        return
    devices = Devices.of(make_trainer(model, config.trainer))
    needed = _min_bytes(config, codes, devices)
    available = devices.memory_bytes
    if needed <= available:
        return

    # A size is named only if it leaves room for the tensors' overheads and, until it is known, for a large vocabulary.
    def fits(other: Config) -> bool:
        return _min_bytes(other, codes if codes > 1 else NHIRD_CODES, devices) < USABLE_SHARE * available

    sizes = {name: size for name, size in _shipped_configs(config.model["name"]).items() if fits(size)}
    leanest = {
        phase: replace(getattr(config, phase), micro_batch_size=1, activation_checkpointing=True)
        for phase in ("pretrain", "train")
    }
    advice = []
    if fits(replace(config, **leanest)):
        advice.append("micro_batch_size=1 and activation_checkpointing=true in pretrain and train")
    if sizes:
        largest = max(sizes, key=lambda name: _weights(sizes[name], codes))
        advice.append(f"--config {largest}")
    advice.append("more devices")
    raise UserError(
        f"This model needs at least {needed / 1e9:,.1f} GB on each device, and there is {available / 1e9:,.1f} GB. "
        f"Use {', or '.join(advice)}."
    )


def _shipped_configs(plugin: str) -> dict[str, Config]:
    """The shipped configs of that plugin."""
    names = (
        name for name in recipes.shipped("config") if load_config(name, with_model=False).model.get("name") == plugin
    )
    return {name: load_config(name) for name in names}


def print_plan(config: Config) -> None:
    """Prepare the data, which the real run then finds in the cache, and print what the model would need for it."""
    check_model(replace(config, trainer={}))  # the devices that it names may be on another machine
    data = prepare(config, earlier_vocabulary(config))
    model = new_model(config, Fitting(config, data, RunFolder(Path(config.out))).vocabulary)
    rows = _data_rows(config, data, model)
    columns = {"This data": dict(rows)}
    notes = []
    if isinstance(model, Decoder):
        blocks, tokens = model.pretraining_blocks(data.records(config.cohort.pretrain_split, model.vocabulary))
        sizes = {"This data": len(model.vocabulary)}
        if data.events.info["simulated"]:
            sizes["With NHIRD's vocabulary"] = NHIRD_CODES
        columns = {name: rows | _decoder_rows(config, codes, blocks, tokens) for name, codes in sizes.items()}
        if pretrains(config) and (note := budget_note(model, config.pretrain, blocks)):
            notes.append(note)
    table = plain_table(columns)
    for row in columns["This data"]:
        table.add_row(row, *(column[row] for column in columns.values()))
    plain_console().print(table, *notes, "Nothing was trained.")


def _data_rows(config: Config, data: Prepared, model: Plugin) -> dict[str, str]:
    rows = {"Patients": f"{data.events.info['patients']:,}", "Vocabulary": f"{len(model.vocabulary):,}"}
    if data.cohort:
        samples = data.samples(data.rows("train"), model.vocabulary)
        rows |= {"Training rows": f"{len(samples):,}", "Training cases": f"{samples.labels.sum():,}"}
        if isinstance(model, GradientPlugin):
            epoch = len(samples.downsample_negatives(config.train.negatives_per_case, np.random.default_rng(0)))
            rows["Training steps, at most"] = f"{model.steps(config.train, epoch):,}"
            model.fit_features(samples)
            with torch.device("meta"):
                rows["Weights"] = f"{count_weights(model.build()):,}"
    return rows


def _decoder_rows(config: Config, codes: int, blocks_per_epoch: float, block_tokens: float) -> dict[str, str]:
    model = sized_model(config, codes)
    bf16 = str(config.trainer.get("precision", "bf16")).startswith("bf16")
    assert isinstance(model, Decoder)
    rows = {"Vocabulary": f"{codes:,}", "Weights": f"{_weights(config, codes):,}"}
    if pretrains(config):
        steps = model.steps(config.pretrain, blocks_per_epoch)
        tokens = round(steps * config.pretrain.batch_size * block_tokens)
        rows["Pretraining steps"] = f"{steps:,}"
        rows["Pretraining tokens"] = f"{tokens:,}"
        rows["Pretraining epochs"] = f"{steps * config.pretrain.batch_size / max(blocks_per_epoch, 1e-9):,.1f}"
        rows["FLOPs a token"] = f"{model.flops_per_token():.3g}"
        rows["Pretraining FLOPs"] = f"{model.flops_per_token() * tokens:.3g}"
    for count, shards in _layouts(config.trainer):
        needed = _min_bytes(config, codes, Devices(config.trainer.get("accelerator", "cuda"), count, shards, bf16))
        rows[f"Least memory per device, on {count} in {'bf16' if bf16 else 'fp32'}"] = f"{needed / 1e9:,.1f} GB"
    return rows


def _layouts(trainer: dict[str, Any]) -> list[tuple[int, int]]:
    """The numbers of devices and of shards to plan for: those that the settings name, or else some usual ones."""
    asked = trainer.get("devices")
    per_node = len(asked) if isinstance(asked, list) else asked
    if not isinstance(per_node, int) or per_node <= 0:
        return [(count, count) for count in (1, 2, 4, 8, 16)]
    count = per_node * trainer.get("num_nodes", 1)
    shards = per_node if trainer.get("strategy") == "hsdp" else count
    return [(count, shards)]


def _weights(config: Config, codes: int) -> int:
    return max(footprint.weights for _, footprint in _footprints(config, codes, Devices()))


def _min_bytes(config: Config, codes: int, devices: Devices) -> int:
    """What the larger phase needs, with micro-batches of one sequence unless the config sets more."""
    needs = []
    for section, footprint in _footprints(config, codes, devices):
        sequences = min(section.micro_batch_size or 1, ceil(section.batch_size / devices.count))
        needs.append(footprint.bytes_per_device(sequences, devices, bool(section.defer_gradient_sync)))
    return max(needs)


def _footprints(config: Config, codes: int, devices: Devices) -> list[tuple[PhaseConfig, Footprint]]:
    model = sized_model(config, codes)
    assert isinstance(model, Decoder)
    sections = [section for section in (config.pretrain, config.train) if not section.skipped]
    return [(section, model.footprint(Phase(section, steps=1, seed=0, devices=devices))) for section in sections]
