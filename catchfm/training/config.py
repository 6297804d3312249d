"""The `pretrain` and `train` sections of a config."""

from dataclasses import dataclass, field

from catchfm.base.schema import Role, setting
from catchfm.errors import UserError, require_at_least, require_one_of

# Measured on tuning beside the loss. More is better.
TUNING_METRICS = ("auroc", "auprc", "sensitivity_at_specificity")
# Data that is repeated more often than this is worth far less than new data, so a FLOP budget stops here.
MAX_EPOCHS = 4


@dataclass
class PhaseConfig:
    max_steps: int | None = None
    epochs: float = 1.0
    batch_size: int = 64
    micro_batch_size: int | None = setting(None, Role.HOW_ONLY)
    learning_rate: float = 1e-3
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    warmup: float = 0.1
    decay: float = 0.1
    final_rate: float = 0.5
    eval_every: int | None = None
    eval_batches: int | None = None
    activation_checkpointing: bool = setting(False, Role.HOW_ONLY)
    compile: bool | None = setting(None, Role.HOW_ONLY)
    defer_gradient_sync: bool | None = setting(None, Role.HOW_ONLY)
    workers: int | None = setting(None, Role.HOW_ONLY)
    checkpoint_seconds: float | None = setting(None, Role.HOW_ONLY)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "batch_size", "micro_batch_size", "eval_every", "eval_batches")
        require_at_least(self, 0, "max_steps", "epochs", "learning_rate", "weight_decay", "clip_norm", "workers")
        require_at_least(self, 0, "warmup", "decay", "final_rate", "checkpoint_seconds")
        if self.warmup + self.decay > 1:
            raise UserError("warmup and decay are shares of the steps, and must add up to 1 or less.")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise UserError("betas must be two numbers from 0 to below 1.")

    @property
    def skipped(self) -> bool:
        if self.max_steps is not None:
            return self.max_steps == 0
        return self.epochs == 0

    def learning_rate_at(self, step: int, steps: int) -> float:
        """The warmup-stable-decay schedule. Steps count from 0."""
        rising = (step + 1) / max(self.warmup * steps, 1)
        falling = 1.0
        if self.decay:
            steps_left = steps - 1 - step
            falling = self.final_rate + (1 - self.final_rate) * steps_left / (self.decay * steps)
        return self.learning_rate * min(rising, 1, falling)


@dataclass
class PretrainConfig(PhaseConfig):
    eval_batches: int | None = 4
    start_from: str | None = setting(None, Role.PATH)
    flops: float | None = None  # a compute budget, which sets the steps unless max_steps does

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "flops")


@dataclass
class TrainConfig(PhaseConfig):
    epochs: float = 20.0
    negatives_per_case: float | None = 10.0
    patience: int | None = 3
    monitor: str = "loss"  # on tuning, for early stopping and the choice of weights
    label_fraction: float = 1.0  # the share of the training patients whose labels are used

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "negatives_per_case", "patience")
        require_one_of(self, monitor=("loss", *TUNING_METRICS))
        if not 0 < self.label_fraction <= 1:
            raise UserError(f"train.label_fraction must be above 0 and at most 1, not {self.label_fraction}.")
