"""IsoFLOP profiling (Hoffmann et al., 2022): a parabola for each budget, and power laws through their minima."""

from dataclasses import dataclass

import numpy as np

from catchfm.errors import UserError

_RESAMPLES = 2000


@dataclass(frozen=True)
class Valley:
    """One budget's runs. `parabola` gives the loss from the logarithm of the weights."""

    flops: float
    weights: np.ndarray
    tokens: np.ndarray
    loss: np.ndarray

    @property
    def parabola(self) -> np.ndarray:
        return np.polyfit(np.log(self.weights), self.loss, 2)

    @property
    def bracketed(self) -> bool:
        """Whether the lowest point lies among the sizes that were run. Beyond them it would be a guess."""
        if len(np.unique(self.weights)) < 3:
            return False
        return bool(self.parabola[0] > 0 and self.weights.min() <= self.best()[0] <= self.weights.max())

    def best(self, loss: np.ndarray | None = None) -> np.ndarray:
        """The weights and tokens at the lowest point, for these runs' losses or for each column of others."""
        logs = np.log(self.weights)
        order = np.argsort(self.weights)
        curve, slope, _ = np.polyfit(logs, self.loss if loss is None else loss, 2)
        # A resampled parabola may open downwards, and its lowest point is then at an end.
        middle = (logs.max() + logs.min()) / 2
        reach = np.ptp(logs)
        lowest = np.where(curve > 0, -slope / (2 * curve), middle - np.sign(2 * curve * middle + slope) * reach)
        lowest = np.clip(lowest, middle - reach, middle + reach)
        return np.exp([lowest, np.interp(lowest, logs[order], np.log(self.tokens[order]))])


@dataclass(frozen=True)
class PowerLaw:
    """coefficient x FLOPs^exponent, with a 95% interval for the exponent where the runs allow one."""

    coefficient: float
    exponent: float
    low: float | None
    high: float | None

    def __call__(self, flops: float | np.ndarray) -> float | np.ndarray:
        return self.coefficient * flops**self.exponent

    def __str__(self) -> str:
        interval = "" if self.low is None else f" (95% interval {self.low:.2f} to {self.high:.2f})"
        return f"exponent {self.exponent:.2f}{interval}"


def valleys(flops: np.ndarray, weights: np.ndarray, tokens: np.ndarray, loss: np.ndarray) -> list[Valley]:
    return [Valley(float(b), weights[flops == b], tokens[flops == b], loss[flops == b]) for b in np.unique(flops)]


def fit_laws(budgets: list[Valley], seed: int = 0) -> tuple[PowerLaw, PowerLaw]:
    """The laws for the best weights and the best tokens.

    The intervals come from redrawing the losses with the scatter that they show about their parabolas.
    """
    usable = [valley for valley in budgets if valley.bracketed]
    if len(usable) < 2:
        raise UserError(
            f"The lowest loss lies between the sizes run for {len(usable)} of the {len(budgets)} budgets, and the fit "
            "needs two: add smaller or larger sizes, at least three for each budget."
        )
    logs = np.log([valley.flops for valley in usable])
    random = np.random.default_rng(seed)
    fitted = [np.polyval(valley.parabola, np.log(valley.weights)) for valley in usable]
    freedom = sum(len(loss) - 3 for loss in fitted)
    lines = np.polyfit(logs, np.log([valley.best() for valley in usable]), 1).T
    intervals = [(None, None)] * 2
    if freedom:
        squares = sum(((valley.loss - loss) ** 2).sum() for valley, loss in zip(usable, fitted, strict=True))
        scatter = np.sqrt(squares / random.chisquare(freedom, _RESAMPLES))
        redrawn = [loss[:, None] + scatter * random.standard_normal((len(loss), _RESAMPLES)) for loss in fitted]
        best = np.log([valley.best(loss) for valley, loss in zip(usable, redrawn, strict=True)])
        intervals = [np.quantile(np.polyfit(logs, best[:, law], 1)[0], [0.025, 0.975]).tolist() for law in (0, 1)]
    for_weights, for_tokens = (
        PowerLaw(float(np.exp(intercept)), float(slope), *interval)
        for (slope, intercept), interval in zip(lines, intervals, strict=True)
    )
    return for_weights, for_tokens
