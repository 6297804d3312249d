"""What a study's table can show: every metric of a run, and some facts about the run."""

from catchfm.report.wording import METRICS, NOT_COMPUTABLE, denoised

# Each fact's name and format.
FACTS = {
    "threshold": ("Threshold", ".3g"),
    "train_seconds": ("Training, seconds", ",.1f"),
    "train_rows": ("Labelled training rows", ",.0f"),
    "pretrain_loss": ("Pretraining loss", ".3f"),
    "pretrain_tokens": ("Pretraining tokens", ",.0f"),
}
QUANTITIES = {name: words for name, words in METRICS.items() if not name.endswith("_at_prevalence")} | FACTS
# The metrics that a grid search may go by, with the sign that makes more better.
CHOOSABLE = {"brier": -1} | {
    name: 1
    for name in METRICS
    if name.startswith(("au", "sensitivity", "macro_", "accuracy")) or name in ("ppv", "relative_risk", "net_benefit")
}


def formatted(value: float | None, name: str) -> str:
    return NOT_COMPUTABLE if value is None else format(denoised(value), QUANTITIES[name][1])
