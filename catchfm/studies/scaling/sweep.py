"""The runs of an IsoFLOP sweep: each size, pretrained on each budget."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from catchfm.base import digests, recipes
from catchfm.config import Config, load_config
from catchfm.errors import UserError
from catchfm.runs.fit import Fitting, earlier_vocabulary
from catchfm.runs.folder import RunFolder
from catchfm.runs.plan import sized_model
from catchfm.runs.prepare import prepare
from catchfm.training.config import MAX_EPOCHS
from catchfm.training.gradient import Decoder
from catchfm.training.registry import plugin_class
from catchfm.training.steps import Phase

LEAST_STEPS = 20  # fewer say more about the warmup than about the size


@dataclass(frozen=True)
class Size:
    name: str
    file: str
    overrides: tuple[str, ...]
    weights: int
    flops_per_token: float
    tokens_per_step: int

    def steps(self, flops: float) -> int:
        return int(flops / self.flops_per_token / self.tokens_per_step)


@dataclass(frozen=True)
class SweepJob:
    size: Size
    flops: float
    out: Path

    @property
    def tokens(self) -> int:
        return self.size.steps(self.flops) * self.size.tokens_per_step

    @property
    def overrides(self) -> list[str]:
        return [*self.size.overrides, f"pretrain.max_steps={self.size.steps(self.flops)}", f"out={self.out}"]

    @property
    def config(self) -> Config:
        return load_config(self.size.file, self.overrides)

    @property
    def command(self) -> str:
        return shlex.join(["catchfm", "run", "--config", self.size.file, *self.overrides])

    def loss(self) -> float | None:
        """The loss on tuning, once the job has finished."""
        folder = RunFolder(self.out)
        folder.require_same_config(self.config)
        return folder.metrics()["pretrain"]["loss"] if folder.metrics_file.exists() else None


def shipped_sizes(file: str) -> list[str]:
    """The shipped configs that have this one as their base."""
    return [name for name in recipes.shipped("config") if recipes.read("config", name).get("base") == Path(file).stem]


def measure_sizes(file: str, sizes: Sequence[str], overrides: Sequence[str]) -> list[Size]:
    """A size is a config, or KEY=VALUE changes to `file` with commas between them."""
    shared = (*overrides, "train.max_steps=0")
    config = load_config(file, shared)
    codes = len(Fitting(config, prepare(config, earlier_vocabulary(config)), RunFolder(Path(config.out))).vocabulary)
    measured = []
    for name in sizes:
        own_file, own = (file, (*shared, *name.split(","))) if "=" in name else (name, shared)
        plain = plugin_class(load_config(own_file, own).model["name"]).next_token_only
        own = (*own, *(f"model.{key}={value}" for key, value in plain.items()))
        config = load_config(own_file, own)
        if not isinstance(model := sized_model(config, codes), Decoder):
            raise UserError(f"{config.model['name']} does not pretrain, so it has no scaling law.")
        weights = model.footprint(Phase(config.pretrain, steps=1, seed=0)).weights
        step = config.pretrain.batch_size * model.record_view().context
        measured.append(Size(name, own_file, own, weights, model.flops_per_token(), step))
    return sorted(measured, key=lambda size: size.weights)


def plan(sizes: list[Size], budgets: Sequence[float], out: Path) -> list[SweepJob]:
    """Every pair in which the budget pays for enough steps."""
    pairs = ((size, flops) for flops in sorted(set(budgets)) for size in sizes if size.steps(flops) >= LEAST_STEPS)
    return [SweepJob(size, flops, out / f"{flops:.4g}-{digests.digest(size.name)[:6]}") for size, flops in pairs]


def recommend(sizes: list[Size], best_weights: float, flops: float, corpus_tokens: float | None) -> tuple[Size, float]:
    """The size nearest the law's among those that spend the budget in a few epochs, and the tokens to train it on."""
    most = MAX_EPOCHS * corpus_tokens if corpus_tokens else float("inf")
    suited = [size for size in sizes if flops / size.flops_per_token <= most] or sizes[-1:]
    size = min(suited, key=lambda size: max(size.weights / best_weights, best_weights / size.weights))
    return size, min(flops / size.flops_per_token, most)
